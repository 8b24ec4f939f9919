"""A deployment's books, from the totals that its labellers commit for each partition."""

from collections import Counter, defaultdict

import msgspec

from streamcs.columns.units import SECOND
from streamcs.ledger.side_ledger import SideLedger
from streamcs.store.formats import Books
from streamcs.store.upgrades import totals_by_action

from ...kafka.cluster import Cluster
from ...kafka.group import Position
from ...kafka.position_copies import PositionCopies
from ...kafka.reader import Reader
from ...kafka.topic_names import POSITIONS
from ...models.store import Store
from ...services.labeller.partition import SIDE_LEDGER, LabellerCheckpoint


class BooksReader:
    """Adds up the ledgers of a deployment's partitions.

    It follows the checkpoints topic, which is far too busy to read whole for each reading.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._store = Store(cluster)
        self._reader = Reader(cluster, cluster.topics.checkpoints)
        self._partitions = cluster.partitions(cluster.topics.decisions)
        self._offset = 0
        self._latest: dict[bytes | None, bytes | None] = {}  # by key

    def books(self) -> Books:
        self._read_on()
        settings = self._cluster.settings
        totals = Counter[str]()
        for checkpoint in self._stored("labeller"):
            stored = msgspec.json.decode(checkpoint, type=LabellerCheckpoint).ledger
            totals.update(totals_by_action(stored, settings))
        rules = defaultdict[str, Counter[str]](Counter)
        for side_totals in self._stored(SIDE_LEDGER):
            for rule, its_totals in SideLedger(msgspec.json.decode(side_totals)).rules.items():
                rules[rule].update(its_totals)
        books = Books(ledger=dict(totals), rules={rule: dict(its) for rule, its in rules.items()})

        self._store.refresh()
        catalog = self._store.catalog
        if manifest := catalog.in_use(catalog.challenge(settings.site).champion):
            books.ensemble = manifest.version
            books.fraud_ratios = manifest.unconfirmed_fraud_ratios
            books.members = len(manifest.members)
            books.trained_at = int(manifest.trained_at * SECOND)
        return books

    def _read_on(self) -> None:
        start = max(self._offset, self._reader.starts()[POSITIONS])
        end = self._reader.ends()[POSITIONS]
        for records in self._reader.read(POSITIONS, start, end):
            self._latest.update(zip(records.key.to_pylist(), records.value.to_pylist(), strict=True))
        self._offset = end

    def _stored(self, role: str) -> list[str]:
        """What each partition last committed under this role."""
        copies = PositionCopies(self._cluster, role, self._cluster.topics.decisions)
        keys = [
            message.key for message in copies.messages(dict.fromkeys(range(self._partitions), Position(0)))
        ]
        values = filter(None, map(self._latest.get, keys))
        return [msgspec.json.decode(value, type=Position).metadata for value in values]
