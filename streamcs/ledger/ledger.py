"""The ledger's accounts, and what a decision posts to each. Workers and backtests keep the same ones."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ledger.entries import Entries
from streamcs.ledger.money import MICRO, micro_sum
from streamcs.policy.prices import Prices
from streamcs.records.labels import Label

MONEY = (
    "recovered",
    "reversed",
    "cost",
    "missed",
    "perfect",
    "out_of_reach",
    "predicted",
    "expected",
    "pending_expected",
    "pending_recovered",
    "hold_out_cost",
    "confirmed",
    "unconfirmed_risk",
    "unconfirmed_cost",
)
COUNTS = (
    "transactions",
    "frauds",
    "alerts",
    "caught",
    "unverified_alerts",
    "unknown",
    "pending_transactions",
    "pending_alerts",
    "held_out",
)
_Z_95 = 1.96


class Posting(NamedTuple):
    """What some entries add to one account."""

    rows: Array  # a mask of the entries that add anything
    amounts: Array | None = None  # one for every entry. With none, each adds 1

    @property
    def values(self) -> Array:
        """What each of `rows` adds."""
        if self.amounts is None:
            return np.ones(np.count_nonzero(self.rows))
        return np.asarray(self.amounts[self.rows])

    @property
    def number(self) -> int:
        """The total, for an account that counts transactions."""
        if self.amounts is None:
            return int(np.count_nonzero(self.rows))
        return int(np.rint(self.values).sum())


def postings(entries: Entries) -> dict[str, Posting]:
    """What these entries add to each account. A fraud that was held out counts for all that it stands for."""
    mature = entries.is_booked & entries.is_mature
    pending = entries.is_booked & ~entries.is_mature
    unknown = mature & entries.is_unpriced
    settled = mature & ~unknown
    fraud = settled & entries.is_fraud
    alert = entries.alert
    held_out = settled & ~alert & entries.was_in_the_draw
    confirmed = mature & alert & (entries.is_fraud | (entries.label == Label.LEGITIMATE))
    unconfirmed = mature & alert & ~confirmed

    cost = entries.prices.cost_of(entries.action)
    weight = entries.weight
    caught = entries.alerts_stood_for
    gain = entries.alert_gain
    expected_gain = entries.prices.gain(entries.action, entries.risk)
    return {
        "recovered": Posting(fraud, entries.exposure * caught),
        "cost": Posting(settled & alert, cost),
        "missed": Posting(fraud & ~alert, entries.exposure),
        "perfect": Posting(fraud & (gain > 0), weight * gain),
        "out_of_reach": Posting(fraud & (gain <= 0), weight * entries.exposure),
        "predicted": Posting(settled, entries.risk),
        "expected": Posting(settled & alert, expected_gain),
        "pending_expected": Posting(pending & alert, expected_gain),
        "pending_recovered": Posting(pending & alert & entries.is_fraud, entries.exposure),
        "hold_out_cost": Posting(held_out, gain),
        "confirmed": Posting(confirmed, gain),
        "unconfirmed_risk": Posting(unconfirmed, entries.risk),
        "unconfirmed_cost": Posting(unconfirmed, cost),
        "transactions": Posting(settled),
        "frauds": Posting(fraud, weight),
        "alerts": Posting(settled & alert),
        "caught": Posting(fraud, caught),
        "unverified_alerts": Posting(mature & alert & (entries.label == Label.NONE)),
        "unknown": Posting(unknown),
        "pending_transactions": Posting(pending),
        "pending_alerts": Posting(pending & alert),
        "held_out": Posting(held_out),
    }


class Ledger:
    """The total of each account. Money is in millionths."""

    def __init__(self) -> None:
        self.totals = Counter[str]()

    def load(self, totals: Mapping[str, int], prices: Prices) -> None:
        """Take over stored totals."""
        self.totals = Counter(totals)
        if "confirmed" not in totals and totals:
            self.totals.update(_confirmed_apart(self.totals, prices))

    def post(self, entries: Entries) -> None:
        self.totals.update(_totals(entries))

    def take_back(self, entries: Entries) -> None:
        self.totals.subtract(_totals(entries))

    def correct(self, before: Entries, after: Entries) -> None:
        """Replace the entries of decisions that have changed.

        If a recovered fraud turns out to be legitimate, its money stays in `recovered`, which therefore
        only grows, and is booked in `reversed` as well.
        """
        self.post(after)
        self.take_back(before)
        is_reversed = before.is_booked & before.is_mature & before.is_fraud & ~after.is_fraud
        if is_reversed.any():
            money = micro_sum((before.exposure * before.alerts_stood_for)[is_reversed])
            self.totals.update(recovered=money, reversed=money)

    def money(self, account: str) -> float:
        return self.totals[account] / MICRO

    @property
    def benefit(self) -> float:
        """The benefit, if an alert that got no label was a false one. Where alerts block, it was not."""
        return (self.totals["recovered"] - self.totals["reversed"] - self.totals["cost"]) / MICRO

    def estimated_benefit(self, unconfirmed_fraud_ratio: float) -> float:
        """The confirmed benefit, and an estimate for the other alerts. The ratio is the trainer's."""
        unconfirmed = unconfirmed_fraud_ratio * self.money("unconfirmed_risk") - self.money(
            "unconfirmed_cost"
        )
        return self.money("confirmed") + unconfirmed

    @property
    def observed(self) -> float:
        """The money of mature frauds, caught or not, which is what `predicted` should come to."""
        return (self.totals["recovered"] - self.totals["reversed"] + self.totals["missed"]) / MICRO

    @property
    def margin(self) -> float:
        """With a hold-out, the benefit is within this of the truth 19 times in 20. Otherwise it is zero."""
        return _Z_95 * math.sqrt(max(0, self.totals["variance"]))


def _totals(entries: Entries) -> dict[str, int]:
    if not entries.is_booked.any():
        return {}
    posted = postings(entries)
    totals = {
        account: posting.number if account in COUNTS else micro_sum(posting.values)
        for account, posting in posted.items()
    }
    # Horvitz and Thompson's variance of the hold-out's estimate, in whole units of money squared.
    drawn = posted["held_out"].rows & entries.is_fraud
    variances = (1 - entries.chance[drawn]) * (entries.exposure[drawn] / entries.chance[drawn]) ** 2
    totals["variance"] = sum(round(variance) for variance in variances.tolist())
    return totals


def _confirmed_apart(totals: Counter[str], prices: Prices) -> dict[str, int]:
    """The accounts that earlier releases lacked. Each alert with no label is taken to be an average one."""
    unconfirmed = totals["unverified_alerts"]
    mean_cost = totals["cost"] / totals["alerts"] if totals["alerts"] else float(prices.cost) * MICRO
    mean_risk = mean_cost + totals["expected"] / max(totals["alerts"], 1)
    were_charged = prices.trusts_silence or prices.alerts_block
    cost_of_confirmed = totals["cost"] - round(unconfirmed * mean_cost) * were_charged
    # With a hold-out, what was recovered is itself an estimate.
    confirmed = 0 if totals["held_out"] else totals["recovered"] - totals["reversed"] - cost_of_confirmed
    return {
        "confirmed": confirmed,
        "unconfirmed_risk": round(unconfirmed * mean_risk),
        "unconfirmed_cost": round(unconfirmed * mean_cost),
    }
