"""Counts the labels that have come before their decisions, or that name a transaction which never comes."""

from collections import Counter

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.labelling.cases import minute_of

_MOST_WAITING = 2**16 - 1


class EarlyLabels:
    """They are counted by the minute in which they stop waiting, so expiring them reads no case."""

    def __init__(self) -> None:
        self._by_last_minute = Counter[int]()

    def __len__(self) -> int:
        return self._by_last_minute.total()

    def keep(self, cases: Array, case_of_label: Array, until: Array) -> None:
        """Count some more early labels in their cases, and keep those open until these times."""
        self.remove(cases)
        waiting = cases["waiting"] + np.bincount(case_of_label, minlength=len(cases))
        cases["waiting"] = waiting.clip(max=_MOST_WAITING)
        np.maximum.at(cases["closes"], case_of_label, minute_of(until))
        for minute, labels in _waiting(cases):
            self._by_last_minute[minute] += labels

    def remove(self, cases: Array) -> None:
        for minute, labels in _waiting(cases):
            self._by_last_minute[minute] -= labels

    def expire(self, before_minute: int) -> int:
        """Returns how many waited in vain."""
        expired = [minute for minute in self._by_last_minute if minute < before_minute]
        return sum(self._by_last_minute.pop(minute) for minute in expired)

    def as_array(self) -> Array:
        counts = [(minute, labels) for minute, labels in self._by_last_minute.items() if labels > 0]
        return np.array(counts, np.int64).reshape(-1, 2)

    def load(self, counts: Array) -> None:
        for minute, labels in counts.tolist():
            self._by_last_minute[minute] += labels


def _waiting(cases: Array) -> list[tuple[int, int]]:
    return list(cases[["closes", "waiting"]][cases["waiting"] > 0].tolist())
