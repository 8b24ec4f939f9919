"""The console's work in the background: indexing, delivering verdicts, and reading the books and incidents.

Of the consoles that share a database, the one that holds a lease does it. Nothing rests on there being only
one at every moment: the index and the delivery each guard themselves.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from streamcs.columns.units import MINUTE
from streamcs.errors import FormatError, InputError

from ..errors import Failure
from .sources.source import DecisionSource
from .storage import incidents, index, readings, rule_changes
from .storage.database import TROUBLE, Database
from .storage.index_progress import PROGRESS
from .storage.leases import Lease

_log = logging.getLogger(__name__)
_LEASE_SECONDS = 6
_SECONDS_AFTER_A_FAILURE = 1
_SECONDS_OF_HURRY = 10  # after any news. Meanwhile the jobs look for more five times as often.
Job = Callable[[], float]  # it does a little, and returns the seconds to rest


class Follower:
    """Keeps the console's database in step with its source.

    Each job has a thread, so that one that waits for Kafka holds up no other.
    """

    def __init__(self, database: Database, source: DecisionSource) -> None:
        self._database = database
        self._source = source
        self._lease = Lease(database, "follower", _LEASE_SECONDS)
        self._has_lease = threading.Event()
        self._stopping = threading.Event()
        self._last_news_at = time.monotonic()
        self._last_reading: readings.Reading | None = None
        self._noted: dict[str, str | None] = {}  # each job's trouble, as the database has it

    def start(self) -> None:
        threading.Thread(target=self._keep_lease, daemon=True, name="lease").start()
        jobs = {
            "index": self.index,
            "delivery": self.deliver,
            "books": self.read_books,
            "incidents": self.read_incidents,
        }
        for name, job in jobs.items():
            threading.Thread(target=self._repeat, args=(name, job), daemon=True, name=name).start()

    def stop(self) -> None:
        """A job may be cut short anywhere, so this does not wait for them."""
        self._stopping.set()
        with suppress(SQLAlchemyError):
            self._lease.give_up()

    def index(self) -> float:
        schema = self._source.schema
        progress = index.progress_for(self._database, schema)
        news = self._source.news(progress.position)
        if self._source.schema.titles == schema.titles:  # a new state may have other entities
            index.take_in(self._database, schema, progress, news)
        if progress.is_behind and not news.is_behind:
            self._database.shrink()
        rest = self._rest(had_news=bool(news.batches or len(news.labels)))
        return 0 if news.is_behind else rest

    def deliver(self) -> float:
        had_some = self._source.deliver(self._database)
        rest = self._rest(had_news=had_some)
        return 0 if had_some else rest

    def read_books(self) -> float:
        books = self._source.books()
        with self._source.change_log() as log:
            with self._database.reading() as connection:
                progress = PROGRESS.get(connection)
                has_every_change = rule_changes.is_up_to_date(connection, log)
            if not has_every_change:
                with self._database.writing() as connection:
                    rule_changes.take_in(connection, log)
        last = self._last_reading
        is_news = not last or books != last.books or progress.now // MINUTE != last.at // MINUTE
        if is_news and progress.position:  # before that, the source's clock is not known
            reading = readings.Reading(progress.now, books)
            with self._database.writing() as connection:
                readings.store(connection, reading, last.books.days if last else None)
            self._last_reading = reading
        return 2

    def read_incidents(self) -> float:
        found = self._source.incidents()
        with self._database.reading() as connection:
            is_news = incidents.INCIDENTS.get(connection) != found
            due = [
                (one, payment)
                for one in found
                if one.is_open
                for payment in incidents.unqueued(connection, one)
            ]
        if is_news:
            with self._database.writing() as connection:
                incidents.store(connection, found)
        for incident, payment in due:
            if batch := self._source.decision(payment):
                with self._database.writing() as connection:
                    incidents.enqueue(connection, self._source.schema, incident, payment, batch)
        return max(1, 2 * self._rest(had_news=False))

    def _rest(self, *, had_news: bool) -> float:
        if had_news:
            self._last_news_at = time.monotonic()
        return 0.2 if time.monotonic() < self._last_news_at + _SECONDS_OF_HURRY else 1

    def _keep_lease(self) -> None:
        while not self._stopping.is_set():
            has_lease = False
            try:
                has_lease = self._lease.take()
            except SQLAlchemyError as error:
                _log.error("The database does not answer (%s).", type(error).__name__)
            if has_lease:
                self._has_lease.set()
            else:
                self._has_lease.clear()
                self._noted.clear()
                self._last_reading = None
            self._stopping.wait(_LEASE_SECONDS / (3 if has_lease else 6))

    def _repeat(self, name: str, job: Job) -> None:
        while not self._stopping.is_set():
            if not self._has_lease.wait(1):
                continue
            seconds: float = _SECONDS_AFTER_A_FAILURE
            trouble = None
            try:
                seconds = job()
            except (Failure, FormatError, InputError) as error:
                trouble = str(error)
            except SQLAlchemyError as error:  # which `_keep_lease` logs, if it lasts
                trouble = f"The console's {name} cannot use the database ({type(error).__name__})."
            except Exception:
                _log.exception("The console's %s failed, and is tried again.", name)
                trouble = f"The console's {name} fails. Its log says why."
            with suppress(SQLAlchemyError):
                if self._noted.get(name, "") != trouble:
                    self._note(name, trouble)
                    self._noted[name] = trouble
            self._stopping.wait(seconds)

    def _note(self, job: str, trouble: str | None) -> None:
        with self._database.reading() as connection:
            if TROUBLE.get(connection).get(job) == trouble:
                return
        _log.warning("The console's %s: %s", job, trouble or "it works again.")
        with self._database.writing() as connection:
            others = {name: text for name, text in TROUBLE.get(connection).items() if name != job}
            TROUBLE.put(connection, others | {job: trouble} if trouble else others)
