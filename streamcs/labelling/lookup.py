"""A case keeps no features or entities, so a label that changes one looks its decision up in the log."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import matches
from streamcs.records.decisions import Decisions

# Given sorted offsets in the decision log, it yields the batches that are still there, in order.
ReadLog = Callable[[Array], Iterable[Decisions]]
_MOST_SLICES = 32  # each keeps its whole batch in memory


class Found(NamedTuple):
    rows: Array  # of the ids that were looked for
    decisions: Decisions  # the first decision on each of those


def look_up(ids: Array, log_offsets: Array, read_log: ReadLog) -> Found | None:
    """The decisions on these ids, as far as the log still has them."""
    log_offsets = np.unique(log_offsets[log_offsets >= 0])
    if not len(log_offsets):
        return None
    wanted = np.unique(ids)
    batches: list[Decisions] = []
    for batch in read_log(log_offsets):
        rows, _ = matches(batch.id_hash, wanted)
        if len(rows):
            # Most batches have one of these ids, and a slice costs far less than a choice of rows.
            batches.append(batch[rows[0] : rows[0] + 1] if len(rows) == 1 else batch[rows])
        if len(batches) > _MOST_SLICES:
            batches = [Decisions.concat(batches)]
    if not batches:
        return None
    logged = Decisions.concat(batches)
    logged_ids, first = np.unique(logged.id_hash, return_index=True)
    rows, positions = matches(ids, logged_ids)
    return Found(rows, logged[first[positions]])
