"""A deployment's books, from the totals that its labellers commit for each partition."""

from collections import Counter, defaultdict

import msgspec

from streamcs.columns.units import SECOND
from streamcs.ledger.side_ledger import SideLedger
from streamcs.store.formats import Books
from streamcs.store.upgrades import totals_by_action

from ...kafka.cluster import Cluster
from ...kafka.position_copies import PositionCopies
from ...kafka.reader import Reader
from ...kafka.topic_names import POSITIONS
from ...models.store import Store
from ...services.labeller.partition import SIDE_LEDGER, LabellerCheckpoint
from ...services.labeller.stored_days import StoredDays, days_in


class BooksReader:
    """Adds up the ledgers of a deployment's partitions.

    It follows the checkpoints topic, which is far too busy to read whole for each reading.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._store = Store(cluster)
        self._reader = Reader(cluster, cluster.topics.checkpoints)
        self._offset = 0
        self._latest: dict[bytes, bytes | None] = {}  # by key

    def books(self) -> Books:
        self._read_on()
        settings = self._cluster.settings
        totals = Counter[str]()
        checkpoints = [msgspec.json.decode(one, type=LabellerCheckpoint) for one in self._stored("labeller")]
        for checkpoint in checkpoints:
            totals.update(totals_by_action(checkpoint.ledger, settings))
        rules = defaultdict[str, Counter[str]](Counter)
        for side_totals in self._stored(SIDE_LEDGER):
            for rule, its_totals in SideLedger(msgspec.json.decode(side_totals)).rules.items():
                rules[rule].update(its_totals)
        books = Books(ledger=dict(totals), rules={rule: dict(its) for rule, its in rules.items()})
        books.days = self._days()
        books.first_day = max(
            (one.first_day for one in checkpoints if one.first_day is not None), default=None
        )

        self._store.refresh()
        catalog = self._store.catalog
        if manifest := catalog.in_use(catalog.challenge(settings.site).champion):
            books.ensemble = manifest.version
            books.fraud_ratios = manifest.unconfirmed_fraud_ratios
            books.members = len(manifest.members)
            books.trained_at = int(manifest.trained_at * SECOND)
        return books

    def _read_on(self) -> None:
        end = self._reader.ends()[POSITIONS]
        if end == self._offset:
            return
        start = max(self._offset, self._reader.starts()[POSITIONS])
        for records in self._reader.read(POSITIONS, start, end):
            self._latest.update(zip(records.key.to_pylist(), records.value.to_pylist(), strict=True))
        self._offset = end

    def _stored(self, role: str) -> list[str]:
        """What each partition last committed under this role."""
        copies = PositionCopies(self._cluster, role, self._cluster.topics.decisions)
        return [position.metadata for position in copies.among(self._latest).values()]

    def _days(self) -> dict[int, dict[str, int]]:
        totals = defaultdict[int, Counter[str]](Counter)
        for days in days_in(StoredDays(self._cluster).copies.among(self._latest)).values():
            for day, its_totals in days.items():
                totals[day].update(its_totals)
        return {day: dict(its_totals) for day, its_totals in totals.items()}
