"""Gives a lookout some labels, each between the two payments between which it came."""

from functools import partial

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.incidents import IncidentKind
from streamcs.records.labels import Label
from streamcs.scoring.trait_keys import TraitKeys
from streamcs.watching.lookout import Lookout
from streamcs.watching.news import News
from streamcs.watching.sample import Payments
from streamcs.watching.steps import Order, Step
from streamcs.watching.surge_incidents import Anchor
from streamcs.watching.tally import Hint

_FEW_REPORTS = 256  # until there are more, their tally has no past, and so each is searched from
_WORTH_OF_REPORTS = 2  # against payments, where there is little room to search


class Delivery:
    """Labels are only put in the samples when something is about to look there."""

    def __init__(self, lookout: Lookout, news: News, scored_at: Array, clock: Array) -> None:
        """`scored_at` is of a batch's rows. `clock` is the stream's time before each, and after the last."""
        self._lookout = lookout
        self._news = news
        self._scored_at = scored_at
        self._rows_before = np.searchsorted(scored_at, news.labels.at, "right")
        self._delivered = 0
        if news.frauds:
            self._keys = TraitKeys(news.frauds, lookout.schema)
            self._codes = lookout.traits.codes(self._keys)
            at = clock[self._rows_before[news.reports]]
            self._reported = Payments.about(news.frauds, lookout.surges.reports.given, at)

    def steps(self) -> list[Step]:
        return [*self._steps_of_silence(), *(self._searches() if self._news.frauds else [])]

    def deliver(self, rows_before: int) -> None:
        """Put in the samples all that came before this many of the batch's rows had passed, or just then."""
        start = self._delivered
        end = int(np.searchsorted(self._rows_before, rows_before, "right"))
        if end <= start:
            return
        surges = self._lookout.surges
        if self._news.frauds:
            reports = slice(*np.searchsorted(self._news.reports, [start, end]))
            surges.add_reports(self._reported[reports], self._codes[:, reports])
        surges.reports.label(self._news.labels[start:end])
        surges.payments.label(self._news.labels[start:end])
        self._delivered = end

    def _searches(self) -> list[Step]:
        lookout = self._lookout
        first_few = np.flatnonzero(self._reported.number < _FEW_REPORTS).tolist()
        hints = {report: Hint(report, lines=(), surprise=0) for report in first_few}
        hints |= {hint.row: hint for hint in lookout.report_tally.read(self._codes, self._reported.card)}
        rows_before = self._rows_before[self._news.reports]
        return [
            Step(rows_before.item(report), Order.REPORT, partial(self._search, *hints[report]))
            for report in sorted(hints)
        ]

    def _search(self, report: int, lines: tuple[int, ...], surprise: float) -> None:
        lookout = self._lookout
        self.deliver(self._rows_before.item(self._news.reports[report]))
        if lookout.surges.payments.size and (not lines or lookout.may_search(_WORTH_OF_REPORTS * surprise)):
            anchor = Anchor(self._keys, report, self._codes[:, report].copy(), words=dict)
            lookout.surges.search_for_outbreak(lines, anchor, self._reported.time.item(report))

    def _steps_of_silence(self) -> list[Step]:
        """A silence of the reports is noticed at the first payment after it has become too long."""
        feeds = self._lookout.feeds
        kind = IncidentKind.NO_LABELS
        silence = feeds.silences[kind]
        reports = np.flatnonzero(self._news.labels.label == Label.FRAUD)
        at = self._news.labels.at[reports]

        def notice(since: int, broke_at: int, before_row: int) -> list[Step]:
            row = int(np.searchsorted(self._scored_at, broke_at, "right"))
            take = partial(feeds.note_silence, kind, since, broke_at)
            return [Step(row, Order.SILENCE, take)] if row < before_row else []

        steps = []
        for gap in silence.read(at):
            ended_before = self._rows_before.item(reports[gap.row])
            steps += notice(gap.start, gap.broke_at, ended_before)
            steps.append(Step(ended_before, Order.SILENCE, partial(feeds.note_arrival, kind, gap.end)))
        return steps + notice(silence.last, silence.breaks_at, len(self._scored_at))
