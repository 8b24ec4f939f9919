"""A state's decisions and labels, as news for the index."""

from itertools import groupby

import msgspec
import numpy as np

from streamcs.columns.units import micros
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.features.featuriser import layout_of
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Labels
from streamcs.store import loading
from streamcs.store.formats import Logged, Period
from streamcs.store.run import Run

from ...messages.alerts import AlertWriter, encode
from ...timing import wall_time
from ..news import AlertNews, LoggedBatch, News

_ROWS_AT_ONCE = 20_000
_ROWS_AT_ONCE_IF_SERVED = 1_000  # since the server may share this process
_BATCHES_OF_LABELS_AT_ONCE = 200


class _Position(msgspec.Struct):
    # After `streamcs undo`, a new backtest or a restore, other decisions may have the same numbers.
    run: str = ""
    last_scored_at: int = 0
    decided: int = 0  # how many decisions lie before it
    labels: int = 0


class _AlertPosition(msgspec.Struct, tag="state"):
    log: str
    last_scored_at: int
    passed_over_until: int = 0  # when the log is read from its start again, these are no news


class StateLog:
    """Reads one run of a state, with what a server adds to it. Call its methods in a transaction."""

    def __init__(self, run: Run, hash_key: str | None) -> None:
        self.run = run
        self.settings = loading.settings_of(run.head, hash_key)
        self.schema = loading.schema_of(run.head, self.settings)
        self._ensemble: Ensemble | None = None  # the last that was asked for
        self._last_position = ""
        shelves = run.shelves()
        self._first_time = shelves[0].scored_at[0] if shelves else run.head.clock[0]

    def news(self, position: str) -> News:
        """Some at a time, so that a large state does not keep verdicts waiting."""
        run = self.run
        stored = msgspec.json.decode(position, type=_Position) if position else _Position()
        starts_over = position not in ("", self._last_position) and not self._leads_here(stored)
        now_at = _Position() if starts_over else stored
        now_at.run = run.token
        now_at.decided = start = max(now_at.decided, run.head.first_logged)
        most = _ROWS_AT_ONCE_IF_SERVED if run.head.is_served else _ROWS_AT_ONCE
        logged = []
        for period, decisions in run.logged_from(start):
            logged.append(Logged(period, decisions[now_at.decided - period.first_decision :]))
            now_at.decided += len(logged[-1].decisions)
            now_at.last_scored_at = decisions.scored_at.item(-1)
            if now_at.decided >= start + most:
                break
        labels = run.labels_after(now_at.labels, _BATCHES_OF_LABELS_AT_ONCE)
        now_at.labels = max([now_at.labels, *(number for number, _ in labels)])
        clock = wall_time() if run.head.is_served else run.head.clock[0]
        self._last_position = msgspec.json.encode(now_at).decode()
        return News(
            position=self._last_position,
            batches=self._joined(logged, start),
            labels=Labels.concat([Labels.none(), *(batch for _, batch in labels)]),
            kept_since=max(self._first_time, clock - micros(self.settings.label_horizon)),
            clock=None if run.head.is_served else clock,
            starts_over=starts_over,
            forgets_labels=starts_over,
            is_behind=now_at.decided >= start + most or len(labels) == _BATCHES_OF_LABELS_AT_ONCE,
        )

    def alerts(self, position: str, writer: AlertWriter) -> AlertNews:
        try:
            now_at = msgspec.json.decode(position, type=_AlertPosition)
        except msgspec.DecodeError:
            now_at = self._end()
        news = self.news(now_at.log)
        if news.starts_over:
            now_at.passed_over_until = now_at.last_scored_at
        alerts: list[tuple[bytes, int]] = []
        for decisions, _, ensemble, is_live, *_ in news.batches:
            now_at.last_scored_at = max(now_at.last_scored_at, decisions.scored_at.item(-1))
            is_news = is_live & (decisions.scored_at > now_at.passed_over_until)
            if ensemble and (raised := decisions[is_news & decisions.is_new_alert]):
                written = map(encode, writer.alerts_on(raised, ensemble, raised.raw_fields()))
                alerts += zip(written, raised.scored_at.tolist(), strict=True)
        now_at.log = news.position
        return AlertNews(msgspec.json.encode(now_at).decode(), alerts, news.is_behind)

    def ensemble_of(self, period: Period) -> Ensemble:
        if not self._ensemble or self._ensemble.version != period.version:
            members = {name: Member.unpack(self.run.member(name)) for name in period.members}
            self._ensemble = Ensemble(
                members, layout_of(self.schema), period.version, self.settings.base_rate
            )
        return self._ensemble

    def _end(self) -> _AlertPosition:
        head = self.run.head
        end = _Position(self.run.token, decided=head.decided)
        for period, decisions in self.run.logged_from(max(head.decided - 1, head.first_logged)):
            end.decided = period.first_decision + len(decisions)
            end.last_scored_at = decisions.scored_at.item(-1)
        return _AlertPosition(msgspec.json.encode(end).decode(), end.last_scored_at)

    def _leads_here(self, position: _Position) -> bool:
        if not self.run.carries_on_from(position.run):
            return False
        if position.decided <= self.run.head.first_logged or not position.last_scored_at:
            return True
        return self.run.scored_at(position.decided - 1) == position.last_scored_at

    def _joined(self, logged: list[Logged], first: int) -> list[LoggedBatch]:
        """A batch for each ensemble. Its offset is the number of its first decision."""
        batches = []
        for _, alike in groupby(logged, key=lambda one: one.period.version):
            periods, parts = zip(*alike, strict=True)
            decisions = Decisions.concat(parts)
            is_live = first + np.arange(len(decisions)) >= self.run.head.first_live
            ensemble = self.ensemble_of(periods[0]) if is_live.any() else None
            batches.append(LoggedBatch(decisions, periods[0].version, ensemble, is_live, offset=first))
            first += len(decisions)
        return batches
