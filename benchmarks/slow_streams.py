"""Small shops, cut from the public data sets: 3,000 to 60,000 rows, over a month to two years.

Each has chargebacks only, but for the short ones, whose labels all come after a day. The defaults were tuned
on the first half, and the second is the one that is reported.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.measuring import show

DAY = 86_400
FIXED_CHUNKS = (1000, 3000)


class Cut(NamedTuple):
    source: str
    title: str
    keeps: Callable  # given the whole frame and each row's day
    is_short: bool = False


def part(frame, column, number, parts):
    """One of so many equal parts of a column's values."""
    return pd.util.hash_array(frame[column].astype(str).to_numpy(object)) % parts == number


TUNING = [
    Cut("ieee", "an eighth of the cards", lambda rows, day: part(rows, "card1", 0, 8)),
    Cut("ieee", "product H", lambda rows, day: rows.ProductCD == "H"),
    Cut("ieee", "one payment in 60", lambda rows, day: part(rows, "TransactionID", 0, 60)),
    Cut("sparkov", "a tenth of the cards", lambda rows, day: part(rows, "card", 0, 10)),
    Cut("handbook", "a 40th of the terminals", lambda rows, day: part(rows, "TERMINAL_ID", 0, 40)),
    Cut("handbook", "a 150th of the customers", lambda rows, day: part(rows, "CUSTOMER_ID", 0, 150)),
    Cut(
        "ieee",
        "a month of a 10th of the cards",
        lambda rows, day: part(rows, "card1", 1, 10) & (day < 30),
        True,
    ),
]
REPORTED = [
    Cut("ieee", "a 20th of the cards", lambda rows, day: part(rows, "card1", 3, 20)),
    Cut("ieee", "product C", lambda rows, day: rows.ProductCD == "C"),
    Cut("ieee", "one payment in 30", lambda rows, day: part(rows, "TransactionID", 7, 30)),
    Cut(
        "sparkov",
        "a third of the cards for a year",
        lambda rows, day: part(rows, "card", 1, 3) & (day >= 365),
    ),
    Cut("handbook", "a 60th of the customers", lambda rows, day: part(rows, "CUSTOMER_ID", 7, 60)),
    Cut("handbook", "a 400th of the terminals", lambda rows, day: part(rows, "TERMINAL_ID", 3, 400)),
    Cut(
        "ieee",
        "a month of one payment in 8",
        lambda rows, day: part(rows, "TransactionID", 2, 8) & (day >= 90),
        True,
    ),
    Cut(
        "handbook",
        "a month of a 15th of the terminals",
        lambda rows, day: part(rows, "TERMINAL_ID", 2, 15) & (day // 30 == 3),
        True,
    ),
]


def seconds(dataset, frame):
    time = frame[dataset.given["time"]]
    return time if pd.api.types.is_numeric_dtype(time) else (time - pd.Timestamp(0)).dt.total_seconds()


def stream(cut, source, folder):
    """The cut as a data set of its own. It is measured from its 30th day, or if it is short from its 5th."""
    path = folder / f"{cut.source} {cut.title}.parquet"
    if not path.exists():
        time = seconds(source, source.frame)
        source.frame[cut.keeps(source.frame, (time - time.min()) // DAY)].to_parquet(path, index=False)
    first = int(seconds(source, pd.read_parquet(path, columns=[source.given["time"]])).min())
    if cut.is_short:
        return replace(source, path=path, measure_from=first + 5 * DAY).but(label_delay="1d")
    return replace(source, path=path, measure_from=first + 30 * DAY, by_chargeback=True)


def slow_streams(source):
    """The reported streams of one data set, with default settings, beside the refit and fixed chunk sizes."""
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            measured(cut, stream(cut, source, Path(folder))) for cut in REPORTED if cut.source == source.name
        ]
    if not rows:
        return {}
    headings = ("Stream", "Rows", "Frauds", "Calibration", "Share", "The refit", *FIXED_CHUNKS)
    show(f"Slow streams of {source.name}", headings, rows)
    ours, refit = np.mean([row[4:6] for row in rows], axis=0)
    return {"slow_streams_benefit": ours, "slow_streams_benefit_of_refit": refit}


def measured(cut, dataset):
    run = dataset.run
    refit, _ = dataset.refitted(run.settings.seed)
    fixed = [dataset.but(chunk_size=size).run.decisions.probability for size in FIXED_CHUNKS]
    shares = [dataset.share(probability) for probability in (run.decisions.probability, refit, *fixed)]
    frauds = run.fraud[dataset.measured].sum()
    return cut.title, len(run.fraud), frauds, dataset.calibration(run.decisions.probability), *shares
