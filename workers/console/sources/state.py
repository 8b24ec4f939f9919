"""A local state as a source, whether daily files or a server keep it up."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from streamcs.columns.units import DAY
from streamcs.records.incidents import Incident
from streamcs.records.standing_label import VERDICT_WORDS, Verdict
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.store import loading
from streamcs.store.formats import Books
from streamcs.store.inbox import Inbox
from streamcs.store.journal import Journal
from streamcs.store.state_file import StateFile

from ...errors import Failure
from ...messages.alerts import AlertWriter
from ...processors.events import ProcessorEvent
from ...rules.change_log import ChangeLog
from ...rules.state_editor import StateEditor
from ...settings import WorkerSettings
from ..news import AlertNews, LoggedBatch, News
from ..storage import outbox, verdicts
from ..storage.database import Database
from ..storage.payments import Payment
from .state_log import StateLog


class StateSource:
    """A `DecisionSource` that reads a state's database, and leaves verdicts and rules in its inbox."""

    partitions = 1

    def __init__(self, path: Path, settings: WorkerSettings) -> None:
        self.name = path.name
        self._file = StateFile(path)
        self._hash_key = settings.hash_key
        self._own_settings = settings
        self._turn = threading.RLock()
        self._editor: StateEditor | None = None
        self._may_lack_verdicts = True
        self._alert_writer: AlertWriter | None = None
        self._last_event = 0
        self._books = Books()
        self._books_as_of = ("", 0)  # the run, and the last verdict
        self._connect()

    @property
    def changes_take_effect(self) -> str:
        return "within seconds" if self._log.run.head.is_served else "at the next streamcs score"

    @property
    def schema(self) -> Schema:
        return self._log.schema

    @property
    def settings(self) -> Settings:
        return self._log.settings

    def news(self, position: str) -> News:
        with self._reading() as log:
            return log.news(position)

    def alerts(self, position: str) -> AlertNews:
        """They are written anew from the log, as a scorer on Kafka would have written them."""
        with self._reading() as log:
            if self._alert_writer is None:
                self._alert_writer = AlertWriter(
                    log.schema, replace(self._own_settings, **vars(log.settings))
                )
            return log.alerts(position, self._alert_writer)

    def processor_events(self) -> list[ProcessorEvent]:
        with self._using():
            found = Journal(self._database).events_after(self._last_event)
        self._last_event = found[-1][0] if found else self._last_event
        return [ProcessorEvent.unpack(data) for _, data in found]

    def deliver(self, database: Database) -> bool:
        """The state keeps the latest verdict on each id, so giving one again changes nothing.

        A state that may have been put back from a copy is given them all.
        """
        with self._using(), database.reading() as connection:
            waiting = outbox.oldest(connection)
            ids = [verdict.id_hash for verdict in waiting]
            if self._may_lack_verdicts:
                ids = verdicts.ids_ever_judged(connection)
            standing = verdicts.latest_verdicts(connection, ids)
            if ids:
                Inbox(self._database).give_verdicts(
                    (id, VERDICT_WORDS[standing[id].verdict], standing[id].amount)
                    if id in standing
                    else (id, Verdict.NONE, None)
                    for id in ids
                )
            self._may_lack_verdicts = False
        if waiting:
            with database.writing() as connection:
                outbox.remove(connection, waiting)
        return bool(waiting)

    def books(self) -> Books:
        """Verdicts count in them at once, though daily files take those up only at the next run."""
        with self._reading() as log:
            as_of = (log.run.token, Inbox(self._database).last_verdict)
            if log.run.head.is_served or not as_of[1]:
                self._books = log.run.standing().books
            elif as_of != self._books_as_of:
                self._books = loading.load(self._database, {"hash_key": self._hash_key}).books()
            self._books_as_of = as_of
            return msgspec.structs.replace(self._books, days=log.run.head.days | self._books.days)

    def incidents(self) -> list[Incident]:
        with self._reading() as log:
            return log.run.standing().incidents

    def take_as_expected(self, incident_id: int) -> None:
        with self._using():
            Inbox(self._database).say_is_expected(incident_id)
            self._file.take_up_if_idle({"hash_key": self._hash_key})

    def decision(self, payment: Payment) -> LoggedBatch | None:
        with self._reading() as log:
            for period, decisions in log.run.logged_from(payment.log_offset):
                if found := payment.among(decisions):
                    return LoggedBatch(found, period.version, log.ensemble_of(period), np.ones(1, bool))
                if decisions.scored_at[0] // DAY > payment.day:
                    break
        return None

    def latest_decisions(self, about: int, log_offsets: Sequence[tuple[int, int]]) -> Iterator[LoggedBatch]:
        """A backtest's decisions are as good to price a draft on as later ones."""
        with self._reading() as log:
            head = log.run.head
            logged = list(log.run.logged_from(max(head.first_logged, head.decided - about)))
        return (LoggedBatch(one, "", None, is_live=np.ones(len(one), bool)) for _, one in logged)

    @contextmanager
    def change_log(self) -> Iterator[ChangeLog]:
        with self._using():
            with self._reading() as log:
                if not self._editor or self._editor.settings != log.settings:
                    self._editor = StateEditor(self._database, self._hash_key)
                self._editor.head = log.run.head
                self._editor.refresh()
            yield self._editor

    def close(self) -> None:
        self._database.close()

    def _connect(self) -> None:
        self._database = self._file.open(to_write=True)
        self._file_id = self._file.path.stat().st_ino
        self._log = StateLog(loading.current_run(self._database), self._hash_key)
        self._editor = None
        self._may_lack_verdicts = True
        self._alert_writer = None
        self._last_event = 0

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._turn:
            try:
                if self._file.path.stat().st_ino != self._file_id:
                    self._database.close()
                    self._connect()
                yield
            except OSError as error:
                raise Failure(str(error)) from None

    @contextmanager
    def _reading(self) -> Iterator[StateLog]:
        with self._using(), self._database.reading():
            run = loading.current_run(self._database)
            if run.token != self._log.run.token:
                if not run.carries_on_from(self._log.run.token):
                    self._may_lack_verdicts = True
                    self._editor = None
                self._log = StateLog(run, self._hash_key)
                self._alert_writer = None
            yield self._log
