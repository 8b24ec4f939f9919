"""The data sets, their protocols, and the features that streamcs makes of them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import lognorm

from benchmarks import refit
from benchmarks.learners import river_forest
from streamcs.backtesting.replay import Replay
from streamcs.columns.units import DAY, SECOND, micros
from streamcs.intake.history import History
from streamcs.progress import Progress
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.examples import Examples
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.settings import Settings
from streamcs.simulator import COLUMNS, MEDIAN_REPORT, REPORT_SPREAD, START, report_delays, simulate

# Each data set's settings, and the second from which benefit is measured.
PROTOCOLS = {
    "handbook": (
        {
            "id": "TRANSACTION_ID",
            "time": "TX_DATETIME",
            "amount": "TX_AMOUNT",
            "label": "TX_FRAUD",
            "entity": ("CUSTOMER_ID", "TERMINAL_ID"),
            "ignore": ("TX_FRAUD_SCENARIO", "TX_TIME_SECONDS", "TX_TIME_DAYS"),
        },
        1_527_811_200,  # 2018-06-01
    ),
    "ieee": (
        {
            "id": "TransactionID",
            "time": "TransactionDT",
            "amount": "TransactionAmt",
            "label": "isFraud",
            "entity": ("card1", "card1+addr1", "DeviceInfo"),
        },
        61 * 86_400,
    ),
    "sparkov": (
        {
            "id": "id",
            "time": "unix_time",
            "amount": "amt",
            "label": "is_fraud",
            "entity": ("card", "merchant"),
        },
        1_672_531_200,  # 2023-01-01
    ),
    "ulb": (
        {"time": "Time", "amount": "Amount", "label": "Class", "label_delay": "1h", "entity": ()},
        86_400,
    ),
    "shop": ({"id": "id", "time": "time", "amount": "amount", "label": "is_fraud", "label_delay": "1d"}, 0),
    "simulated": (COLUMNS, (START + 40 * DAY) // SECOND),
}


def add_arguments(parser):
    for name in ("handbook", "ieee", "sparkov", "ulb"):
        parser.add_argument(f"--{name}", type=Path, metavar="FILE")
    parser.add_argument("--seed", type=int, default=0)


def datasets(arguments, scratch):
    """Those that were given, or else the simulator's."""
    seed = {"seed": arguments.seed}
    given = [Dataset(name, path, seed) for name in PROTOCOLS if (path := getattr(arguments, name, None))]
    if not given:
        simulate(days=100, per_day=5000).to_parquet(path := Path(scratch) / "simulated.parquet")
        return [Dataset("simulated", path, seed)]
    return given


class Quiet(Progress):
    def warn(self, message):
        pass


@dataclass
class Run:
    """One pass of streamcs over a data set, kept whole."""

    settings: Settings
    schema: object
    transactions: Transactions
    decisions: Decisions
    ensembles: list  # each with the time from which it was used
    trainers_input: Examples
    training_seconds: float  # of CPU, for the examples from the start of measuring
    alert_reports: object

    @property
    def fraud(self):
        return self.transactions.label == Label.FRAUD

    @property
    def examples(self):
        """As if each row were settled, and given to the trainer with its label."""
        rows, due = self.decisions, self.decisions.time + micros(self.settings.label_delay)
        return Examples.settled(rows.numbers, rows.categories, rows.amount, self.fraud, due)


def drive(settings, transactions, start=0, blocks=None):
    """`blocks` says, of a batch of decisions, which alerts would stop their payments."""
    ensembles, batches, seconds = [], [], []
    replay = Replay(settings, keeps_every_decision=False)
    engine = replay.engine
    engine.on_trained = lambda trained: ensembles.append((trained.at, trained.ensemble))
    add = engine.trainer.add

    def add_and_time(examples):
        batches.append(examples)
        started = time.process_time()
        trainings = add(examples)
        if examples.at[-1] >= start:
            seconds.append(time.process_time() - started)
        return trainings

    def labels_that_come(rows, decisions):
        return np.where(decisions.alert & blocks(decisions), np.int8(Label.NONE), rows.label)

    engine.trainer.add = add_and_time
    if blocks:
        replay.simulated.labels = labels_that_come
    decisions = Decisions.concat([scored.decisions for scored in replay.run(transactions)])
    return Run(
        engine.settings,
        engine.schema,
        transactions,
        decisions,
        ensembles,
        Examples.concat(batches),
        sum(seconds),
        engine.trainer.alert_reports[Action.REVIEW],
    )


@dataclass
class Dataset:
    name: str
    path: Path
    changes: dict = field(default_factory=dict)
    by_chargeback: bool = False
    measure_from: int | None = None  # in seconds, if not as the protocol has it
    blocks: Callable | None = None

    @property
    def given(self):
        return PROTOCOLS[self.name][0] | self.changes

    @property
    def start(self):
        return (self.measure_from or PROTOCOLS[self.name][1]) * SECOND

    def but(self, **changes):
        return replace(self, changes=self.changes | changes)

    @cached_property
    def with_chargebacks(self):
        """Only frauds are reported, each after its own delay. A data set of a few days is left as it is."""
        return self if "label_delay" in self.given else replace(self, by_chargeback=True)

    def true_curve(self, age):
        if self.by_chargeback:
            return lognorm(REPORT_SPREAD, scale=MEDIAN_REPORT).cdf(age)
        return (age > micros(self.run.settings.label_delay)) * 1.0

    @cached_property
    def run(self):
        with History(self.path, Settings.of(self.given), Quiet()) as history:
            settings, rows = history.settings, Transactions.concat(list(history.load()))
        if self.by_chargeback:
            settings = replace(settings, label_time="reported_at")
            delays = report_delays(len(rows), MEDIAN_REPORT, np.random.default_rng(0))
            rows = rows.having(
                label=rows.label * (rows.label == Label.FRAUD),
                label_time=(rows.time + delays) // SECOND * SECOND,
            )
        return drive(settings, rows, self.start, self.blocks)

    @property
    def measured(self):
        return self.run.decisions.time >= self.start

    @cached_property
    def frame(self):
        """The file as it is, in time order."""
        frame = pd.read_parquet(self.path) if self.path.suffix == ".parquet" else pd.read_csv(self.path)
        return frame.sort_values(self.given["time"], kind="stable")

    @property
    def resolved(self):
        """The settings, with the features that were found in the file."""
        return self.given | {"numbers": self.run.schema.numbers, "categories": self.run.schema.categories}

    @cached_property
    def river(self):
        return river_forest(self.run)

    def gains_of_alerts(self, alert, cost, among=True):
        """For each measured day: the benefit of these alerts, and the perfect benefit."""
        rows, counted = self.run.decisions, self.measured & among
        gain, day = (rows.amount * self.run.fraud - cost)[counted], (rows.time // DAY)[counted]
        return np.array([np.bincount(day - day[0], money) for money in (gain * alert[counted], gain.clip(0))])

    def gains(self, probability, cost, among=True):
        return self.gains_of_alerts(probability * self.run.decisions.amount > cost, cost, among)

    def share(self, probability, cost=90, among=True):
        earned, perfect = self.gains(probability, cost, among).sum(axis=1)
        return round(float(earned / perfect), 3)

    def calibration(self, probability, among=True):
        counted, amount = self.measured & among, self.run.decisions.amount
        return round(float((probability * amount)[counted].sum() / amount[counted & self.run.fraud].sum()), 2)

    @property
    def last_month(self):
        return self.run.decisions.time > self.run.decisions.time[-1] - 30 * DAY

    def refitted(self, seed):
        """The peer's P for every row, and its CPU seconds of training."""
        recipe = refit.TUNED.get(self.name, refit.Recipe())
        return refit.refitted(self.run.trainers_input, self.start, self.true_curve, recipe, seed)
