"""Every partition reads every label. The one that has its decision says so, and the others then drop it.

A claim that is missed costs only space: the label then waits out its window.
"""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import Format
from streamcs.limits import MESSAGE_BYTES

from ..kafka.cluster import Cluster
from ..kafka.outbox import Outbox
from ..kafka.reader import QUIET, Reader
from ..kafka.topic_names import CLAIMS

CLAIM = Format("claim", 1, int)  # the head is the partition that claims


class Claims:
    def __init__(self, cluster: Cluster) -> None:
        self._reader = Reader(cluster, cluster.topics.checkpoints, **QUIET)
        self._reader.follow({CLAIMS: self._reader.ends()[CLAIMS]})

    def send(self, outbox: Outbox, partition: int, ids: Array) -> None:
        for start in range(0, len(ids), most := MESSAGE_BYTES // ids.itemsize):
            claim = CLAIM.pack(partition, {"ids": ids[start : start + most]})
            outbox.send(self._reader.topic, claim, b"claims/%d" % partition, partition=CLAIMS)

    def poll(self) -> Array:
        records = (record for fetch in self._reader.poll().values() for record in fetch.records)
        return np.concatenate(
            [np.empty(0, np.uint64), *(CLAIM.unpack(one.value)[1]["ids"] for one in records)]
        )
