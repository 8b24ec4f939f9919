"""A copy of each committed position, in the checkpoints topic. Kafka deletes an idle group's offsets."""

from collections.abc import Callable, Iterator, Mapping

import msgspec

from .cluster import Cluster
from .group import Position
from .reader import Reader
from .topic_names import POSITIONS


class LastingPositions:
    """A deployment from before that topic runs without it."""

    def __init__(self, cluster: Cluster, role: str, topic: str) -> None:
        self._cluster, self._topic, self._start = cluster, cluster.topics.checkpoints, f"{role}/{topic}/"
        self._is_kept = cluster.has(self._topic)

    def messages(self, positions: Mapping[int, Position]) -> Iterator[tuple[str, bytes, bytes, None, int]]:
        for partition, position in positions.items() if self._is_kept else ():
            yield (
                self._topic,
                msgspec.json.encode(position),
                f"{self._start}{partition}".encode(),
                None,
                POSITIONS,
            )

    def read(self, beat: Callable[[], None]) -> dict[int, Position]:
        if not self._is_kept:
            return {}
        start, latest = self._start.encode(), dict[bytes, bytes]()
        # Past the last stable offset: another's open transaction may be hiding a later commit.
        with Cluster(self._cluster.settings) as cluster:
            end = Reader(cluster, self._topic, isolation_level="read_uncommitted").ends()[POSITIONS]
            reader = Reader(cluster, self._topic, beat)
            for records in reader.read(POSITIONS, reader.starts()[POSITIONS], end):
                latest |= zip(records.key.to_pylist(), records.value.to_pylist(), strict=True)
        return {
            int(key.removeprefix(start)): msgspec.json.decode(value, type=Position)
            for key, value in latest.items()
            if key.startswith(start) and value
        }
