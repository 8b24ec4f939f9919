"""A deployment on Kafka, as a source. The console joins no group, so no worker ever waits for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby

from streamcs.intake.hash_key import with_stored_key
from streamcs.records.incidents import Incident
from streamcs.schema import Schema
from streamcs.store.formats import Books

from ...errors import Unreachable
from ...feature_sets import FeatureSets
from ...kafka.cluster import Cluster
from ...messages.findings import send_expected
from ...messages.incidents import IncidentReader
from ...processors.events import ProcessorEvent
from ...rules.change_log import ChangeLog
from ...rules.editor import Editor
from ...settings import WorkerSettings
from ..news import AlertNews, LoggedBatch, News
from ..storage import outbox
from ..storage.database import Database, Fact
from ..storage.payments import Payment
from .link import Link
from .topic_books import BooksReader
from .topic_delivery import Delivery
from .topic_events import AlertReader, ProcessorEventReader
from .topic_log import LogFollower, LogLookup

_HASH_CHECK = Fact("hash check", str)


class TopicSource:
    """A `DecisionSource` that reads a deployment's topics, and writes verdicts and rules to them."""

    changes_take_effect = "within seconds"

    def __init__(self, settings: WorkerSettings, database: Database) -> None:
        # What retention deletes before the console has read it would have expired from the index too.
        settings = replace(_with_hash_key(settings, database), on_gap="continue")
        self.name = settings.prefix
        self.settings = settings
        self.schema = Schema.of(settings)
        self._follower = Link(settings, LogFollower)
        self._delivery = Link(settings, partial(Delivery, id_field=self.schema.id))
        self._books = Link(settings, BooksReader)
        self._lookup = Link(settings, LogLookup)
        self._pricing = Link(settings, LogLookup)
        self._editor = Link(settings, Editor)
        self._incidents = Link(settings, IncidentReader)
        self._alerts = Link(settings, AlertReader)
        self._events = Link(settings, ProcessorEventReader)

    def news(self, position: str) -> News:
        with self._follower.use() as follower:
            return follower.news(position)

    def alerts(self, position: str) -> AlertNews:
        with self._alerts.use() as reader:
            return reader.alerts(position)

    def processor_events(self) -> list[ProcessorEvent]:
        with self._events.use() as reader:
            return reader.events()

    def deliver(self, database: Database) -> bool:
        with database.reading() as connection:
            if not outbox.count(connection):
                return False
        with self._delivery.use() as delivery:
            delivery.deliver(database)
        return True

    def books(self) -> Books:
        with self._books.use() as reader:
            return reader.books()

    def incidents(self) -> list[Incident]:
        with self._incidents.use() as reader:
            return reader.read_all()

    def take_as_expected(self, incident_id: int) -> None:
        with self._editor.use() as editor:
            send_expected(editor.cluster, incident_id)

    def decision(self, payment: Payment) -> LoggedBatch | None:
        with self._lookup.use() as log:
            for batch in log.at(payment.log_partition, [payment.log_offset]):
                if found := payment.among(batch.decisions):
                    return batch._replace(decisions=found, ensemble=log.ensemble(batch.version))
        return None

    def latest_decisions(self, about: int, log_offsets: Sequence[tuple[int, int]]) -> Iterator[LoggedBatch]:
        with self._pricing.use() as log:
            for partition, its_own in groupby(log_offsets, key=lambda where: where[0]):
                yield from log.at(partition, [offset for _, offset in its_own])

    @property
    def partitions(self) -> int:
        with self._pricing.use() as log:
            return log.partitions

    @contextmanager
    def change_log(self) -> Iterator[ChangeLog]:
        with self._editor.use() as editor:
            editor.refresh()
            yield editor

    def close(self) -> None:
        reading = (self._follower, self._books, self._incidents, self._lookup, self._pricing)
        for link in (*reading, self._alerts, self._events, self._delivery, self._editor):
            link.close()


def _with_hash_key(settings: WorkerSettings, database: Database) -> WorkerSettings:
    """The deployment says which key it has. The database remembers, so that a console starts in an outage."""
    with database.reading() as connection:
        remembered = _HASH_CHECK.get(connection)
    link = Link(settings, _settings_of_deployment)
    try:
        with link.use() as found:
            settings = found
    except Unreachable:
        if not remembered:
            raise
        return with_stored_key(settings, remembered)
    link.close()
    with database.writing() as connection:
        _HASH_CHECK.put(connection, Schema.of(settings).hasher.check)
    return settings


def _settings_of_deployment(cluster: Cluster) -> WorkerSettings:
    FeatureSets(cluster)  # which puts the key into the cluster's settings
    return cluster.settings
