"""Sets a backtest's alerts beside the incumbent's, and beside those of a backtest with other settings."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ledger.comparison import INCUMBENT, Comparison, compared
from streamcs.ledger.entries import Entries
from streamcs.reading.inference.label_formats import is_open_score
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.flags import read_flags
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import INCUMBENT_MARKS, Transactions
from streamcs.settings import Settings

# The action of each alert that a challenger raised, by the number of its row.
ChallengerAlerts = dict[int, int]


class Rivals:
    """An incumbent's score with no threshold gets as many alerts as we raised, which only the end tells."""

    def __init__(
        self,
        settings: Settings,
        sample: Sample,
        measure_from: int,
        challenger_alerts: ChallengerAlerts | None,
    ) -> None:
        self._settings = settings
        self._measure_from = measure_from
        self._challenger_alerts = challenger_alerts
        self._totals = defaultdict[str, Counter[str]](Counter)
        self._score_column = settings.incumbent if is_open_score(sample, settings) else None
        self._scored_rows: list[Comparison] = []  # in which `theirs` is still the incumbent's score
        self._sign = -1 if settings.incumbent_alerts_at == "low" else 1  # which makes a score rise with risk
        self.raw_fields = (self._score_column,) if self._score_column else ()

    def add(
        self, transactions: Transactions, decisions: Decisions, entries: Entries, is_first: Array
    ) -> None:
        """`is_first` marks the first row of each id. A later one counts again only as an alert."""
        is_measured = decisions.time >= self._measure_from

        def comparison_with(their_actions: Array) -> tuple[Comparison, Array]:
            counts = is_measured & (is_first | decisions.alert | (their_actions != Action.APPROVE))
            return Comparison.between(decisions.action, their_actions, decisions, entries)[counts], counts

        if self._challenger_alerts is not None:
            actions = [self._challenger_alerts.get(row, Action.APPROVE) for row in decisions.offset.tolist()]
            comparison, _ = comparison_with(np.array(actions, np.uint8))
            self._totals["challenger"].update(comparison.totals())
        if not self._settings.incumbent:
            return
        comparison, counts = comparison_with(INCUMBENT_MARKS.action_in(decisions.marks) * is_first)
        if self._score_column:
            scores = read_flags(transactions.source.field(self._score_column), self._settings.decimal)
            scores = np.where(np.isfinite(scores) & is_first, self._sign * scores, -np.inf)
            self._scored_rows.append(comparison.having(theirs=scores[counts]))
        else:
            self._totals[INCUMBENT].update(comparison.totals())

    def summary(self) -> dict[str, dict[str, Any]]:
        figures = {rival: compared(totals) for rival, totals in self._totals.items()}
        if self._scored_rows:
            figures[INCUMBENT] = _at_our_number_of_alerts(Comparison.concat(self._scored_rows), self._sign)
        return figures


def _at_our_number_of_alerts(rows: Comparison, sign: int) -> dict[str, Any]:
    scores = rows.theirs
    highest_first = np.argsort(-scores, kind="stable")
    can_alert = ~rows.is_unpriced & np.isfinite(scores)
    our_alerts = np.count_nonzero(rows.ours[~rows.is_unpriced] != Action.APPROVE)
    chosen = highest_first[can_alert[highest_first]][:our_alerts]
    alerts = np.full(len(rows), Action.APPROVE)
    alerts[chosen] = Action.REVIEW
    threshold = sign * scores.item(chosen[-1]) if len(chosen) else None
    return compared(rows.having(theirs=alerts).totals()) | {"threshold": threshold}
