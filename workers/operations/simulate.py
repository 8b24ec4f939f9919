"""Sends the simulator's payments to a file or to Kafka."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from streamcs.columns.units import micros
from streamcs.errors import InputError
from streamcs.intake.intake import Intake
from streamcs.output import create
from streamcs.reading.files.tables import flat_fields, table_of
from streamcs.schema import Schema
from streamcs.simulator import COLUMNS, report_delays, simulate_days

from ..kafka.cluster import Cluster
from .replay import Feeder


def simulate_to_file(path: Path, days: int, per_day: int, seed: int, card_testing: bool = False) -> int:
    if path.suffix not in (".csv", ".jsonl", ".parquet"):
        raise InputError(f"{path} must end in .csv, .jsonl or .parquet.")
    rows, parquet = 0, None
    with create(path, "wb") as file:
        for day in _days(days, per_day, seed, card_testing):
            if path.suffix == ".csv":
                day.to_csv(file, header=not rows, index=False, lineterminator="\n")
            elif path.suffix == ".jsonl":
                file.write(day.to_json(orient="records", lines=True, date_format="iso").encode())
            else:
                table = pa.Table.from_pandas(day, preserve_index=False)
                parquet = parquet or pyarrow.parquet.ParquetWriter(file, table.schema)
                parquet.write_table(table)
            rows += len(day)
        if parquet:
            parquet.close()
    return rows


def simulate_to_kafka(
    cluster: Cluster, days: int, per_day: int, rate: float, card_testing: bool = False
) -> int:
    """Only frauds are labelled, as by chargebacks: half of them within `label_delay`."""
    settings = replace(cluster.settings, **COLUMNS)
    intake = Intake(Schema.of(settings), settings)
    intake = Intake(Schema.of(settings), settings, raw_fields=(*intake.fields, *["ip"] * card_testing))
    feeder, random = Feeder(cluster, settings, rate, "frauds"), np.random.default_rng(settings.seed)
    for day in _days(days, per_day, settings.seed, card_testing):
        fields = flat_fields(table_of(day.astype({"time": str})).to_batches()[0])
        rows, _ = intake.transactions(fields, np.arange(len(day)), labelled=True)
        delays = report_delays(len(rows), micros(settings.label_delay), random)
        feeder.send(rows.having(label_time=rows.time + delays))
    feeder.send_labels()
    return feeder.transactions


def _days(days: int, per_day: int, seed: int, card_testing: bool) -> Iterator[pd.DataFrame]:
    return simulate_days(days, per_day, seed, min(30, days // 2), card_testing)
