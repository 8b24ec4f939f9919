"""Writes what a shop on daily files has, with default settings: python write_daily.py FOLDER

It uses only the public names, so that an earlier release can run it.
"""

import pickle
import sys
from pathlib import Path

import pandas as pd

import streamcs


def day(number):
    """Too few to train a member, so that each gets a review at the base rate."""
    ids = [f"{number}-{row}" for row in range(4)]
    time = pd.Timestamp("2024-03-01") + pd.Timedelta(days=number) + pd.to_timedelta(range(4), "min")
    return pd.DataFrame({"id": ids, "time": time, "amount": 1000.0, "card": ids, "is_fraud": [1, 0, 0, None]})


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    streamcs.backtest(day(0), state=folder / "daily.state", entity="card", base_rate=0.5)
    detector = streamcs.Detector.load(folder / "daily.state")
    detector.score(day(1))
    detector.save(folder / "daily.state")
    (folder / "detector.pickle").write_bytes(pickle.dumps(detector))
    (folder / ".daily.state.lock").unlink(missing_ok=True)
