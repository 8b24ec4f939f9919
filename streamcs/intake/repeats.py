"""Rows that are given twice, as where two exports overlap."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import combine
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions


def row_keys(rows: Transactions | Decisions, numbers: Array | None) -> Array:
    """A key that is the same for rows with the same time, amount and id.

    Where there are no ids, give the rows' own numeric fields. Those and the categories then stand for the id.
    """
    parts = [rows.time.view(np.uint64), rows.amount.view(np.uint64)]
    if numbers is None:
        parts.append(rows.id_hash)
    else:
        parts += list(np.nan_to_num(numbers, nan=-1).view(np.uint32).T)
        parts += list(rows.categories.T)
    # To `combine`, a zero would mean that the whole key is blank.
    return combine([np.where(part == 0, 1, part).astype(np.uint64) for part in parts])


class RepeatFilter:
    """Leaves out and counts the later copies of a row.

    A row with no id may have a true twin, so it is a copy only of a row in another file.
    """

    def __init__(self, *, has_id: bool, file_ends: list[int]) -> None:
        self._has_id = has_id
        self._file_ends = file_ends
        self.count = 0

    def without_repeats(self, batches: Iterable[Transactions]) -> Iterator[Transactions]:
        """The batches are in time order, so only the rows of the last moment need wait for the next one."""
        waiting: list[Transactions] = []
        for batch in batches:
            waiting.append(batch)
            if batch.time[-1] > waiting[0].time[0]:
                rows = Transactions.concat(waiting)
                last_moment = np.searchsorted(rows.time, rows.time[-1])
                waiting = [rows[last_moment:]]
                yield self._first_copies(rows[:last_moment])
        if waiting:
            yield self._first_copies(Transactions.concat(waiting))

    def _first_copies(self, rows: Transactions) -> Transactions:
        """Each gets the last label that any copy has, since a later export knows more."""
        keys = row_keys(rows, None if self._has_id else rows.numbers)
        _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
        first_copy = first_rows[groups]
        if self._has_id:
            is_repeat = first_copy != np.arange(len(rows))
        else:
            files = np.searchsorted(self._file_ends, rows.offset)
            is_repeat = files[first_copy] != files
        if not is_repeat.any():
            return rows
        self.count += int(is_repeat.sum())

        labelled_repeats = np.flatnonzero(is_repeat & np.isin(rows.label, (Label.FRAUD, Label.LEGITIMATE)))
        label = rows.label.copy()
        label[first_copy[labelled_repeats]] = label[labelled_repeats]
        label_time = rows.label_time.copy()
        label_time[first_copy[labelled_repeats]] = label_time[labelled_repeats]
        return rows.having(label=label, label_time=label_time)[~is_repeat]
