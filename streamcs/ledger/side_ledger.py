"""The totals that are kept by name, over matured transactions: of each rule, and against each rival."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.ledger.comparison import INCUMBENT, Contest
from streamcs.ledger.ledger import Entries, micro_sums
from streamcs.records.decisions import Decisions, Outcome
from streamcs.records.labels import Label
from streamcs.records.rule_hits import Hits
from streamcs.records.transactions import Mark

RULE_COUNTS = ("hits", "right")  # an alert rule is right about a fraud, and a pass rule about any other
Totals = Mapping[str, Mapping[str, Mapping[str, int]]]


class SideLedger:
    def __init__(self, stored: Totals | None = None) -> None:
        self.rules, self.rivals = (
            defaultdict(
                Counter[str], {name: Counter(its) for name, its in (stored or {}).get(kind, {}).items()}
            )
            for kind in ("rules", "rivals")
        )

    @property
    def totals(self) -> Totals:
        """A copy, which is empty if there are none."""
        kinds = {"rules": self.rules, "rivals": self.rivals}
        return {kind: {name: dict(its) for name, its in some.items()} for kind, some in kinds.items() if some}

    @staticmethod
    def concerns(decisions: Decisions) -> bool:
        is_contested = decisions.contest.null_count < len(decisions)
        return bool(is_contested or (decisions.marks & Mark.INCUMBENT).any() or decisions.has_hits)

    def post(self, decisions: Decisions, entries: Entries, is_unknown: Array, sign: int) -> None:
        if not (is_booked := entries.counted & entries.matured).any():
            return
        fraud, weight = entries.label == Label.FRAUD, entries.weight * (is_booked & ~is_unknown)
        lost = entries.exposure * fraud
        for rival, rows, ours, theirs in _contests(decisions, entries):
            contest = Contest.over(decisions, ours, theirs, lost, entries.cost, weight, is_unknown)
            self.rivals[rival].update(
                {key: sign * total for key, total in contest[rows & is_booked].totals().items()}
            )
        hits = Hits.on(decisions)
        hits = hits[weight[hits.row] > 0]
        count, coded = np.rint(weight[hits.row]).astype(int), hits.rule.dictionary_encode()
        added = micro_sums(hits.effect * (weight * (lost - entries.cost))[hits.row], coded.indices.to_numpy())
        counts = hits.by_rule(count, count * (fraud[hits.row] == (hits.action > 0)))
        for at, (rule, (seen, right)) in enumerate(counts.items()):
            self.rules[rule].update(hits=sign * seen, right=sign * right, added=sign * added[at])


def _contests(decisions: Decisions, entries: Entries) -> Iterator[tuple[str, Array, Array, Array]]:
    """Each rival, the rows that it judged, our alerts and its own. One that was held out is still ours."""
    marks = decisions.marks
    if (rows := (marks & Mark.INCUMBENT) != 0).any():
        ours = entries.alert | (decisions.outcome == Outcome.HELD_OUT)
        yield INCUMBENT, rows, ours, (marks & Mark.INCUMBENT_ALERT) != 0
    for name in decisions.contest.drop_null().unique().to_pylist():
        rows = pc.equal(decisions.contest, name).fill_null(False).to_numpy(False)
        # A challenger has no triage, so both are taken before it.
        yield name, rows, decisions.outcome != Outcome.PASSED, (marks & Mark.CHALLENGER_ALERT) != 0
