"""The books by day, in the checkpoints topic. Each day of each partition has a key of its own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import msgspec

from streamcs.ledger.day_books import Days

from ...kafka.cluster import Cluster, Message
from ...kafka.group import Position
from ...kafka.position_copies import PositionCopies

DaysByPartition = dict[int, dict[int, dict[str, int]]]


class StoredDays:
    """Only the days that have changed are written, in the transaction that commits the ledger's totals."""

    def __init__(self, cluster: Cluster) -> None:
        self.copies = PositionCopies(cluster, "day-books", cluster.topics.decisions)

    def messages(self, partition: int, days: Days) -> Iterator[Message]:
        texts = {f"{partition}/{day}": msgspec.json.encode(totals).decode() for day, totals in days.items()}
        return self.copies.messages({name: Position(0, text) for name, text in texts.items()})


def days_in(stored: Mapping[str, Position]) -> DaysByPartition:
    days: DaysByPartition = defaultdict(dict)
    for name, position in stored.items():
        partition, day = map(int, name.split("/"))
        days[partition][day] = msgspec.json.decode(position.metadata)
    return days
