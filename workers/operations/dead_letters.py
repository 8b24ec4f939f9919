"""Lists dead letters, and sends them back to where they came from."""

from collections.abc import Iterator
from itertools import islice

import msgspec

from ..errors import Failure
from ..kafka.cluster import Cluster
from ..kafka.group import Bookmarks, Position
from ..kafka.reader import Reader
from ..kafka.records import Record
from ..messages.dead_letters import DeadLetter


def read_dead_letters(cluster: Cluster, reason: str | None) -> Iterator[tuple[Record, DeadLetter]]:
    """Each once, though the trainer and at-least-once delivery can write one twice."""
    seen = set()
    for records in Reader(cluster, cluster.topics.dead_letters).read_all():
        for record in records:
            try:
                letter = msgspec.json.decode(record.value or b"", type=DeadLetter)
            except msgspec.MsgspecError:
                raise Failure(f"{record.place} is not a dead letter.") from None
            origin = letter.topic, letter.partition, letter.offset
            if reason in (None, letter.reason) and origin not in seen:
                seen.add(origin)
                yield record, letter


def resend(cluster: Cluster, reason: str) -> tuple[int, int]:
    """How many were sent, and how many could not be. A group per reason remembers how far this got."""
    topics = cluster.topics
    bookmarks = Bookmarks(cluster, f"{cluster.settings.prefix}.resend.{reason}", topics.dead_letters)
    done, sent, skipped = [offset or 0 for offset in bookmarks.get()], 0, 0
    letters = read_dead_letters(cluster, reason)
    while some := list(islice(letters, 500)):
        messages = []
        for record, letter in some:
            if record.offset < done[record.partition]:
                continue
            done[record.partition] = record.offset + 1
            is_input = letter.topic in (topics.transactions, topics.labels, topics.labelled, topics.lists)
            if is_input and letter.value and not letter.truncated:
                headers = [(name, value or b"") for name, value in letter.headers]
                messages.append((letter.topic, letter.value, letter.key, headers, letter.partition))
            else:
                skipped += 1
        sent += len(cluster.send(messages))
        bookmarks.set(map(Position, done))
    return sent, skipped
