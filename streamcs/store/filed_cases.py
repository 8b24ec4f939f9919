"""The cases that have left a labeller's memory for a state's database."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.table import ABSENT, Table
from streamcs.labelling.cases import CASE, Cases, is_blank
from streamcs.store.run import Run


class FiledCases:
    """Answers for the cases that are being saved, and for those of the last run."""

    def __init__(self, run: Run | None = None) -> None:
        self._run = run
        self._unsaved = Table(CASE)
        self._new_id: int | None = None

    def __call__(self, ids: Array) -> Array:
        """A payment that comes alone is asked about as a retry, and again as its case is opened."""
        if len(ids) == 1 and ids.item() == self._new_id:
            return np.zeros(1, CASE)
        cases = self._look_up(ids)
        if len(ids) == 1 and cases.tobytes() == bytes(CASE.itemsize):
            self._new_id = ids.item()
        return cases

    def _look_up(self, ids: Array) -> Array:
        slots = self._unsaved.find(ids)
        cases = np.zeros(len(ids), CASE)
        is_unsaved = slots != ABSENT
        cases[is_unsaved] = self._unsaved.rows.take(slots[is_unsaved])
        if self._run and not is_unsaved.all():
            cases[~is_unsaved] = self._run.cases(ids[~is_unsaved])
        return cases

    def take_from(self, cases: Cases) -> tuple[Array, Array]:
        """Empty the labeller's memory. Returns all the ids and cases that are yet to be saved."""
        self._hold(*cases.take_recent())
        cases.filed = self
        used = np.flatnonzero(self._unsaved.keys)
        return self._unsaved.keys[used], self._unsaved.rows.take(used)

    def give_back(self, cases: Cases) -> None:
        """Put every case in the labeller's memory, so that it needs no run."""
        if self._run:
            ids, saved = self._run.all_cases()
            is_latest = self._unsaved.find(ids) == ABSENT
            self._hold(ids[is_latest], saved[is_latest])
        ids = self._unsaved.keys[self._unsaved.keys != 0]
        found = cases.get(ids)
        is_open = ~is_blank(found)
        cases.put(ids[is_open], found[is_open])
        cases.filed = None
        self._run = None
        self._unsaved = Table(CASE)

    def _hold(self, ids: Array, cases: Array) -> None:
        self._new_id = None
        slots = self._unsaved.find_or_add(ids, lambda rows: np.ones(len(rows), bool))
        self._unsaved.rows.put(slots, cases)
