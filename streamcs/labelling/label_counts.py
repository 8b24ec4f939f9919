"""Counts labels by what became of them, and those that still wait for their decisions."""

from collections import Counter

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.labelling.cases import Stage, minute_of
from streamcs.records.labels import Label, Labels
from streamcs.records.standing_label import label_that_stands

LABEL_OUTCOMES = ("on_time", "early", "late", "duplicate", "reversed", "step_up_result")


_MOST_WAITING = 2**16 - 1


def count_outcomes(labels: Labels, cases: Array) -> dict[str, int]:
    """`cases` are as each label found them. An early label is counted when its decision comes."""
    is_decided = cases["stage"] != Stage.WAITING
    is_mature = cases["stage"] == Stage.MATURED
    stood_before = label_that_stands(cases["label"])
    is_same = stood_before == label_that_stands(labels.label)
    is_first = (stood_before == Label.NONE) & ~is_same
    return {
        "read": len(labels),
        "on_time": int((is_first & is_decided & ~is_mature).sum()),
        "late": int((is_first & is_mature).sum()),
        "duplicate": int((is_decided & is_same).sum()),
        "reversed": int((is_decided & ~is_first & ~is_same).sum()),
    }


class EarlyLabels:
    """Counts the labels that have no decision, by the minute in which they stop waiting for one."""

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
