"""The ledger's accounts, and what a decision posts to each. Workers and backtests keep the same ones."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ledger.entries import Entries
from streamcs.ledger.money import MICRO, micro_sum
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

    weight = entries.weight
    caught = entries.alerts_stood_for
    gain = entries.alert_gain
    expected_gain = entries.prices.gain(entries.action, entries.risk)
    return {
        "recovered": Posting(fraud, entries.exposure * caught),
        "cost": Posting(settled & alert, entries.prices.cost_of(entries.action)),
        "missed": Posting(fraud & ~alert, entries.exposure),
        "perfect": Posting(fraud & (gain > 0), weight * gain),
        "out_of_reach": Posting(fraud & (gain <= 0), weight * entries.exposure),
        "predicted": Posting(settled, entries.risk),
        "expected": Posting(settled & alert, expected_gain),
        "pending_expected": Posting(pending & alert, expected_gain),
        "pending_recovered": Posting(pending & alert & entries.is_fraud, entries.exposure),
        "hold_out_cost": Posting(held_out, gain),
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

    def __init__(self, totals: Mapping[str, int] | None = None) -> None:
        self.totals = Counter(totals or {})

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
        return (self.totals["recovered"] - self.totals["reversed"] - self.totals["cost"]) / MICRO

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
