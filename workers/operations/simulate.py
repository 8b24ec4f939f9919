"""Sends the simulator's payments to a file or to Kafka."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from streamcs.columns.units import micros
from streamcs.errors import InputError
from streamcs.intake.frame import Frame
from streamcs.intake.intake import Intake
from streamcs.output import create
from streamcs.schema import Schema
from streamcs.simulated_shop import shop_days
from streamcs.simulator import COLUMNS, report_delays, simulate_days

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from .feeder import Feeder

_LATEST_SHIFT_DAY = 30


def simulate_to_file(
    path: Path, days: int, per_day: int, seed: int, card_testing: bool = False, online_shop: bool = False
) -> int:
    """Returns how many payments were written."""
    if path.suffix not in (".csv", ".jsonl", ".parquet"):
        raise InputError(f"{path} must end in .csv, .jsonl or .parquet.")
    frames = shop_days(days, per_day, seed) if online_shop else _days(days, per_day, seed, card_testing)
    rows = 0
    with create(path, "wb") as file:
        if path.suffix == ".parquet":
            return _write_parquet(frames, file)
        for frame in frames:
            if path.suffix == ".csv":
                frame.to_csv(file, header=not rows, index=False, lineterminator="\n")
            else:
                file.write(frame.to_json(orient="records", lines=True, date_format="iso").encode())
            rows += len(frame)
    return rows


def simulate_to_kafka(
    cluster: Cluster, days: int, per_day: int, rate: float, card_testing: bool = False
) -> int:
    """Only frauds are labelled, as by chargebacks: half of them within `label_delay`."""
    if cluster.topics.source:
        FeatureSets(cluster)  # which settles the hash_key that the rekeyer's partitions go by
    settings = replace(cluster.settings, **COLUMNS)
    schema = Schema.of(settings)
    fields = Intake(schema, settings).fields
    intake = Intake(schema, settings, raw_fields=(*fields, "ip") if card_testing else fields)
    feeder = Feeder(cluster, settings, rate, send_labels="frauds")
    random = np.random.default_rng(settings.seed)
    for frame in _days(days, per_day, settings.seed, card_testing):
        rows, _ = Frame.of_dataframe(frame.astype({"time": str})).checked(intake, feeder.transactions)
        delays = report_delays(len(rows), micros(settings.label_delay), random)
        feeder.send(rows.having(label_time=rows.time + delays))
    feeder.send_labels()
    return feeder.transactions


def _days(days: int, per_day: int, seed: int, card_testing: bool) -> Iterator[pd.DataFrame]:
    return simulate_days(days, per_day, seed, min(_LATEST_SHIFT_DAY, days // 2), card_testing)


def _write_parquet(frames: Iterable[pd.DataFrame], file: IO[bytes]) -> int:
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    rows = len(first)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
            rows += len(table)
    return rows
