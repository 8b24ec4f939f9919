"""Every partition reads every label. The one that has its decision claims it, and the others then drop it.

A claim that is missed costs only space: the label then waits out its window.
"""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import Format
from streamcs.limits import MESSAGE_BYTES

from ...kafka.cluster import Cluster
from ...kafka.outbox import Outbox
from ...kafka.reader import QUIET, Reader
from ...kafka.topic_names import CLAIMS

CLAIM = Format("claim", 1, int)  # the head is the partition that claims


class Claims:
    """Sends and receives claims, as the hashes of transactions' ids, through the checkpoints topic."""

    def __init__(self, cluster: Cluster) -> None:
        self._reader = Reader(cluster, cluster.topics.checkpoints, **QUIET)
        self._reader.follow({CLAIMS: self._reader.ends()[CLAIMS]})

    def send(self, outbox: Outbox, partition: int, ids: Array) -> None:
        per_message = MESSAGE_BYTES // ids.itemsize
        for start in range(0, len(ids), per_message):
            claim = CLAIM.pack(partition, {"ids": ids[start : start + per_message]})
            outbox.send(self._reader.topic, claim, b"claims/%d" % partition, partition=CLAIMS)

    def poll(self) -> Array:
        """The ids that any partition has claimed since the last poll."""
        claimed = [np.empty(0, np.uint64)]
        for fetch in self._reader.poll().values():
            for record in fetch.records:
                _, arrays = CLAIM.unpack(record.value)
                claimed.append(arrays["ids"])
        return np.concatenate(claimed)
