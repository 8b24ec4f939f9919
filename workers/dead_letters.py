"""Lists dead letters, and sends them back to where they came from."""

from collections.abc import Iterator

import msgspec
from kafka import OffsetAndMetadata, TopicPartition

from workers.errors import Failure
from workers.kafka.cluster import TIMEOUT_MS, Cluster, deliver
from workers.kafka.reader import Reader, Record
from workers.messages import DeadLetter


def read_dead_letters(cluster: Cluster, reason: str | None) -> Iterator[tuple[Record, DeadLetter]]:
    """Each once, though the trainer and at-least-once delivery can write one twice."""
    seen = set()
    for records in Reader(cluster, cluster.topics.dead_letters).read_all():
        for record in records:
            try:
                letter = msgspec.json.decode(record.value or b"", type=DeadLetter)
            except msgspec.MsgspecError:
                raise Failure(f"Offset {record.offset} of {record.topic} is not a dead letter.") from None
            if (
                reason in (None, letter.reason)
                and (origin := (letter.topic, letter.partition, letter.offset)) not in seen
            ):
                seen.add(origin)
                yield record, letter


def resend(cluster: Cluster, reason: str) -> tuple[int, int]:
    """How many were sent, and how many could not be. A group per reason remembers how far this got."""
    topics = cluster.topics
    bookmark = cluster.consumer(group_id=f"{cluster.settings.prefix}.resend.{reason}")
    places = [
        TopicPartition(topics.dead_letters, at) for at in range(cluster.partitions(topics.dead_letters))
    ]
    bookmark.assign(places)
    done = [bookmark.committed(place, timeout_ms=TIMEOUT_MS) or 0 for place in places]
    sent = skipped = 0
    batch: list[DeadLetter] = []

    def flush() -> None:
        sends = (
            cluster.producer.send(
                letter.topic,
                letter.value,
                letter.key,
                [(name, value or b"") for name, value in letter.headers],
                letter.partition,
            )
            for letter in batch
        )
        deliver(cluster.producer, sends)
        bookmark.commit(
            {place: OffsetAndMetadata(done[place.partition], "", -1) for place in places}, TIMEOUT_MS
        )
        batch.clear()

    for record, letter in read_dead_letters(cluster, reason):
        if record.offset < done[record.partition]:
            continue
        done[record.partition] = record.offset + 1
        if (
            letter.truncated
            or not letter.value
            or letter.topic not in (topics.transactions, topics.labels, topics.labelled)
        ):
            skipped += 1
            continue
        batch.append(letter)
        if (sent := sent + 1) % 500 == 0:
            flush()
    flush()
    return sent, skipped
