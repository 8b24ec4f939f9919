"""Lists dead letters, and sends them back to where they came from."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from ..errors import Failure
from ..kafka.cluster import Cluster
from ..kafka.group import GroupOffsets, Position
from ..kafka.reader import Reader
from ..kafka.records import Record
from ..messages.dead_letters import DeadLetter

_LETTERS_AT_ONCE = 500


class Resent(NamedTuple):
    sent: int
    skipped: int  # those that were cut or empty, or came from a topic of streamcs's own


def read_dead_letters(cluster: Cluster, reason: str | None) -> Iterator[tuple[Record, DeadLetter]]:
    """Each once, though the trainer and at-least-once delivery can write one twice."""
    seen = set()
    for records in Reader(cluster, cluster.topics.dead_letters).read_all():
        for record in records:
            try:
                letter = msgspec.json.decode(record.value or b"", type=DeadLetter)
            except msgspec.MsgspecError:
                raise Failure(f"{record.location} is not a dead letter.") from None
            original = (letter.topic, letter.partition, letter.offset)
            if reason in (None, letter.reason) and original not in seen:
                seen.add(original)
                yield record, letter


def resend(cluster: Cluster, reason: str) -> Resent:
    """A consumer group for each reason remembers how far this got, so that no letter is sent twice."""
    topics = cluster.topics
    input_topics = (topics.transactions, topics.labels, topics.labelled, topics.lists)
    group = GroupOffsets(cluster, f"{cluster.settings.prefix}.resend.{reason}", topics.dead_letters)
    next_offsets = [offset or 0 for offset in group.get()]
    sent = skipped = 0
    letters = read_dead_letters(cluster, reason)
    while batch := list(islice(letters, _LETTERS_AT_ONCE)):
        messages = []
        for record, letter in batch:
            if record.offset < next_offsets[record.partition]:
                continue
            next_offsets[record.partition] = record.offset + 1
            if letter.topic in input_topics and letter.value and not letter.truncated:
                headers = [(name, value or b"") for name, value in letter.headers]
                messages.append((letter.topic, letter.value, letter.key, headers, letter.partition))
            else:
                skipped += 1
        sent += len(cluster.send(messages))
        group.set(Position(offset) for offset in next_offsets)
    return Resent(sent, skipped)
