"""Reads the labelled topic, which holds the labeller's batches, or the user's own JSON records, or both."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.container import MAGIC
from streamcs.errors import FormatError
from streamcs.features.fields import Fields
from streamcs.reading.files.sheet import Reject
from streamcs.records.examples import Examples
from streamcs.records.labels import Label

from ..feature_sets import FeatureSets
from ..kafka.records import Records
from .dead_letters import DeadLetters
from .intake import TopicIntake
from .stored_batches import EXAMPLES

_NO_FEATURES = "with entities, a labelled transaction lacks its features: make this topic the labels_topic"
Cursor = tuple[int, int]  # an offset, and how many of that message's rows are used


class ReadExamples(NamedTuple):
    """Examples from the topic, each with the cursor that stands just after it."""

    examples: Examples
    cursors: Array

    def part(self, rows: slice) -> "ReadExamples":
        return ReadExamples(self.examples[rows], self.cursors[rows])

    def up_to(self, cursor: Cursor) -> int:
        """How many of them are before a cursor."""
        offset, rows_used = cursor
        own_offsets, own_rows_used = self.cursors.T
        is_before = (own_offsets < offset) | ((own_offsets == offset) & (own_rows_used <= rows_used))
        return int(np.count_nonzero(is_before))


class _Decoded(NamedTuple):
    batches: list[ReadExamples]
    rejects: list[Reject]


class LabelledReader:
    """Turns records of the labelled topic into examples."""

    def __init__(self, features: FeatureSets, intake: TopicIntake) -> None:
        self._features = features
        self._intake = intake

    def read(self, records: Records, start: Cursor) -> tuple[list[ReadExamples], DeadLetters]:
        """The examples in one partition's records that come after `start`."""
        is_batch = pc.starts_with(records.value, MAGIC).fill_null(False).to_numpy(zero_copy_only=False)
        changes_of_kind = np.flatnonzero(np.diff(is_batch.astype(int), prepend=-1, append=-1))
        batches = []
        rejects = []
        for first, end in pairwise(changes_of_kind.tolist()):
            decode = self._from_labeller if is_batch[first] else self._from_user
            decoded = decode(records[first:end])
            rejects += [reject._replace(row=first + reject.row) for reject in decoded.rejects]
            for batch in decoded.batches:
                used = batch.up_to(start)
                if used < len(batch.examples):
                    batches.append(batch.part(slice(used, None)))
        return batches, DeadLetters(records, rejects)

    def _from_labeller(self, records: Records) -> _Decoded:
        decoded = _Decoded([], [])
        for row, record in enumerate(records):
            try:
                _, examples = EXAMPLES.unpack(record.value, self._features.schema, self._features.find)
            except FormatError as error:
                decoded.rejects.append(Reject(row, "bad_batch", str(error)))
                continue
            cursors = np.column_stack([np.full(len(examples), record.offset), np.arange(len(examples)) + 1])
            cursors[-1:] = record.offset + 1, 0  # after a message's last row comes the next message
            decoded.batches.append(ReadExamples(examples, cursors))
        return decoded

    def _from_user(self, records: Records) -> _Decoded:
        if self._features.schema.entities:
            return _Decoded([], [Reject(row, "no_features", _NO_FEATURES) for row in range(len(records))])
        rows, dead_letters = self._intake.transactions(records, labelled=True)
        rows = rows[rows.label != Label.UNKNOWN]
        is_fraud = rows.label == Label.FRAUD
        examples = Examples.settled(Fields.of(rows), rows.categories, rows.amount, is_fraud, rows.time)
        cursors = np.column_stack([rows.offset + 1, np.zeros_like(rows.offset)])
        return _Decoded([ReadExamples(examples, cursors)], dead_letters.rejects)
