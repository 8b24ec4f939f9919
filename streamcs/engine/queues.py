"""What the engine holds back until its time has come: labels on their way, and decisions that are ageing."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from streamcs.records.decisions import Decisions
from streamcs.records.labels import Labels


class LabelQueue:
    """Labels in the order of their arrival."""

    def __init__(self) -> None:
        self.labels = Labels.none()

    def add(self, labels: Labels) -> None:
        if not len(labels):
            return
        merged = Labels.concat([self.labels, labels])
        is_in_order = (np.diff(merged.at[-len(labels) - 1 :]) >= 0).all()
        self.labels = merged if is_in_order else merged[np.argsort(merged.at, kind="stable")]

    def take_before(self, time: int) -> Labels:
        count = int(np.searchsorted(self.labels.at, time))
        due = self.labels[:count]
        self.labels = self.labels[count:]
        return due


class DecisionQueue:
    """Decisions in the order in which they were made."""

    def __init__(self) -> None:
        self.batches = deque[Decisions]()

    def __len__(self) -> int:
        return sum(len(batch) for batch in self.batches)

    def take_before(self, time: int) -> Iterator[Decisions]:
        """Those that were scored before this time."""
        while self.batches and self.batches[0].scored_at[0] < time:
            batch = self.batches.popleft()
            count = int(np.searchsorted(batch.scored_at, time))
            if count < len(batch):
                self.batches.appendleft(batch[count:])
            yield batch[:count]
