"""The totals that are kept by name, over mature transactions: of each rule, and against each rival."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.ledger.comparison import INCUMBENT, Comparison
from streamcs.ledger.day_books import DayBooks, account_of_rule
from streamcs.ledger.entries import Entries
from streamcs.ledger.money import MICRO, micro_sums
from streamcs.policy.what_if import before_suppression
from streamcs.records.decisions import Decisions
from streamcs.records.rule_hits import Hits
from streamcs.records.transactions import CHALLENGER_MARKS, INCUMBENT_MARKS, Mark

RULE_COUNTS = ("hits", "right")  # a rule that alerts is right about a fraud, and any other about the rest
Totals = Mapping[str, Mapping[str, Mapping[str, int]]]  # by "rules" or "rivals", by name, and by account


class SideLedger:
    """What each rule has added, and how each rival compares."""

    def __init__(self, stored: Totals | None = None, days: DayBooks | None = None) -> None:
        """With `days`, the rules' accounts are posted there too."""
        self._days = days
        stored = stored or {}
        self.rules = _counters(stored.get("rules", {}))
        self.rivals = _counters(stored.get("rivals", {}))

    @property
    def totals(self) -> Totals:
        """A copy to store, which is empty if there are no rules or rivals."""
        totals = {}
        if self.rules:
            totals["rules"] = {name: dict(accounts) for name, accounts in self.rules.items()}
        if self.rivals:
            totals["rivals"] = {name: dict(accounts) for name, accounts in self.rivals.items()}
        return totals

    @staticmethod
    def concerns(decisions: Decisions) -> bool:
        """Whether a rule or a rival had a say on any of these."""
        has_challenger = decisions.comparison.null_count < len(decisions)
        has_incumbent = (decisions.marks & Mark.INCUMBENT).any()
        return bool(has_challenger or has_incumbent or decisions.has_hits)

    def count_hits(self, decisions: Decisions, entries: Entries) -> None:
        """Add new decisions to `all_hits`, which waits for no label."""
        if decisions.has_hits:
            hits = decisions.rule_hits()
            self._add(hits, entries.day, {"all_hits": entries.is_booked[hits.row] * 1.0}, sign=1)

    def correct(self, decisions: Decisions, before: Entries, after: Entries) -> None:
        """Replace the entries of decisions that have changed."""
        self._post(decisions, after, sign=1)
        self._post(decisions, before, sign=-1)

    def _post(self, decisions: Decisions, entries: Entries, sign: int) -> None:
        is_due = entries.is_booked & entries.is_mature
        if not is_due.any():
            return
        if not is_due.all():
            decisions = decisions[is_due]
            entries = entries[is_due]
        for rival, comparison in _comparisons(decisions, entries):
            self.rivals[rival].update(
                {account: sign * total for account, total in comparison.totals().items()}
            )
        self._post_rules(decisions, entries, sign)

    def _post_rules(self, decisions: Decisions, entries: Entries, sign: int) -> None:
        weight = entries.weight * ~entries.is_unpriced
        hits = decisions.rule_hits()
        hits = hits[weight[hits.row] > 0]
        counts = np.rint(weight[hits.row])
        of_hits = entries[hits.row]
        gain = of_hits.gain_of(hits.action_with) - of_hits.gain_of(hits.action_without)
        decided = np.where(hits.shadow, hits.action_without, hits.action_with)
        gain *= of_hits.action == decided  # or else the caller was told something else
        right = counts * hits.is_right(entries.is_fraud)
        self._add(hits, entries.day, {"hits": counts, "right": right, "added": weight[hits.row] * gain}, sign)

    def _add(self, hits: Hits, day: Array, accounts: Mapping[str, Array], sign: int) -> None:
        """Each account has a value for each hit."""
        rules = hits.rule.dictionary_encode()
        names = rules.dictionary.to_pylist()
        days_and_rules = day[hits.row] * len(names) + rules.indices.to_numpy()
        for account, values in accounts.items():
            for both, total in micro_sums(values, days_and_rules).items():
                its_day, rule = divmod(both, len(names))
                total = total if account == "added" else total // MICRO
                self.rules[names[rule]][account] += sign * total
                if self._days:
                    self._days.add(its_day, {account_of_rule(names[rule], account): total}, sign)


def _counters(stored: Mapping[str, Mapping[str, int]]) -> defaultdict[str, Counter[str]]:
    return defaultdict(Counter, {name: Counter(accounts) for name, accounts in stored.items()})


def _comparisons(decisions: Decisions, entries: Entries) -> Iterator[tuple[str, Comparison]]:
    """Each rival's name, with the transactions that it judged."""
    judged = (decisions.marks & Mark.INCUMBENT) != 0
    if judged.any():
        ours = entries.alert_action  # a payment that was held out stands for our alerts
        theirs = INCUMBENT_MARKS.action_in(decisions.marks)
        yield INCUMBENT, Comparison.between(ours, theirs, decisions, entries)[judged]
    for name in decisions.comparison.drop_null().unique().to_pylist():
        judged = pc.equal(decisions.comparison, name).fill_null(False).to_numpy(zero_copy_only=False)
        ours = before_suppression(decisions, entries.prices)
        theirs = CHALLENGER_MARKS.action_in(decisions.marks)
        yield name, Comparison.between(ours, theirs, decisions, entries)[judged]
