"""The console's work in the background: indexing, delivering verdicts, and reading all else that pages show.

Of the consoles that share a database, the one that holds a lease does it. Nothing rests on there being only
one at every moment: the index and the delivery each guard themselves.
"""

import time

from streamcs.columns.units import MINUTE

from ..processors.events import ProcessorEvent
from ..timing import Every, wall_time
from .jobs import Jobs
from .sources.source import DecisionSource
from .storage import disputes, incidents, index, readings, rule_changes
from .storage.database import Database
from .storage.index_progress import PROGRESS

_SECONDS_OF_HURRY = 10  # after any news. Meanwhile the jobs look for more five times as often.
_SECONDS_BETWEEN_MATCHES = 10


class Follower:
    """Keeps the console's database in step with its source."""

    def __init__(self, database: Database, source: DecisionSource) -> None:
        self._database = database
        self._source = source
        self._last_news_at = time.monotonic()
        self._last_reading: readings.Reading | None = None
        self._unstored: list[ProcessorEvent] = []
        self._time_to_match = Every(_SECONDS_BETWEEN_MATCHES)
        jobs = {
            "index": self.index,
            "delivery": self.deliver,
            "books": self.read_books,
            "incidents": self.read_incidents,
            "processors' events": self.read_processor_events,
        }
        self.jobs = Jobs(database, "follower", jobs, on_losing_the_lease=self._forget_the_reading)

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

    def read_processor_events(self) -> float:
        """An event may come before the index has its payment, so those without one are looked for again."""
        self._unstored += self._source.processor_events()
        has_news = bool(self._unstored)
        if has_news:
            with self._database.writing() as connection:
                disputes.take_in(connection, self._unstored)
                disputes.expire(connection, wall_time())
            self._unstored = []
        if has_news or self._time_to_match():
            with self._database.reading() as connection:
                matches = disputes.newly_matched(connection, self._source.schema)
            if matches:
                with self._database.writing() as connection:
                    disputes.note_matches(connection, matches)
        return 0 if has_news else 3

    def _forget_the_reading(self) -> None:
        self._last_reading = None

    def _rest(self, *, had_news: bool) -> float:
        if had_news:
            self._last_news_at = time.monotonic()
        return 0.2 if time.monotonic() < self._last_news_at + _SECONDS_OF_HURRY else 1
