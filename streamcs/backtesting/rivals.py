"""Sets a backtest's alerts beside the incumbent's, and beside those of a backtest with other settings."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ledger.comparison import INCUMBENT, Contest, compared
from streamcs.reading.inference.sample import Sample
from streamcs.reading.inference.value_formats import is_open_score
from streamcs.reading.values.flags import read_flags
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.records.transactions import Mark, Transactions
from streamcs.settings import Settings


class Rivals:
    """A score with no threshold gets as many alerts as we raised, so its rows are kept until the end."""

    def __init__(
        self, settings: Settings, sample: Sample, measure_from: int, challenged: Array | None
    ) -> None:
        """`challenged` has the origins of the challenger's alerts."""
        self._settings, self._measure_from, self._challenged = settings, measure_from, challenged
        self.fields = (settings.incumbent,) if settings.incumbent and is_open_score(sample, settings) else ()
        self._totals, self._scored = defaultdict[str, Counter[str]](Counter), list[Contest]()

    def add(self, transactions: Transactions, decisions: Decisions, is_first: Array) -> None:
        """A repeated id counts again only as the first alert on it."""
        rivals = (
            {} if self._challenged is None else {"challenger": np.isin(decisions.offset, self._challenged)}
        )
        if self._settings.incumbent:
            rivals[INCUMBENT] = is_first & ((decisions.marks & Mark.INCUMBENT_ALERT) != 0)
        is_unknown, lost = (
            transactions.label == Label.UNKNOWN,
            decisions.exposure * (transactions.label == Label.FRAUD),
        )
        cost, is_measured = np.full(len(lost), self._settings.cost), decisions.time >= self._measure_from
        for rival, theirs in rivals.items():
            contest = Contest.over(
                decisions, decisions.alert, theirs, lost, cost, ~is_unknown * 1.0, is_unknown
            )
            rows = is_measured & (is_first | decisions.alert | theirs)
            if rival == INCUMBENT and self.fields:
                scores = read_flags(transactions.source.field(*self.fields), self._settings.decimal)
                self._scored.append(
                    contest.having(theirs=np.where(np.isfinite(scores) & is_first, scores, -np.inf))[rows]
                )
            else:
                self._totals[rival].update(contest[rows].totals())

    def summary(self) -> dict[str, dict[str, Any]]:
        figures = {rival: compared(totals) for rival, totals in self._totals.items()}
        if self._scored:
            contest = Contest.concat(self._scored)
            ranked = np.argsort(-contest.theirs, kind="stable")
            ranked = ranked[~contest.is_unknown[ranked] & np.isfinite(contest.theirs[ranked])]
            theirs, top = (
                np.zeros(len(contest), bool),
                ranked[: np.count_nonzero(contest.ours & ~contest.is_unknown)],
            )
            theirs[top], threshold = True, contest.theirs[top[-1:]].tolist() or [None]
            figures[INCUMBENT] = compared(contest.having(theirs=theirs).totals()) | {
                "threshold": threshold[0]
            }
        return figures
