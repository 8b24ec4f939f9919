"""Notices a topic that is not keyed by the first entity, which would split an entity's history."""

import numpy as np

from streamcs.records.transactions import Transactions

from ..kafka.records import Records

_MOST_WATCHED = 4_096
_SAMPLED_PER_BATCH = 64


class KeyWatch:
    """Remembers the partition and key of some entities. A second partition or key for one is the fault."""

    def __init__(self) -> None:
        self._first_seen: dict[int, tuple[int, bytes | None]] = {}

    def miskeyed(self, transactions: Transactions, records: Records) -> int:
        """How many of a sample are keyed wrongly. `records` are those that the transactions came from."""
        entities = transactions.entities[:, 0]
        # The smallest hashes are the same entities from batch to batch, so they are seen again.
        # Zero stands for no entity, and subtracting one makes it the largest.
        last_sampled = min(_SAMPLED_PER_BATCH, len(entities) - 1)
        sampled = np.argpartition(entities - np.uint64(1), last_sampled)[:_SAMPLED_PER_BATCH]
        count = 0
        for row in sampled.tolist():
            entity = entities.item(row)
            if not entity:
                continue
            key = records.key[row].as_py()
            seen = (records.partition.item(row), key)
            if self._first_seen.setdefault(entity, seen) != seen or key is None:
                count += 1
        if len(self._first_seen) > _MOST_WATCHED:
            self._first_seen = dict(sorted(self._first_seen.items())[: _MOST_WATCHED // 2])
        return count
