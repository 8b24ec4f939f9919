"""How near a backtest's estimated benefit comes to the truth, on young streams where no alert blocks.

Each file ends with its last payment, so most chargebacks are still to come. It is tried with every fraud
reported in the end, and with a tenth never reported. The streams are some invented shops, and the slow ones
until they are eight weeks old and have had 100 frauds.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import streamcs
from streamcs.simulator import MEDIAN_REPORT, report_delays
from tests import online_orders

from .measuring import show
from .slow_streams import DAY, REPORTED, TUNING, seconds, stream

DAYS = 56
FEWEST_FRAUDS = 100
COST = 8
INVENTED_SHOPS = 4


def estimates(source):
    """Of the simulator's data set, the invented shops are measured instead."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = [
            (title, never_reported, *measured(frame, settings, never_reported, folder))
            for title, frame, settings in young_streams(source, folder)
            for never_reported in (0, 0.1)
        ]
    if not rows:
        return {}
    show(f"Estimates on {source.name}", ("Stream", "Never reported", "Truth", "Estimate", "From", "To"), rows)
    truth, estimate, low, high = np.array([row[2:] for row in rows]).T
    return {
        "estimate_error": np.median(abs(estimate / truth - 1)),
        "estimate_range_holds": np.mean((low <= truth) & (truth <= high)),
    }


def young_streams(source, folder):
    """Each one's title, its rows with a column of seconds and one of frauds, and its settings."""
    if source.name == "simulated":
        for seed in range(INVENTED_SHOPS):
            frame = online_orders.shop_of_new_customers(seed).drop(columns="attack")
            time = (frame.time - pd.Timestamp(0)).dt.total_seconds()
            yield f"invented shop {seed}", frame.assign(seconds=time), online_orders.SETTINGS
    for cut in (*TUNING, *REPORTED):
        if cut.source == source.name and not cut.is_short:
            frame = stream(cut, source, folder).frame.reset_index(drop=True)
            settings = dict(source.given)
            frame["is_fraud"] = frame.pop(settings.pop("label")) == 1
            time = seconds(source, frame)
            end = max(time.min() + DAYS * DAY, time[frame.is_fraud][:FEWEST_FRAUDS].max())
            yield cut.title, frame.assign(seconds=time)[time < end], settings


def measured(frame, settings, never_reported, folder):
    random = np.random.default_rng(len(frame))
    reported_at = frame.seconds + report_delays(len(frame), MEDIAN_REPORT, random) // 10**6
    is_reported = frame.is_fraud & (random.random(len(frame)) > never_reported)
    labels = frame[[settings["id"]]].assign(reported_at=reported_at.astype(int))
    labels = labels[is_reported & (reported_at <= frame.seconds.max())]
    path = folder / "decisions.csv"
    given = settings | {"label_time": "reported_at", "cost": COST, "decisions": path}
    summary = streamcs.backtest(frame.drop(columns=["is_fraud", "seconds"]), labels=labels, **given)
    decided = pd.read_csv(path, usecols=["id", "amount", "alert"], dtype={"id": str})
    is_fraud = decided.id.isin(frame[settings["id"]][frame.is_fraud].astype(str))
    truth = (decided.amount * is_fraud - COST)[decided.alert == 1].sum()
    return [round(each) for each in (truth, summary.estimated_benefit, *summary.estimated_interval)]
