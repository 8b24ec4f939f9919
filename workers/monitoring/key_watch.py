"""Notices a topic that is not keyed by the first entity, which would split an entity's history."""

import numpy as np

from streamcs.records.transactions import Transactions

from ..kafka.records import Records

_WATCHED = 4_096
_PER_BATCH = 64


class KeyWatch:
    """Remembers the key and partition of some entities. A second key or partition for one is the fault."""

    def __init__(self) -> None:
        self._homes: dict[int, tuple[int, bytes | None]] = {}

    def miskeyed(self, transactions: Transactions, records: Records) -> int:
        """`records` are those that the transactions came from."""
        keys, count = transactions.entities[:, 0], 0
        # The smallest hashes are the same entities from batch to batch, so they are seen again.
        for row in np.argpartition(keys - np.uint64(1), min(_PER_BATCH, len(keys) - 1))[:_PER_BATCH].tolist():
            if entity := keys.item(row):
                key = records.key[row].as_py()
                home = records.partition.item(row), key
                count += self._homes.setdefault(entity, home) != home or key is None
        if len(self._homes) > _WATCHED:
            self._homes = dict(sorted(self._homes.items())[: _WATCHED // 2])
        return count
