"""Benefit in real money. Totals are whole micro-units, so that they are exact in any order."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.labels import Label

MICRO = 1_000_000


class Entries(NamedTuple):
    """Where some decisions stand. The ledger is the sum of these, so a change is a difference."""

    counted: Array
    matured: Array
    label: Array
    alert: Array
    exposure: Array
    risk: Array
    cost: Array
    chance: Array  # that the payment had of going through

    @property
    def is_stood_for(self) -> Array:
        """A blocked payment for which those that were held out answer, whatever its own label."""
        return np.asarray(self.alert & (self.chance > 0) & (self.chance < 1))

    @property
    def weight(self) -> Array:
        """How many payments its label speaks for."""
        return np.asarray(~self.is_stood_for / np.where(self.chance > 0, self.chance, 1))

    @property
    def caught(self) -> Array:
        """Were it a fraud, how many caught ones it would stand for."""
        return np.asarray(self.weight - (~self.alert))


class Ledger:
    def __init__(
        self, unverified_alerts: str = "legitimate", totals: Mapping[str, int] | None = None
    ) -> None:
        self._trusts_silence = unverified_alerts == "legitimate"
        self.totals = Counter(totals or {})

    def is_unknown(self, verdict: Array, alert: Array, chance: Array) -> Array:
        """A blocked fraud never becomes a chargeback, so silence after an alert may prove nothing."""
        is_blocked = (chance == 0) | (alert & ((chance < 1) | (not self._trusts_silence)))
        return np.asarray((verdict == Label.UNKNOWN) | (is_blocked & (verdict == Label.NONE)))

    def post(self, after: Entries, before: Entries | None = None, sign: int = 1) -> None:
        self.totals.update({name: sign * total for name, total in self._sums(after).items()})
        if before is not None:
            self.totals.subtract(self._sums(before))
            # Recovered money stays on the books, and its reversal is a line of its own.
            taken_back = (before.label == Label.FRAUD) & (after.label != Label.FRAUD)
            if (taken_back := taken_back & before.counted & before.matured).any():
                money = _micro_sum((before.exposure * before.caught)[taken_back])
                self.totals.update(recovered=money, reversed=money)

    @property
    def margin(self) -> float:
        """The benefit is within this of the truth, 19 times in 20. Only a hold-out makes it uncertain."""
        return 1.96 * math.sqrt(max(0, self.totals["variance"]))

    def money(self, account: str) -> float:
        return self.totals[account] / MICRO

    @property
    def benefit(self) -> float:
        return (self.totals["recovered"] - self.totals["reversed"] - self.totals["cost"]) / MICRO

    @property
    def observed(self) -> float:
        """Matured fraud money, caught or not: what `predicted` should come to."""
        return (self.totals["recovered"] - self.totals["reversed"] + self.totals["missed"]) / MICRO

    def _sums(self, entries: Entries) -> dict[str, int]:
        money, counts = self.accounts(entries)
        sums = {name: _micro_sum(amounts) for name, amounts in money.items()}
        sums |= {
            name: int(np.count_nonzero(rows) if rows.dtype == bool else np.rint(rows).sum())
            for name, rows in counts.items()
        }
        # Horvitz and Thompson's, in whole units of money squared.
        some = counts["held_out"] & (entries.label == Label.FRAUD)
        doubts = (1 - entries.chance[some]) * (entries.exposure[some] / entries.chance[some]) ** 2
        return sums | {"variance": sum(map(round, doubts.tolist()))}

    def accounts(self, entries: Entries) -> tuple[dict[str, Array], dict[str, Array]]:
        """What goes in each account and each count. A fraud that was held out counts for many."""
        counted, matured, verdict, alert, exposure, risk, cost, chance = entries
        is_stood_for, reported = entries.is_stood_for, verdict == Label.FRAUD
        unknown = counted & matured & ~is_stood_for & self.is_unknown(verdict, alert, chance)
        pending, settled = counted & ~matured, counted & matured & ~unknown
        fraud, held = np.flatnonzero(settled & reported), settled & ~alert & (chance > 0) & (chance < 1)
        frauds = Entries(*(column[fraud] for column in entries))
        weight, caught, gain = frauds.weight, frauds.caught, frauds.exposure - frauds.cost
        money = {
            "recovered": frauds.exposure * caught,
            "reversed": exposure[:0],  # `post` fills it
            "cost": cost[settled & alert],
            "missed": frauds.exposure[~frauds.alert],
            "perfect": (weight * gain)[gain > 0],
            "out_of_reach": (weight * frauds.exposure)[gain <= 0],
            "predicted": risk[settled],
            "expected": (risk - cost)[settled & alert],
            "pending_expected": (risk - cost)[pending & alert],
            "pending_recovered": exposure[pending & alert & reported],
            "hold_out_cost": exposure[held] * reported[held] - cost[held],
        }
        counts = {
            "transactions": settled,
            "frauds": weight,
            "alerts": settled & alert,
            "caught": caught,
            "unverified_alerts": counted & matured & alert & (verdict == Label.NONE),
            "unknown": unknown,
            "pending_transactions": pending,
            "pending_alerts": pending & alert,
            "held_out": held,
        }
        return money, counts


def micro_sums(amounts: Array, keys: Array) -> dict[int, int]:
    """The sum for each key, in micro-units."""
    distinct, which = np.unique(keys, return_inverse=True)
    sums = np.zeros((len(distinct), 2), np.int64)
    np.add.at(sums, which, np.column_stack(_halves(amounts)))
    return {
        key: whole * MICRO + part for key, (whole, part) in zip(distinct.tolist(), sums.tolist(), strict=True)
    }


def _micro_sum(amounts: Array) -> int:
    if not len(amounts):
        return 0
    whole, part = _halves(amounts)
    return int(whole.sum()) * MICRO + int(part.sum())


def _halves(amounts: Array) -> tuple[Array, Array]:
    """Whole units and micro-units, since a batch's sum of the latter alone can overflow 64 bits."""
    whole = np.floor(amounts)
    return whole.astype(np.int64), np.rint((amounts - whole) * MICRO).astype(np.int64)


MONEY, COUNTS = map(tuple, Ledger().accounts(Entries(*map(np.empty, [0] * 8, "??b?dddd"))))
