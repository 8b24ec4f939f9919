"""What the engine holds back until its time has come: labels on their way, and decisions that are ageing."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.engine.decision_log import DecisionLog, fetched, log_offsets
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
        count = int(self.labels.at.searchsorted(time))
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
        """The decisions of one moment stay together, since they have one offset."""
        run: list[Decisions] = []
        for decisions in map(fetched, self.behind[wait.stage].take(scored_by)):
            if run and decisions.scored_at[0] > run[-1].scored_at[-1]:
                yield _due(run)
                run = []
            run.append(decisions)
        if run:
            yield _due(run)

    def lengths(self) -> Array:
        """The form in which they are stored, since each queue is the end of the log."""
        return np.array([len(queue) for queue in self.behind.values()])

    def load(self, lengths: Array, log: DecisionLog) -> None:
        """The stored queues may be those of another maturity, which had one wait more or less."""
        stored = {Stage.PRESUMED_LEGITIMATE: lengths.item(0), Stage.MATURED: lengths.item(-1)}
        self.behind = {stage: log.tail(stored[stage]) for stage in self.behind}


def _due(run: list[Decisions]) -> Due:
    return Due(Decisions.concat(run), end=int(log_offsets(run[-1])[-1]) + 1)
