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
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Mark, Transactions
from streamcs.settings import Settings


class Rivals:
    """An incumbent's score with no threshold gets as many alerts as we raised, which only the end tells."""

    def __init__(
        self, settings: Settings, sample: Sample, measure_from: int, challenger_alerts: Array | None
    ) -> None:
        """`challenger_alerts` holds the numbers of the rows that the challenger alerted on."""
        self._settings = settings
        self._measure_from = measure_from
        self._challenger_alerts = challenger_alerts
        self._totals = defaultdict[str, Counter[str]](Counter)
        self._score_column = settings.incumbent if is_open_score(sample, settings) else None
        self._scored_rows: list[Comparison] = []  # in which `theirs` is still the incumbent's score
        self.raw_fields = (self._score_column,) if self._score_column else ()

    def add(
        self, transactions: Transactions, decisions: Decisions, entries: Entries, is_first: Array
    ) -> None:
        """`is_first` marks the first row of each id. A later one counts again only as an alert."""
        is_measured = decisions.time >= self._measure_from

        def comparison_with(their_alerts: Array, theirs: Array) -> Comparison:
            counts = is_measured & (is_first | decisions.alert | their_alerts)
            return Comparison.between(decisions.alert, theirs, decisions, entries)[counts]

        if self._challenger_alerts is not None:
            alerts = np.isin(decisions.offset, self._challenger_alerts)
            self._totals["challenger"].update(comparison_with(alerts, alerts).totals())
        if not self._settings.incumbent:
            return
        alerts = is_first & ((decisions.marks & Mark.INCUMBENT_ALERT) != 0)
        if self._score_column:
            scores = read_flags(transactions.source.field(self._score_column), self._settings.decimal)
            scores = np.where(np.isfinite(scores) & is_first, scores, -np.inf)
            self._scored_rows.append(comparison_with(alerts, scores))
        else:
            self._totals[INCUMBENT].update(comparison_with(alerts, alerts).totals())

    def summary(self) -> dict[str, dict[str, Any]]:
        figures = {rival: compared(totals) for rival, totals in self._totals.items()}
        if self._scored_rows:
            figures[INCUMBENT] = _at_our_number_of_alerts(Comparison.concat(self._scored_rows))
        return figures


def _at_our_number_of_alerts(rows: Comparison) -> dict[str, Any]:
    scores = rows.theirs
    highest_first = np.argsort(-scores, kind="stable")
    can_alert = ~rows.is_unpriced & np.isfinite(scores)
    chosen = highest_first[can_alert[highest_first]][: np.count_nonzero(rows.ours & ~rows.is_unpriced)]
    alerts = np.zeros(len(rows), bool)
    alerts[chosen] = True
    threshold = scores.item(chosen[-1]) if len(chosen) else None
    return compared(rows.having(theirs=alerts).totals()) | {"threshold": threshold}
