"""The one thread that changes a served state. An answer is on disk before it is given.

It takes the requests that wait, scores them together, commits once, and replies. About once a second, the
other stages follow what was committed, just as they would after a restart.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from streamcs.records.decisions import Decisions
from streamcs.records.incidents import Incident
from streamcs.store.database import Database, StoreError
from streamcs.store.formats import Entry, Logged, Standing
from streamcs.store.inbox import Inbox
from streamcs.store.journal import Journal
from streamcs.store.state import State

from ..gateway.http_side import HttpSide
from ..gateway.pending_requests import PendingRequest
from ..monitoring.health import Health
from ..rules.follower import RulesInUse
from ..settings import WorkerSettings
from ..timing import Every, wall_time
from .background import Background
from .desk import Desk, Work
from .metrics import LocalMetrics

_SECONDS_BETWEEN_ROUNDS = 1
_SECONDS_BETWEEN_TRIES = 0.5
# A restart replays the journal, so there is a save once that would cost as much as this many decisions.
_LONGEST_REPLAY = 100_000
_COST_OF_AN_ENTRY = 10
_COST_OF_LABELS = 300


class Writer:
    """Serves one state, which must have been saved as it is."""

    def __init__(
        self,
        state: State,
        settings: WorkerSettings,
        http: HttpSide,
        background: Background,
        metrics: LocalMetrics,
        health: Health,
        database: Database,
    ) -> None:
        self._state = state
        self._http = http
        self._background = background
        self._metrics = metrics
        self._health = health
        self._inbox = Inbox(database)
        self._journal = Journal(database)
        self._desk = Desk(state, settings, self._journal, metrics.scorer)
        self._rules = RulesInUse(state.schema, settings, metrics.scorer)
        self._unfollowed: list[Entry] = []
        self._sources: list[pa.Array] = []  # of those that have decisions
        self._last_verdict = 0
        self._replay_cost = _COST_OF_AN_ENTRY * (state.source.journal_end - _saved_end(state))
        self._saved_at = time.monotonic()
        self._snapshot_seconds = settings.snapshot_interval.total_seconds()
        self._incidents: dict[int, Incident] = {}
        self._shown: Standing | None = None
        self._has_news = True
        self._time_for_a_round = Every(_SECONDS_BETWEEN_ROUNDS)
        self._time_to_age = Every(5)
        self._time_for_all_incidents = Every(60)

    def step(self) -> None:
        if self._time_for_a_round():
            self.round()
        if requests := self._http.pending.take_unsent(self._time_for_a_round.seconds_left):
            self.serve(requests)

    def serve(self, requests: list[PendingRequest]) -> None:
        started = time.monotonic()
        for request in requests:
            request.is_accepted = not request.told  # so the note of a fallback is worth waiting for
        self._read_the_clock()
        self._take_up_rules()
        work = self._desk.work_for(requests, self._unfollowed)
        self._commit(work)
        for action in work.afterwards:
            action()
        decided = sum(len(entry.decisions) for entry in work.entries if isinstance(entry, Logged))
        self._metrics.scorer.latency.observe(np.full(decided, time.monotonic() - started))

    def round(self) -> None:
        """All that can wait for a second."""
        self._health.beat()
        self._read_the_clock()
        self._take_up_rules()
        self._take_up_what_people_left()
        self._follow()
        if self._background.collect():
            self._has_news = True
            self._shown = None  # a save has the standing of the moment when it began
        if self._has_news:
            self._show()
        if self._background.is_idle:
            self._start_a_job()

    def _read_the_clock(self) -> None:
        """The state's clock is the wall's, but it never goes back, nor stands still."""
        self._state.clock.now = max(self._state.clock.now + 1, wall_time())

    def _commit(self, work: Work) -> None:
        """It is tried until it works. Meanwhile nothing more is scored, and callers get the fallback."""
        last_number = self._state.source.journal_end + len(self._unfollowed)
        while work.entries:
            try:
                self._journal.commit(work.entries, last_number, work.answers)
                break
            except StoreError as error:
                self._health.note_trouble("storing", f"Payments get the fallback. {error}")
                self._health.beat()
                self._health.pause(_SECONDS_BETWEEN_TRIES)
        self._health.note_trouble("storing", None)
        self._unfollowed += work.entries
        self._sources += work.sources

    def _take_up_rules(self) -> None:
        rules = self._rules
        if changes := self._inbox.rule_changes(self._state.rules.hash_check, after=rules.published.version):
            with self._http.fallback_rules.lock:
                rules.apply(changes)
                self._state.engine.rulebook = self._http.fallback_rules.rulebook = rules.rulebook

    def _take_up_what_people_left(self) -> None:
        state = self._state
        verdicts = self._inbox.verdicts(after=self._last_verdict)
        if len(verdicts.id_hash):
            self._follow()  # so that the cases have their payments
            self._last_verdict = verdicts.last_number
            if labels := state.missing(verdicts):
                self._commit(Work(entries=[labels]))
        expected = self._inbox.expected_incidents()
        self._has_news |= not set(expected) <= set(state.expected_incidents)
        state.take_as_expected(expected)
        pin = self._inbox.pin
        pinned = state.engine.pinned
        if (pin and pin.version) != (pinned and pinned.version) and not self._background.is_saving:
            state.engine.pinned = state.past.ensemble_of(pin) if pin else None
            self._has_news = True

    def _follow(self) -> None:
        """Let the watcher and the labeller catch up, and time pass."""
        entries, self._unfollowed = self._unfollowed, []
        sources, self._sources = self._sources, []
        engine = self._state.engine
        if entries:
            self._state.follow(entries, _words_in(sources, engine.words.of))
            self._count(entries)
            self._has_news = True
        if self._time_to_age():
            engine.advance(self._state.clock.now)
            self._has_news = True

    def _count(self, entries: list[Entry]) -> None:
        logged = [entry.decisions for entry in entries if isinstance(entry, Logged)]
        self._replay_cost += _COST_OF_AN_ENTRY * len(logged) + _COST_OF_LABELS * (len(entries) > len(logged))
        if logged:
            decisions = Decisions.concat(logged)
            self._replay_cost += len(decisions)
            new = decisions[~decisions.is_correction]
            self._metrics.scorer.count(new, self._state.engine.ensemble)
            self._metrics.scorer.count_corrections(decisions[decisions.is_correction])
            self._metrics.watcher.watched.inc(len(new))

    def _show(self) -> None:
        """Tell Prometheus, and those who read the state, how it stands."""
        standing = Standing(self._state.books(), self._incidents_as_they_are())
        self._metrics.show_scoring(standing.books)
        with suppress(StoreError):  # it is shown again in the next round
            if standing != self._shown:
                self._journal.show(standing)
            self._shown = standing
            self._has_news = False

    def _incidents_as_they_are(self) -> list[Incident]:
        """Figures are dear, so those of incidents that are over are worked out only now and then."""
        watcher = self._state.engine.watcher
        earlier = {} if self._time_for_all_incidents() else self._incidents
        self._incidents = {
            one.id: earlier[one.id] if _is_settled(one, earlier.get(one.id)) else watcher.as_it_is(one)
            for one in watcher.book
        }
        return list(self._incidents.values())

    def _start_a_job(self) -> None:
        background = self._background
        is_old = self._replay_cost and time.monotonic() > self._saved_at + self._snapshot_seconds
        if background.needs_a_save or is_old or self._replay_cost > _LONGEST_REPLAY:
            self._state.engine.advance(self._state.clock.now)
            background.save(self._state.to_save(self._incidents_as_they_are()))
            self._replay_cost = 0
            self._saved_at = time.monotonic()
            return
        was_asked = self._inbox.wants_a_member
        if (examples := self._state.engine.take_examples()) or was_asked:
            background.train(examples, was_asked=was_asked)


def _saved_end(state: State) -> int:
    return state.run.head.journal_end if state.run else 0


def _is_settled(incident: Incident, earlier: Incident | None) -> bool:
    if not earlier or earlier.is_open or earlier.reaction or incident.reaction:
        return False
    return earlier.is_expected == incident.is_expected


def _words_in(
    sources: list[pa.Array], words_of: Callable[[pa.Array, int], Mapping[str, str | None]]
) -> Callable[[int], Mapping[str, str | None]]:
    """For the rows of these batches of raw fields, counted as one."""
    starts = np.cumsum([0, *map(len, sources)])

    def words(row: int) -> Mapping[str, str | None]:
        batch = int(starts.searchsorted(row, "right")) - 1
        return words_of(sources[batch], row - starts.item(batch))

    return words
