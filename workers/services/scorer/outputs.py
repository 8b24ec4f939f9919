"""What a scorer sends for other programs to read: alerts, scores, and the answers for the gateway."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.engine.engine import Scored
from streamcs.ensemble.ensemble import Ensemble
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Mark, Transactions
from streamcs.schema import Schema

from ...kafka.bulk import Bulk
from ...kafka.cluster import Cluster
from ...kafka.outbox import Outbox
from ...kafka.records import Records
from ...messages import answers
from ...messages.alerts import AlertWriter, encode, scores


@dataclass(frozen=True)
class PolledTransactions:
    """Transactions, and row for row the records that they came from. Each partition's rows are together."""

    transactions: Transactions
    records: Records

    def rows(self, chosen: Array | slice) -> "PolledTransactions":
        return PolledTransactions(self.transactions[chosen], self.records[chosen])

    @property
    def is_asked(self) -> Array:
        """Which came through the gateway."""
        return np.asarray((self.transactions.marks & Mark.ASKED) != 0)

    @cached_property
    def told(self) -> Array:
        """What each record says that its caller was told."""
        return answers.told_in(self.records)

    @cached_property
    def partitions(self) -> list[tuple[int, slice]]:
        """Each partition's number, and its rows."""
        numbers = self.records.partition
        boundaries = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1)).tolist()
        return [(numbers.item(start), slice(start, end)) for start, end in pairwise(boundaries)]


class ScorerOutputs:
    """Writes a batch's alerts, scores and answers. For that, the transactions must keep the `raw_fields`."""

    def __init__(self, cluster: Cluster, schema: Schema) -> None:
        self._topics = cluster.topics
        self._writer = AlertWriter(schema, cluster.settings)
        self.raw_fields = self._writer.raw_fields
        self._usual_partitions = [
            (topic, number)
            for topic in (self._topics.alerts, self._topics.scores)
            if topic
            for number in range(cluster.partitions(topic))
        ]

    def likely_partitions(self, records: Records) -> list[tuple[str, int]]:
        """The topics and partitions that these records will probably lead to."""
        may_want_answers = records.headers.total_values_length > 0
        return self._usual_partitions + ([(self._topics.answers, 0)] if may_want_answers else [])

    def answer(
        self, outbox: Outbox, batch: PolledTransactions, decisions: Decisions, ensemble: Ensemble
    ) -> None:
        """Send the gateway the decisions that it asked for."""
        asked = np.flatnonzero(decisions.marks & Mark.ASKED)
        if len(asked):
            keys = pa.array(answers.answer_keys(decisions.id_hash[asked], batch.records[asked]), pa.binary())
            replies = answers.replies(self._writer, Scored(batch.transactions, decisions, ensemble), asked)
            in_bulk = Bulk.of_values(keys, replies)
            outbox.send_bulk(self._topics.answers, in_bulk, partitions=np.zeros(len(asked), np.int64))

    def publish(
        self, outbox: Outbox, batch: PolledTransactions, decisions: Decisions, ensemble: Ensemble
    ) -> None:
        """Send the alerts and the scores. A decision that is withheld leaves its score to its correction."""
        is_new_alert = decisions.is_new_alert
        if is_new_alert.any():
            alerts = list(map(encode, self._writer.alerts(batch.transactions, decisions, ensemble)))
            outbox.send_bulk(self._topics.alerts, Bulk.of_values(decisions.id.filter(is_new_alert), alerts))

        if self._topics.scores:
            standing = decisions.subset(np.flatnonzero(~decisions.is_withheld | decisions.is_correction))
            every_score = list(map(encode, scores(standing, ensemble.version)))
            if every_score:
                outbox.send_bulk(self._topics.scores, Bulk.of_values(standing.id, every_score))

    def send_notices(self, outbox: Outbox, retries: PolledTransactions, first_asked_at: Array) -> None:
        """Say when each of these ids was decided, so that a gateway can find its first answer."""
        keys = answers.answer_keys(retries.transactions.id_hash, retries.records)
        for key, moment in zip(keys, first_asked_at.tolist(), strict=True):
            headers = answers.decided_at_headers(moment)
            outbox.send(self._topics.answers, answers.DECIDED_BEFORE, key, headers, partition=0)
