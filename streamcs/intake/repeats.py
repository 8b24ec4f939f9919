"""Rows that are given twice, as where two exports overlap."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import combine
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions


def row_keys(rows: Transactions | Decisions, numbers: Array | None) -> Array:
    """The same for the same time, amount and id. Where there are no ids, give the fields' `numbers`."""
    rest = (
        [rows.id_hash]
        if numbers is None
        else [*np.nan_to_num(numbers, nan=-1).view(np.uint32).T, *rows.categories.T]
    )
    parts = (rows.time.view(np.uint64), rows.amount.view(np.uint64), *rest)
    return combine([np.where(part, part, 1).astype(np.uint64) for part in parts])


class Once:
    """A row with no id may have a true twin, so it is a repeat only of one in another file."""

    def __init__(self, has_id: bool, file_ends: list[int]) -> None:
        self._has_id, self._file_ends, self.repeats = has_id, file_ends, 0

    def __call__(self, batches: Iterable[Transactions]) -> Iterator[Transactions]:
        """They are in time order, so only the last moment's rows need wait for the next batch."""
        held: list[Transactions] = []
        for batch in batches:
            held.append(batch)
            if batch.time[-1] > held[0].time[0]:
                rows = Transactions.concat(held)
                last = np.searchsorted(rows.time, rows.time[-1])
                held = [rows[last:]]
                yield self._first_copies(rows[:last])
        if held:
            yield self._first_copies(Transactions.concat(held))

    def _first_copies(self, rows: Transactions) -> Transactions:
        """Each gets the last label that any copy has, since a later export knows more."""
        keys = row_keys(rows, None if self._has_id else rows.numbers)
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        source = np.arange(len(rows)) if self._has_id else np.searchsorted(self._file_ends, rows.offset)
        if not (is_repeat := source != source[first[which]]).any():
            return rows
        told = np.flatnonzero(is_repeat & np.isin(rows.label, (Label.FRAUD, Label.LEGITIMATE)))
        verdict, label_time = rows.label.copy(), rows.label_time.copy()
        verdict[first[which[told]]], label_time[first[which[told]]] = verdict[told], label_time[told]
        self.repeats += int(is_repeat.sum())
        return rows.having(label=verdict, label_time=label_time)[~is_repeat]
