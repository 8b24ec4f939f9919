"""The change log of a deployment, which is its rules topic."""

from streamcs.rules.changes import RuleChange

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from .change_log import ChangeLog
from .parts import Assembler, messages_of


class Editor(ChangeLog):
    """Reads the whole rules topic, and writes changes to it."""

    def __init__(self, cluster: Cluster) -> None:
        self.features = FeatureSets(cluster)
        self.cluster = cluster
        super().__init__(self.features.schema, cluster.settings)
        self._assembler = Assembler(self.features.layout.hash_check)
        self._reader = Reader(cluster, cluster.topics.rules)
        self._offset = 0
        self.refresh()

    def refresh(self) -> None:
        """Read what others have published since."""
        self._read_until(self._reader.ends()[0])

    def _store(self, change: RuleChange) -> None:
        offsets = self.cluster.send(messages_of(change, self._reader.topic))
        self._read_until(offsets[-1] + 1)

    def _read_until(self, end: int) -> None:
        for records in self._reader.read(0, self._offset, end):
            for change in self._assembler.changes(records):
                self._take_in(change)
        self._offset = max(self._offset, end)
