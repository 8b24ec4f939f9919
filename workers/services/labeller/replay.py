"""Gives a labeller its input again after a snapshot, in the same way as it was given the first time.

A replay's examples and evidence are dropped, since they were sent then.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from streamcs.labelling.labeller import Labeller
from streamcs.policy.prices import Prices
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence

from ...kafka.reader import Reader
from ...kafka.records import Records
from ...messages.intake import TopicIntake
from ..loop.decision_log import DecisionReader, LogMessage
from .partition import LabellerCheckpoint, LabellerPartition


class _Treatment(NamedTuple):
    """Neighbouring messages that agree in these are recorded in one call."""

    prices: Prices
    is_history: bool
    is_example: bool


def record_decisions(partition: LabellerPartition, log: DecisionReader, records: Records) -> list[Evidence]:
    """Open the cases of the decisions in these messages of the log."""
    checkpoint = partition.checkpoint

    def treatment_of(logged: LogMessage) -> _Treatment:
        is_example = checkpoint.examples_from is not None and logged.offset >= checkpoint.examples_from
        return _Treatment(logged.stamp.prices, logged.stamp.is_history, is_example)

    evidence = []
    for treatment, alike in groupby(map(log.unpack, records), treatment_of):
        offsets, _, batches = zip(*alike, strict=True)
        decisions = Decisions.concat(batches)
        log_offset = np.repeat(offsets, [len(batch) for batch in batches])
        partition.recorded_until = decisions.scored_at.item(-1)
        if treatment.is_example:
            partition.ageing.add(decisions, log_offset)
        evidence.append(
            partition.labeller.record(
                decisions,
                treatment.prices,
                log_offset,
                is_example=treatment.is_example,
                is_history=treatment.is_history,
            )
        )
    return evidence


def replay_labels(
    labeller: Labeller, checkpoint: LabellerCheckpoint, topic: Reader, intake: TopicIntake
) -> None:
    """This comes before `replay_decisions`."""
    labeller.cases.reached = checkpoint.cursors.reached
    stretches = zip(checkpoint.replay_from.labels, checkpoint.cursors.labels, strict=True)
    for partition, (start, end) in enumerate(stretches):
        for records in topic.read(partition, start, end):
            labels, _ = intake.labels(records)
            labeller.label(labels)
            labeller.take_findings()


def replay_decisions(partition: LabellerPartition, log: DecisionReader, number: int) -> None:
    labeller = partition.labeller
    start = partition.checkpoint.replay_from
    end = partition.checkpoint.cursors
    for records in log.reader.read(number, start.recorded, end.recorded):
        record_decisions(partition, log, records)
        labeller.take_examples()
        labeller.take_findings()
    if labeller.inherited:  # all other cases know their age from their offsets in the log
        for wait in labeller.waits:
            for due in log.read(number, start.reached[wait.stage], end.reached[wait.stage]):
                labeller.move_on(wait.stage, due, start.recorded)
                labeller.take_examples()
