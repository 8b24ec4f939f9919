"""Our alerts beside a rival's, as totals that add up over batches and partitions.

A rival is the incumbent, which is the user's present system, or a challenger, which is another ensemble.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.ledger.card_groups import GROUPS, group_of, interval_95, variance_of_sum
from streamcs.ledger.entries import Entries
from streamcs.ledger.money import MICRO, micro_sum, micro_sums
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions

INCUMBENT = "incumbent"
COMPARED_MONEY = (
    "benefit",
    "rival_benefit",
    "benefit_at_rival_alerts",
    "only_ours_money",
    "only_rival_money",
)
COMPARED_COUNTS = (
    "transactions",
    "alerts",
    "rival_alerts",
    "only_ours",
    "only_rival",
    "unknown_rival_alerts",
)
# Transactions are also totalled by bands of our risk, to price any number of alerts afterwards.
_BANDS_PER_DECADE = 24
_LEAST_RISK = 0.01


@dataclass(frozen=True)
class Comparison(Columns):
    """Transactions that both sides judged."""

    ours: Array  # our action
    theirs: Array
    risk: Array
    group: Array
    loss: Array
    gains: Array  # a column for each action
    best_alert: Array  # the one that we would choose, if we had to alert
    weight: Array  # how many transactions it stands for, which is none if it cannot be priced
    is_unpriced: Array

    @classmethod
    def between(cls, ours: Array, theirs: Array, decisions: Decisions, entries: Entries) -> Self:
        wanted = entries.prices.best_action(entries.risk, entries.exposure)
        return cls(
            ours=ours,
            theirs=theirs,
            risk=decisions.risk,
            group=group_of(decisions),
            loss=entries.loss,
            gains=np.column_stack([entries.gain_of(action) for action in Action]),
            best_alert=np.maximum(wanted, Action.REVIEW),
            weight=entries.weight * ~entries.is_unpriced,
            is_unpriced=entries.is_unpriced,
        )

    def totals(self) -> Counter[str]:
        counts = np.rint(self.weight)
        loss = self.weight * self.loss
        our_gain = self._gain_of(self.ours)
        their_gain = self._gain_of(self.theirs)
        we_alert = self.ours != Action.APPROVE
        they_alert = self.theirs != Action.APPROVE
        only_ours = (self.loss > 0) & we_alert & ~they_alert
        only_theirs = (self.loss > 0) & they_alert & ~we_alert
        totals = Counter(
            transactions=int(counts.sum()),
            alerts=int(counts[we_alert].sum()),
            rival_alerts=int(counts[they_alert].sum()),
            only_ours=int(counts[only_ours].sum()),
            only_rival=int(counts[only_theirs].sum()),
            unknown_rival_alerts=int(np.count_nonzero(they_alert & self.is_unpriced)),
            benefit=micro_sum(our_gain[we_alert]),
            rival_benefit=micro_sum(their_gain[they_alert]),
            only_ours_money=micro_sum(loss[only_ours]),
            only_rival_money=micro_sum(loss[only_theirs]),
        )
        differ = self.ours != self.theirs
        band = (np.log10(self.risk.clip(_LEAST_RISK) / _LEAST_RISK) * _BANDS_PER_DECADE).astype(int)
        totals.update(_named("group", micro_sums((our_gain - their_gain)[differ], self.group[differ])))
        totals.update(_named("gain", micro_sums(self._gain_of(self.best_alert), band)))
        totals.update(_named("rows", micro_sums(counts, band)))
        return totals

    def _gain_of(self, action: Array) -> Array:
        return np.asarray(self.weight * self.gains[np.arange(len(self)), action])


def compared(totals: Mapping[str, int]) -> dict[str, Any]:
    """The figures that are reported of a comparison, from its totals."""
    figures = Counter(totals)
    figures["benefit_at_rival_alerts"] = _benefit_at_rival_alerts(totals)
    lead = (figures["benefit"] - figures["rival_benefit"]) / MICRO
    return {
        **{name: round(figures[name] / MICRO, 2) for name in COMPARED_MONEY},
        **{name: figures[name] for name in COMPARED_COUNTS},
        "difference": round(lead, 2),
        "interval": interval_95(lead, _leads_by_group(totals)),
    }


def variance(totals: Mapping[str, int]) -> float:
    """The variance of the difference in benefit."""
    return variance_of_sum(_leads_by_group(totals))


def in_a_sentence(figures: Mapping[str, Any], ours: str, rival: str) -> str:
    """Who is ahead, and how surely, given what `compared` returned."""
    lead = figures["difference"]
    low, high = figures["interval"]
    doubt = "" if low > 0 or high < 0 else ", which is too close to call"
    if lead < 0:
        low, high = -high, -low
    return (
        f"{ours} saves {abs(lead):,.0f} {'less' if lead < 0 else 'more'} than {rival}, after the cost "
        f"of alerts (95% sure: {low:,.0f} to {high:,.0f}){doubt}."
    )


def _named(kind: str, totals: Mapping[int, int]) -> dict[str, int]:
    return {f"{kind} {key}": total for key, total in totals.items()}


def _leads_by_group(totals: Mapping[str, int]) -> list[float]:
    return [totals.get(f"group {group}", 0) / MICRO for group in range(GROUPS)]


def _benefit_at_rival_alerts(totals: Mapping[str, int]) -> int:
    """Our benefit, had we alerted on as many transactions as the rival did, the riskiest first."""
    bands = [int(key.removeprefix("rows ")) for key in totals if key.startswith("rows ")]
    alerts_left = totals.get("rival_alerts", 0) * MICRO
    benefit = 0
    for band in sorted(bands, reverse=True):
        rows = totals[f"rows {band}"]
        taken = min(alerts_left, rows)
        if taken:
            alerts_left -= taken
            benefit += totals[f"gain {band}"] * taken // rows
    return benefit
