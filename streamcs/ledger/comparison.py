"""streamcs beside a rival, the incumbent or a challenger, as totals that add up over batches and partitions.

The interval treats a card's transactions as one: cards fall into a few groups, whose totals are independent.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.ledger.ledger import MICRO, micro_sums
from streamcs.records.decisions import Decisions

INCUMBENT = "incumbent"
GROUPS, T_95 = 32, 2.04
_BANDS_PER_DECADE, _LEAST_RISK = 24, 0.01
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


@dataclass(frozen=True)
class Contest(Columns):
    """Transactions that both judged."""

    ours: Array
    theirs: Array
    risk: Array
    group: Array
    lost: Array  # the stake of a fraud, or else zero
    cost: Array
    weight: Array  # how many transactions it stands for
    is_unknown: Array

    @classmethod
    def over(cls, decisions: Decisions, ours: Array, theirs: Array, *facts: Array) -> Self:
        """The facts are the last four columns."""
        return cls(ours, theirs, decisions.risk, group_of(decisions), *facts)

    def totals(self) -> Counter[str]:
        ours, theirs, weight = self.ours, self.theirs, self.weight
        gain, is_fraud = weight * (self.lost - self.cost), self.lost > 0
        only_ours, only_theirs = is_fraud & ours & ~theirs, is_fraud & theirs & ~ours
        counts = dict(zip(COMPARED_COUNTS, (weight > 0, ours, theirs, only_ours, only_theirs), strict=False))
        totals = Counter({name: int(np.rint(weight[rows]).sum()) for name, rows in counts.items()})
        totals["unknown_rival_alerts"] = int(np.count_nonzero(theirs & self.is_unknown))
        for name, money in (
            ("benefit", gain[ours]),
            ("rival_benefit", gain[theirs]),
            ("only_ours_money", (weight * self.lost)[only_ours]),
            ("only_rival_money", (weight * self.lost)[only_theirs]),
        ):
            totals[name] = sum(micro_sums(money, np.zeros(len(money), int)).values())
        differ, band = ours != theirs, np.log10(self.risk.clip(_LEAST_RISK) / _LEAST_RISK) * _BANDS_PER_DECADE
        for kind, money, keys in (
            ("group", np.where(ours, gain, -gain)[differ], self.group[differ]),
            ("gain", gain, band.astype(int)),
            ("rows", np.rint(weight), band.astype(int)),
        ):
            totals.update({f"{kind} {key}": total for key, total in micro_sums(money, keys).items()})
        return totals


def group_of(decisions: Decisions) -> Array:
    card = decisions.entities[:, 0] if decisions.entities.size else decisions.id_hash
    return np.asarray(
        (np.where(card, card, decisions.id_hash) >> np.uint64(20)) % np.uint64(GROUPS), np.uint8
    )


def variance(totals: Mapping[str, int]) -> float:
    """Of the difference in benefit."""
    return GROUPS * float(np.var([totals.get(f"group {at}", 0) / MICRO for at in range(GROUPS)], ddof=1))


def compared(totals: Mapping[str, int]) -> dict[str, Any]:
    figures = Counter({**totals, "benefit_at_rival_alerts": _at_rival_alerts(totals)})
    lead, margin = (figures["benefit"] - figures["rival_benefit"]) / MICRO, T_95 * math.sqrt(variance(totals))
    return {
        **{name: round(figures[name] / MICRO, 2) for name in COMPARED_MONEY},
        **{name: figures[name] for name in COMPARED_COUNTS},
        "difference": round(lead, 2),
        "interval": [round(lead - margin, 2), round(lead + margin, 2)],
    }


def _at_rival_alerts(totals: Mapping[str, int]) -> int:
    """Our benefit, had we alerted on as many transactions as the rival, the riskiest first."""
    left, benefit = totals.get("rival_alerts", 0) * MICRO, 0
    for band in sorted((int(key[5:]) for key in totals if key.startswith("rows ")), reverse=True):
        if taken := min(left, rows := totals[f"rows {band}"]):
            left, benefit = left - taken, benefit + totals[f"gain {band}"] * taken // rows
    return benefit


def in_a_sentence(figures: Mapping[str, Any], ours: str, rival: str) -> str:
    (low, high), lead = figures["interval"], figures["difference"]
    verdict = "" if low > 0 or high < 0 else ", which is too close to call"
    if lead < 0:
        low, high = -high, -low
    return (
        f"{ours} saves {abs(lead):,.0f} {'less' if lead < 0 else 'more'} than {rival}, after the cost "
        f"of alerts (95% sure: {low:,.0f} to {high:,.0f}){verdict}."
    )
