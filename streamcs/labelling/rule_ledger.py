"""What each rule has earned, over the transactions that are mature."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from streamcs.columns.batches import Decisions, Verdict
from streamcs.columns.compiled import Array
from streamcs.labelling.ledger import MICRO, Entries
from streamcs.rules.hits import Hits

RULE_COUNTS = ("hits", "right")  # an alert rule is right about a fraud, and a pass rule about any other


class RuleLedger:
    def __init__(self, totals: Mapping[str, Mapping[str, int]] | None = None) -> None:
        self.totals = defaultdict(Counter[str], {rule: Counter(its) for rule, its in (totals or {}).items()})

    def post(self, decisions: Decisions, entries: Entries, is_unknown: Array, sign: int) -> None:
        hits = Hits.on(decisions)
        hits = hits[(entries.counted & entries.matured & ~is_unknown)[hits.row]]
        fraud = entries.verdict[hits.row] == Verdict.FRAUD
        gain = hits.effect * (decisions.stake[hits.row] * fraud - entries.cost[hits.row])
        money = np.divmod(np.rint(gain * MICRO).astype(np.int64), MICRO)  # a batch's sum could overflow
        sums = hits.by_rule(np.ones(len(hits), int), fraud == (hits.action > 0), *money)
        for rule, (count, right, whole, fraction) in sums.items():
            self.totals[rule].update(
                hits=sign * count, right=sign * right, added=sign * (whole * MICRO + fraction)
            )
