"""What the engine holds back until its time has come: labels on their way, and decisions that are ageing."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.engine.decision_log import DecisionLog, log_offsets
from streamcs.labelling.ageing import Due, Wait
from streamcs.labelling.cases import Stage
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


class AgeingQueues:
    """The engine's `WaitingRoom`: for each stage, the decisions that have yet to reach it."""

    def __init__(self, waits: Sequence[Wait]) -> None:
        self.behind = {wait.stage: DecisionLog() for wait in waits}

    def add(self, decisions: Decisions) -> None:
        for queue in self.behind.values():
            queue.append(decisions)

    def take(self, wait: Wait, scored_by: int) -> Iterator[Due]:
        for decisions in self.behind[wait.stage].take(scored_by):
            yield Due(decisions, end=int(log_offsets(decisions)[-1]) + 1)

    def lengths(self) -> Array:
        """The form in which they are stored, since each queue is the end of the log."""
        return np.array([len(queue) for queue in self.behind.values()])

    def load(self, lengths: Array, logged: Decisions) -> None:
        """The stored queues may be those of another maturity, which had one wait more or less."""
        stored = {Stage.PRESUMED_LEGITIMATE: lengths.item(0), Stage.MATURED: lengths.item(-1)}
        self.behind = {stage: DecisionLog(logged[len(logged) - stored[stage] :]) for stage in self.behind}
