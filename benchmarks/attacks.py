"""What the watcher warns of in real payments, and how few reports it takes to stop an attack."""

import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks import learners, refit
from benchmarks.data import Dataset
from benchmarks.measuring import show
from benchmarks.slow_streams import DAY, part
from streamcs.columns.units import HOUR, SECOND
from streamcs.features.featuriser import layout_of
from streamcs.simulator import report_delays

REPORTS = (0, 3, 5, 10, 20, 40)
PAYMENTS_A_DAY = 50
DAYS = 8
# The day on which each begins, and what its payments share. The days fall on different days of the week.
ATTACKS = {
    40: {"card2": 555.5, "P_emaildomain": "letterbox.example"},
    50: {"addr1": 325, "card5": 102},
    60: {"DeviceInfo": "Tablet Q4"},
}
TREES_TRIED = ({"window_size": 250, "height": 8}, {"window_size": 3500, "height": 10})


def warnings(dataset):
    """The surges in a data set as it is, beside as many of the payments that Half-Space Trees find oddest."""
    run = dataset.with_chargebacks.run
    weeks = np.ptp(run.decisions.time) / (7 * DAY * SECOND)
    in_surges = pd.Series(run.fraud).groupby(run.decisions.incident).agg(["mean", "sum"]).drop(0)
    count = len(in_surges)
    if not count:
        return {}
    ours = (in_surges["mean"] > 0.5).mean()
    rows = [("streamcs", round(count / weeks, 1), round(ours, 2), in_surges["sum"].sum())]
    for options in TREES_TRIED:
        is_fraud = run.fraud[np.argsort(-_oddness(run, options))[:count]]
        rows.append((f"Half-Space Trees, {options}", rows[0][1], is_fraud.mean().round(2), is_fraud.sum()))
    show(f"Warnings on {dataset.name}", ("", "A week", "Mostly fraud", "Frauds pointed out"), rows)
    return {"incidents_a_week": count / weeks, "incidents_mostly_fraud": ours}


def _oddness(run, options):
    """The trees need inputs from 0 to 1. They get each field's rank in the whole file, which favours them."""
    from river.anomaly import HalfSpaceTrees

    numbers = pd.DataFrame(run.decisions.numbers[:, : layout_of(run.schema).fields])
    texts = pd.DataFrame(run.decisions.categories)
    commonness = texts.apply(lambda column: column.map(column.value_counts()))
    ranks = pd.concat([numbers, commonness], axis=1).rank(pct=True).fillna(0).to_numpy()
    trees = HalfSpaceTrees(seed=0, **options)
    scores = []
    for values in ranks:
        row = dict(enumerate(values.tolist()))
        scores.append(trees.score_one(row))
        trees.learn_one(row)
    return np.array(scores)


def learning_curve(source):
    """Three attacks in a small shop cut from ieee. Their first few payments are reported after a day."""
    if source.name != "ieee":
        return {}
    frame = _planted(source.frame)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "planted.parquet"
        frame.drop(columns="began").to_parquet(path, index=False)
        dataset = Dataset("ieee", path, source.changes, by_chargeback=True, measure_from=35 * DAY)
        rows = [(count, *_stopped(replace(dataset), frame, count)) for count in REPORTS]
    headings = ("Reports", "streamcs", "Weekly refit", "River")
    show("Share of the attacks' money alerted on, and the benefit on other payments", headings, rows)
    return {"stopped_after_ten_reports": rows[REPORTS.index(10)][1][0]}


def _planted(frame):
    """An attack's payments are copies of honest ones, on new cards."""
    random = np.random.default_rng(0)
    shop = frame[part(frame, "card1", 0, 12) & (frame.TransactionDT < (max(ATTACKS) + DAYS) * DAY)].copy()
    new_cards = iter(random.permutation(np.setdiff1d(np.arange(1000, 18_000), shop.card1)))
    parts = [shop.assign(began=np.nan)]
    for day, fields in ATTACKS.items():
        rows = shop[shop.isFraud == 0].sample(PAYMENTS_A_DAY * DAYS, random_state=day)
        parts.append(
            rows.assign(
                **fields,
                began=day * DAY,
                isFraud=1,
                TransactionDT=((day + DAYS * random.random(len(rows))) * DAY).astype(int),
                TransactionAmt=random.uniform(150, 700, len(rows)).round(2),
                card1=[next(new_cards) for _ in range(len(rows))],
            )
        )
    planted = pd.concat(parts).sort_values("TransactionDT", kind="stable", ignore_index=True)
    return planted.assign(TransactionID=planted.index)


def _stopped(dataset, frame, reports):
    """For each learner, of the money that comes from an hour after the reports."""
    time = frame.TransactionDT.to_numpy() * SECOND
    reported_at = (frame.began.to_numpy() + DAY) * SECOND
    is_early = frame.groupby("began").cumcount() < reports

    def delays(*arguments):
        of_attacks = np.where(is_early, reported_at - time, 60 * DAY * SECOND)
        return np.where(frame.began.isna(), report_delays(*arguments), of_attacks).astype(int)

    with patch("benchmarks.data.report_delays", delays):
        run = dataset.run
    weekly = replace(refit.TUNED["ieee"], every_days=7)
    refitted, _ = refit.refitted(run.trainers_input, dataset.start, dataset.true_curve, weekly)
    # The forest is spared the frauds that are not yet reported, which it would take for honest.
    forest, _ = learners.river_forest(run, np.where(run.fraud, run.transactions.label_time, run.examples.at))
    money = frame.TransactionAmt.to_numpy() * (time > reported_at + HOUR)
    amount = frame.TransactionAmt.to_numpy()
    gain = (amount * run.fraud - 90) * (frame.began.isna().to_numpy() & dataset.measured)
    alerts = [probability * amount > 90 for probability in (run.decisions.probability, refitted, forest)]
    return [(round(float(money[alert].sum() / money.sum()), 2), round(gain[alert].sum())) for alert in alerts]
