"""The one task that changes a served state. An answer is on disk before it is given.

It takes the requests that wait, scores them together, commits once, and replies. About once a second, the
other stages follow what was committed, just as they would after a restart. It shares the event loop with the
routes, since two threads would spend their time handing Python's lock to and fro. Only its writes are made
on a thread, so that a disk which hangs still lets the fallback through.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

from streamcs.store.database import Database, StoreError
from streamcs.store.formats import Logged, Standing
from streamcs.store.inbox import Inbox
from streamcs.store.journal import Journal
from streamcs.store.state import State

from ..errors import Stopped
from ..gateway.http_side import HttpSide
from ..memory import give_back_freed_memory
from ..monitoring.health import Health
from ..rules.follower import RulesInUse
from ..settings import WorkerSettings
from ..timing import Every, wall_time
from .background import Background
from .desk import Desk, Work
from .metrics import LocalMetrics
from .standing import Standings
from .unfollowed import Unfollowed

_MOST_AT_ONCE = 128  # so that the notes of a long outage hold up no new request for long
_SECONDS_BETWEEN_ROUNDS = 1
_SECONDS_BETWEEN_TRIES = 0.5
_SECONDS_TO_BE_QUIET = 5
_SECONDS_BETWEEN_LESSONS = 5  # of the trainer
_CHUNKS_PER_LESSON = 4  # at most, so that what a long backlog teaches is saved and used on the way
TURNS_OF_THE_LOOP = 3  # it takes these to read a request, or to send a reply
_LONGEST_REPLAY = 100_000  # a restart replays the journal, so there is a save once that would cost this much


class Writer:
    """Serves one state, whose settings must have been saved."""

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
        self._disk = ThreadPoolExecutor(1, "disk")
        self._unfollowed = Unfollowed(state, metrics)
        self._desk = Desk(state, settings, self._journal, metrics.scorer)
        self._rules = RulesInUse(state.schema, settings, metrics.scorer)
        self._standings = Standings(state)
        self._shown: Standing | None = None
        self._has_news = True
        self._is_training_behind = False
        self._last_verdict = 0
        self._saved_at = self._served_at = time.monotonic()
        self._time_to_shrink = Every(20)
        self._snapshot_seconds = settings.snapshot_interval.total_seconds()
        self._time_for_a_round = Every(_SECONDS_BETWEEN_ROUNDS)
        self._time_to_age = Every(np.clip(settings.time_to_mature.total_seconds() / 10, 1, 30))
        self._time_to_teach = Every(_SECONDS_BETWEEN_LESSONS)

    @property
    def seconds_to_next_round(self) -> float:
        return self._time_for_a_round.seconds_left

    async def step(self) -> None:
        await self.serve()
        if self._time_for_a_round():
            await self.round()

    async def serve(self) -> None:
        """Answer the requests that wait, if there are any."""
        requests = self._http.pending.take_unsent(0, _MOST_AT_ONCE)
        if not requests:
            return
        started = self._served_at = time.monotonic()
        for request in requests:
            request.is_accepted = not request.told  # so the note of a fallback is worth waiting for
        self._read_the_clock()
        self._take_up_rules()
        work = self._desk.work_for(requests, self._unfollowed.entries)
        await self._commit(work)
        for action in work.afterwards:
            action()
        decided = sum(len(entry.decisions) for entry in work.entries if isinstance(entry, Logged))
        self._metrics.scorer.latency.observe(np.full(decided, time.monotonic() - started))

    async def round(self) -> None:
        """All that can wait for a second. Requests are answered between its steps."""
        self._health.beat()
        self._read_the_clock()
        self._take_up_rules()
        await self._take_up_verdicts()
        self._take_up_requests()
        for _ in self._unfollowed.steps():
            self._has_news = True
            await self._give_way()
        if self._time_to_age():
            self._state.engine.advance(self._unfollowed.followed_until)
            self._has_news = True
        if self._background.collect():
            self._has_news = True
            self._shown = None  # a save has the standing of the moment when it began
            await self._give_way()
        if self._has_news:
            await self._show()
        if self._background.is_idle:
            self._start_a_job()
        if time.monotonic() > self._served_at + _SECONDS_TO_BE_QUIET and self._time_to_shrink():
            give_back_freed_memory()

    async def _give_way(self) -> None:
        for _ in range(TURNS_OF_THE_LOOP):
            await asyncio.sleep(0)
        await self.serve()

    def _read_the_clock(self) -> None:
        """The state's clock is the wall's, but it never goes back, nor stands still."""
        self._state.clock.now = max(self._state.clock.now + 1, wall_time())

    async def _write(self, write: Callable[[], None]) -> None:
        await asyncio.get_running_loop().run_in_executor(self._disk, write)

    async def _commit(self, work: Work) -> None:
        """It is tried until it works. Meanwhile nothing more is scored, and callers get the fallback."""
        last_number = self._unfollowed.journal_end
        commit = partial(self._journal.commit, work.entries, last_number, work.answers, work.events)
        while work.entries or work.events:
            try:
                await self._write(commit)
            except StoreError as error:
                self._health.note_trouble("storing", f"Payments get the fallback. {error}")
                self._health.beat()
                await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
                if self._health.stopping.is_set():
                    raise Stopped from None
            else:
                self._health.note_trouble("storing", None)
                self._unfollowed.add(work)
                return

    def _take_up_rules(self) -> None:
        rules = self._rules
        if changes := self._inbox.rule_changes(self._state.rules.hash_check, after=rules.published.version):
            rules.apply(changes)
            self._state.engine.rulebook = self._http.fallback_rules.rulebook = rules.rulebook

    async def _take_up_verdicts(self) -> None:
        verdicts = self._inbox.verdicts(after=self._last_verdict)
        if len(verdicts.id_hash):
            self._unfollowed.follow()  # so that the cases have their payments
            self._has_news = True
            self._last_verdict = verdicts.last_number
            if labels := self._state.missing(verdicts):
                await self._commit(Work(entries=[labels]))

    def _take_up_requests(self) -> None:
        """That an incident is expected, and that an ensemble be pinned."""
        state = self._state
        expected = self._inbox.expected_incidents()
        self._has_news |= not set(expected) <= set(state.expected_incidents)
        state.take_as_expected(expected)
        pin = self._inbox.pin
        pinned = state.engine.pinned
        if (pin and pin.version) != (pinned and pinned.version) and not self._background.is_saving:
            state.engine.pinned = state.past.ensemble_of(pin) if pin else None
            self._has_news = True

    async def _show(self) -> None:
        """Tell Prometheus, and those who read the state, how it stands."""
        standing = self._standings.now()
        self._metrics.show_scoring(standing.books)
        await self._give_way()
        with suppress(StoreError):  # it is shown again in the next round
            if standing != self._shown:
                await self._write(partial(self._journal.show, standing))
            self._shown = standing
            self._has_news = False

    def _start_a_job(self) -> None:
        background = self._background
        replay_cost = self._unfollowed.replay_cost
        is_old = replay_cost and time.monotonic() > self._saved_at + self._snapshot_seconds
        if background.needs_a_save or is_old or replay_cost > _LONGEST_REPLAY:
            self._unfollowed.follow()
            background.save(self._state.to_save(self._standings.now().incidents))
            self._unfollowed.replay_cost = 0
            self._saved_at = time.monotonic()
            return
        was_asked = self._inbox.wants_a_member
        if was_asked:
            self._unfollowed.follow()
        elif not self._time_to_teach() and not self._is_training_behind:
            return
        most = None if was_asked else _CHUNKS_PER_LESSON * self._state.settings.rows_per_chunk
        examples = self._state.engine.take_examples(most)
        self._is_training_behind = sum(map(len, examples)) == most
        if examples or was_asked:
            background.train(examples, was_asked=was_asked)
