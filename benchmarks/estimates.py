"""How near a backtest's estimated benefit comes to the truth, on young streams where no alert blocks.

Each file ends with its last payment, so most chargebacks are still to come, and a tenth of the frauds are never
reported. The streams are the first eight weeks of the slow ones, and some invented shops.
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
COST = 8
NEVER_REPORTED = 0.1
INVENTED_SHOPS = 4


def estimates(source):
    """Of the simulator's data set, the invented shops are measured instead."""
    with tempfile.TemporaryDirectory() as folder:
        rows = [measured(*each, Path(folder)) for each in young_streams(source, Path(folder))]
    if not rows:
        return {}
    show(f"Estimates on {source.name}", ("Stream", "Truth", "Estimate", "From", "To"), rows)
    truth, estimate, low, high = np.array([row[1:] for row in rows]).T
    return {
        "estimate_error": np.median(abs(estimate / truth - 1)),
        "estimate_range_holds": np.mean((low <= truth) & (truth <= high)),
    }


def young_streams(source, folder):
    """Each one's title, its rows with a column of seconds and one of frauds, and its settings."""
    if source.name == "simulated":
        for seed in range(INVENTED_SHOPS):
            yield f"invented shop {seed}", shop_of_new_customers(seed), online_orders.SETTINGS
    for cut in (*TUNING, *REPORTED):
        if cut.source == source.name and not cut.is_short:
            frame = stream(cut, source, folder).frame.reset_index(drop=True)
            settings = dict(source.given)
            frame["is_fraud"] = frame.pop(settings.pop("label")) == 1
            time = seconds(source, frame)
            yield cut.title, frame.assign(seconds=time)[time < time.min() + DAYS * DAY], settings


def shop_of_new_customers(seed):
    """Nearly all of its fraud is by cards that were never seen, with a taste for games."""
    frame = online_orders.orders(DAYS, 500, seed).drop(columns="attack")
    is_new = ~frame.card.duplicated()
    chance = (
        np.where(is_new, 0.02, 0.002)
        * np.where(frame["product"] == "games", 6, 1)
        * (frame.amount / 55) ** 0.5
    )
    frame["is_fraud"] = np.random.default_rng(seed).random(len(frame)) < chance
    return frame.assign(seconds=(frame.time - pd.Timestamp(0)).dt.total_seconds())


def measured(title, frame, settings, folder):
    random = np.random.default_rng(0)
    reported_at = frame.seconds + report_delays(len(frame), MEDIAN_REPORT, random) // 10**6
    is_in = (
        frame.is_fraud & (reported_at <= frame.seconds.max()) & (random.random(len(frame)) > NEVER_REPORTED)
    )
    labels = pd.DataFrame({settings["id"]: frame[settings["id"]], "reported_at": reported_at.astype(int)})[
        is_in
    ]
    path = folder / "decisions.csv"
    given = settings | {"label_time": "reported_at", "cost": COST, "decisions": path}
    summary = streamcs.backtest(frame.drop(columns=["is_fraud", "seconds"]), labels=labels, **given)
    decided = pd.read_csv(path, usecols=["id", "amount", "alert"], dtype={"id": str})
    is_fraud = decided.id.isin(frame[settings["id"]][frame.is_fraud].astype(str))
    truth = (decided.amount * is_fraud - COST)[decided.alert == 1].sum()
    return title, *map(round, (truth, summary.estimated_benefit, *summary.estimated_interval))
