"""Benefit in real money. Totals are whole micro-units, so that they are exact in any order."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.batches import Verdict
from streamcs.columns.compiled import Array

MICRO = 1_000_000


class Entries(NamedTuple):
    """Where some decisions stand. The ledger is the sum of these, so a change is a difference."""

    counted: Array
    matured: Array
    verdict: Array
    alert: Array
    stake: Array
    risk: Array
    cost: Array


class Ledger:
    def __init__(
        self, unverified_alerts: str = "legitimate", totals: Mapping[str, int] | None = None
    ) -> None:
        self._trusts_silence = unverified_alerts == "legitimate"
        self.totals = Counter(totals or {})

    def is_unknown(self, verdict: Array, alert: Array) -> Array:
        """A blocked fraud never becomes a chargeback, so silence after an alert may prove nothing."""
        unknown: Array = verdict == Verdict.UNKNOWN
        return unknown if self._trusts_silence else unknown | (alert & (verdict == Verdict.SILENT))

    def post(self, after: Entries, before: Entries | None = None, sign: int = 1) -> None:
        self.totals.update({name: sign * total for name, total in self._sums(after).items()})
        if before is not None:
            self.totals.subtract(self._sums(before))
            # Recovered money stays on the books, and its reversal is a line of its own.
            taken_back = (before.verdict == Verdict.FRAUD) & (after.verdict != Verdict.FRAUD)
            money = _micro_sum(before.stake[taken_back & before.counted & before.matured & before.alert])
            self.totals.update(recovered=money, reversed=money)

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
        return sums | {name: int(np.count_nonzero(rows)) for name, rows in counts.items()}

    def accounts(self, entries: Entries) -> tuple[dict[str, Array], dict[str, Array]]:
        """The money that goes in each account, and the rows that go in each count."""
        counted, matured, verdict, alert, stake, risk, cost = entries
        pending, unknown = counted & ~matured, counted & matured & self.is_unknown(verdict, alert)
        settled = counted & matured & ~unknown
        reported = verdict == Verdict.FRAUD
        fraud, gain = settled & reported, stake - cost
        money = {
            "recovered": stake[fraud & alert],
            "reversed": stake[:0],  # `post` fills it
            "cost": cost[settled & alert],
            "missed": stake[fraud & ~alert],
            "perfect": gain[fraud & (gain > 0)],
            "out_of_reach": stake[fraud & (gain <= 0)],
            "predicted": risk[settled],
            "expected": (risk - cost)[settled & alert],
            "pending_expected": (risk - cost)[pending & alert],
            "pending_recovered": stake[pending & alert & reported],
        }
        counts = {
            "transactions": settled,
            "frauds": fraud,
            "alerts": settled & alert,
            "caught": fraud & alert,
            "unverified_alerts": counted & matured & alert & (verdict == Verdict.SILENT),
            "unknown": unknown,
            "pending_transactions": pending,
            "pending_alerts": pending & alert,
        }
        return money, counts


def _micro_sum(amounts: Array) -> int:
    if not len(amounts):
        return 0
    # In two halves, because a batch's sum can overflow 64 bits.
    whole, fraction = np.divmod(np.rint(amounts * MICRO).astype(np.int64), MICRO)
    return int(whole.sum()) * MICRO + int(fraction.sum())


MONEY, COUNTS = map(tuple, Ledger().accounts(Entries(*map(np.empty, [0] * 7, "??b?ddd"))))
