"""Sends the outbox's verdicts to the labels topic, each exactly once.

No transaction spans the database and Kafka, so a console can die with a verdict sent and still in the outbox.
Its successor first fences it, so that nothing of its own can land later, and then looks in the topic.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
import pyarrow.compute as pc

from streamcs.records.standing_label import VERDICT_FIELD

from ...kafka.cluster import TIMEOUT_SECONDS, Cluster, abandon
from ...kafka.reader import Reader
from ..storage import outbox
from ..storage.database import Database
from ..storage.outbox import Outgoing


class _Sent(msgspec.Struct):
    verdict_token: str


class Delivery:
    """Sends the outbox's verdicts to the labels topic."""

    def __init__(self, cluster: Cluster, id_field: str) -> None:
        settings = cluster.settings
        self._id_field = id_field
        self._labels = Reader(cluster, cluster.topics.labels)
        self._uncommitted = Reader(cluster, cluster.topics.labels, isolation_level="read_uncommitted")
        self._is_transactional = settings.delivery == "exactly-once"
        options = {}
        if self._is_transactional:
            options = {
                "transactional_id": f"{settings.prefix}.console.verdicts",  # every console has this one
                "transaction_timeout_ms": int(settings.session_timeout.total_seconds() * 1000),
            }
        self._producer = cluster.new_producer(**options)
        cluster.callback(abandon, self._producer)
        if self._is_transactional:
            self._producer.init_transactions()

    def deliver(self, database: Database) -> None:
        with database.reading() as connection:
            waiting = outbox.oldest(connection)
        arrived = self._tokens_in_topic(waiting)
        unsent = [verdict for verdict in waiting if verdict.token not in arrived]
        if unsent:
            ends = self._uncommitted.ends()
            with database.writing() as connection:
                outbox.note_first_try(connection, unsent, ends)
            self._send(unsent)
        with database.writing() as connection:
            outbox.remove(connection, waiting)

    def _tokens_in_topic(self, waiting: Sequence[Outgoing]) -> set[str]:
        """Those of all the verdicts that have arrived since the first try to send any of these."""
        tries = [verdict.sent_after for verdict in waiting if verdict.sent_after]
        if not tries:
            return set()
        first_try = dict(enumerate(tries[0]))
        tokens = set()
        # Read to the very end: another writer's open transaction may hide a later commit.
        stretches = zip(self._labels.starts(), self._uncommitted.ends(), strict=True)
        for partition, (start, end) in enumerate(stretches):
            for records in self._labels.read(partition, max(start, first_try.get(partition, 0)), end):
                for value in records.value.filter(pc.match_substring(records.value, "verdict_token")):
                    with suppress(msgspec.MsgspecError):  # anyone may write to this topic
                        tokens.add(msgspec.json.decode(value.as_py(), type=_Sent).verdict_token)
        return tokens

    def _send(self, verdicts: Sequence[Outgoing]) -> None:
        if self._is_transactional:
            self._producer.begin_transaction()
        sends = [
            self._producer.send(self._labels.topic, self._label(one), one.id.encode()) for one in verdicts
        ]
        self._producer.flush(TIMEOUT_SECONDS)
        for send in sends:
            send.get(TIMEOUT_SECONDS)  # a commit would not raise for a send that failed
        if self._is_transactional:
            self._producer.commit_transaction()

    def _label(self, verdict: Outgoing) -> bytes:
        label = {
            self._id_field: verdict.id,
            VERDICT_FIELD: verdict.verdict,
            "analyst": verdict.person,
            "verdict_token": verdict.token,
        }
        return msgspec.json.encode(label)
