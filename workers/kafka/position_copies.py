"""A copy of each committed position, in the checkpoints topic. Kafka deletes an idle group's offsets."""

from collections.abc import Callable, Iterator, Mapping

import msgspec

from .cluster import Cluster, Message
from .group import Position
from .reader import Reader
from .topic_names import POSITIONS


class PositionCopies:
    """The copies of one role's positions in one topic. Their keys are ROLE/TOPIC/PARTITION."""

    def __init__(self, cluster: Cluster, role: str, topic: str) -> None:
        self._settings = cluster.settings
        self._checkpoints = cluster.topics.checkpoints
        self._key_prefix = f"{role}/{topic}/".encode()

    def messages(self, positions: Mapping[int, Position] | Mapping[str, Position]) -> Iterator[Message]:
        """The messages that store these positions, which are given by partition, or by what is in one."""
        for partition, position in positions.items():
            key = self._key_prefix + str(partition).encode()
            yield Message(self._checkpoints, msgspec.json.encode(position), key, partition=POSITIONS)

    def read(self, beat: Callable[[], None] = lambda: None) -> dict[int, Position]:
        """The latest committed position of each partition that has one."""
        return {int(name): position for name, position in self.read_by_name(beat).items()}

    def read_by_name(self, beat: Callable[[], None] = lambda: None) -> dict[str, Position]:
        latest: dict[bytes, bytes | None] = {}
        with Cluster(self._settings) as cluster:
            # Read past the last stable offset: another worker's open transaction may hide a later commit.
            uncommitted = Reader(cluster, self._checkpoints, isolation_level="read_uncommitted")
            end = uncommitted.ends()[POSITIONS]
            reader = Reader(cluster, self._checkpoints, beat)
            for records in reader.read(POSITIONS, reader.starts()[POSITIONS], end):
                latest.update(zip(records.key.to_pylist(), records.value.to_pylist(), strict=True))
        return self.among(latest)

    def among(self, latest: Mapping[bytes, bytes | None]) -> dict[str, Position]:
        """Its own, from the latest value of each key in the checkpoints topic."""
        return {
            key.removeprefix(self._key_prefix).decode(): msgspec.json.decode(value, type=Position)
            for key, value in latest.items()
            if key.startswith(self._key_prefix) and value
        }
