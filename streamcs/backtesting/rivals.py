"""Sets a backtest's alerts beside the incumbent's, and beside those of a backtest with other settings."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ledger.comparison import INCUMBENT, Comparison, compared
from streamcs.ledger.entries import Entries
from streamcs.policy.prices import Prices
from streamcs.policy.what_if import before_suppression
from streamcs.reading.inference.label_formats import is_open_score
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.flags import read_flags
from streamcs.records.actions import Action, ActionReason
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import INCUMBENT_MARKS, Transactions
from streamcs.settings import Settings

_SUPPRESSING_SETTINGS = ("budget", "suppress_repeats", "hold_out", "hold_out_cap")


class Challenger:
    """The alerts of a backtest with other settings.

    As on the workers, both sides are compared before suppression, unless they differ in how they suppress.
    """

    def __init__(self, settings: Settings, champions: Settings) -> None:
        self._prices = Prices.of(settings)
        self._suppresses_alike = all(
            getattr(settings, name) == getattr(champions, name) for name in _SUPPRESSING_SETTINGS
        )
        self._alerts: dict[int, int] = {}  # each one's action, by the number of its row

    def add(self, decisions: Decisions) -> None:
        """Note some of the challenger's own decisions."""
        actions = self.compared_actions(decisions, self._prices)
        is_alert = actions != Action.APPROVE
        self._alerts.update(zip(decisions.offset[is_alert].tolist(), actions[is_alert].tolist(), strict=True))

    def compared_actions(self, decisions: Decisions, prices: Prices) -> Array:
        """The actions by which either side is compared."""
        return before_suppression(decisions, prices) if self._suppresses_alike else decisions.action

    def actions_on(self, decisions: Decisions) -> Array:
        """What it did with the same rows."""
        actions = [self._alerts.get(row, Action.APPROVE) for row in decisions.offset.tolist()]
        return np.array(actions, np.uint8)


class Rivals:
    """Compares our actions with the incumbent's and a challenger's.

    An incumbent's score with no threshold gets as many alerts as we raised, which only the end tells.
    """

    def __init__(
        self,
        settings: Settings,
        sample: Sample,
        measure_from: int,
        challenger: Challenger | None,
    ) -> None:
        self._settings = settings
        self._measure_from = measure_from
        self._challenger = challenger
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

        def comparison_of(ours: Array, theirs: Array) -> tuple[Comparison, Array]:
            is_alert = (ours != Action.APPROVE) | (theirs != Action.APPROVE)
            counts = is_measured & (is_first | (is_alert & (decisions.reason != ActionReason.DUPLICATE)))
            return Comparison.between(ours, theirs, decisions, entries)[counts], counts

        if self._challenger:
            ours = self._challenger.compared_actions(decisions, entries.prices)
            comparison, _ = comparison_of(ours, self._challenger.actions_on(decisions))
            self._totals["challenger"].update(comparison.totals())
        if not self._settings.incumbent:
            return
        comparison, counts = comparison_of(
            decisions.action, INCUMBENT_MARKS.action_in(decisions.marks) * is_first
        )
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
