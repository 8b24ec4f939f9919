"""A small shop's payments for the console's tests, with card numbers, a sensitive field and hostile text."""

import shutil
from pathlib import Path

import pandas as pd

import streamcs
from streamcs.daily import score_files
from streamcs.progress import Progress
from streamcs.simulator import COLUMNS
from streamcs.store.state_file import StateFile
from tests.samples import with_card_numbers

KEY = "the shop's key"
MARKUP = """<img src=x onerror=alert(1)>"'&"""
HOSTILE_ID = f"=1+1{MARKUP}/?#é"
SETTINGS = COLUMNS | {
    "label": None,
    "label_time": "reported_at",
    "maturity": "3d",
    "sensitive": ("email",),
    "pass_through": ("card", "merchant", "email"),
    "cost": 15,
    "chunk_size": 2_500,
    "hash_key": KEY,
}
RULES = """\
# Large payments are always looked at.
[[rule]]
name = "large"
when = "amount > 900"
action = "review"
"""


class Shop:
    """`backtested` is a state that has learned from the past, and `scored` one that has also had `today`."""

    def __init__(self, folder):
        simulated = streamcs.simulate(days=17, per_day=400, seed=3)
        payments = with_card_numbers(simulated).assign(id=simulated.id, email=simulated.card + "@example.com")
        day = (payments.time - payments.time.min().floor("D")).dt.days
        frauds = payments[(payments.pop("is_fraud") == 1) & (day < 11)]
        self.past = payments[day < 11]
        self.today = payments[day.between(11, 15)].copy()
        self.tomorrow = payments[day == 16]
        last = self.today.index[-1]
        self.today.loc[last, ["id", "amount", "category", "merchant"]] = [HOSTILE_ID, 5_000.0, MARKUP, MARKUP]

        self.rules = folder / "rules.toml"
        self.rules.write_text(RULES)
        self.backtested = folder / "backtested.state"
        reports = pd.DataFrame({"id": frauds.id, "reported_at": frauds.time + pd.Timedelta(hours=1)})
        streamcs.backtest(self.past, labels=reports, state=self.backtested, **SETTINGS)
        self.scored = Path(shutil.copy(self.backtested, folder / "scored.state"))
        decisions = score(self.scored, self.today, rules=self.rules)
        self.decided = self.today.merge(decisions[["id", "risk", "alert"]], on="id")
        self.reviews = self.decided[self.decided.alert == 1]
        self.approved = self.decided[self.decided.alert == 0]


def load(path, **options):
    return StateFile(path).load({"hash_key": KEY}, **options)


def score(path, payments, chargebacks=(), **options):
    """What `streamcs score` does. Returns the decisions."""
    state = load(path, **options)
    labels = None
    if len(chargebacks):
        labels = pd.DataFrame({"id": chargebacks, "reported_at": payments.time.min()})
    tables = [table.to_pandas() for table in score_files(state, payments, labels, Progress())]
    StateFile(path).save(state)
    return pd.concat(tables)
