"""Reads the labelled topic, which holds the labeller's batches, or the user's own JSON records, or both."""

from collections.abc import Iterator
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
from .intake import Intake
from .stored_batches import EXAMPLES

_NO_FEATURES = "with entities, a labelled transaction lacks its features: make this topic the labels_topic"
Cursor = tuple[int, int]  # an offset, and how many of that message's rows are used


class Placed(NamedTuple):
    """Examples, each with the cursor that stands just after it."""

    examples: Examples
    cursors: Array

    def part(self, rows: slice) -> "Placed":
        return Placed(self.examples[rows], self.cursors[rows])

    def up_to(self, cursor: Cursor) -> int:
        """How many of them are before a cursor."""
        offset, used = self.cursors.T
        return int(np.count_nonzero((offset < cursor[0]) | ((offset == cursor[0]) & (used <= cursor[1]))))


class LabelledReader:
    def __init__(self, features: FeatureSets, intake: Intake) -> None:
        self._features, self._intake = features, intake

    def read(self, records: Records, start: Cursor) -> tuple[list[Placed], DeadLetters]:
        is_batch = pc.starts_with(records.value, MAGIC).fill_null(False).to_numpy(zero_copy_only=False)
        placed, rejects = list[Placed](), list[Reject]()
        for first, end in pairwise(np.flatnonzero(np.diff(is_batch * 1, prepend=-1, append=-1)).tolist()):
            for one in (self._batches if is_batch[first] else self._records)(records[first:end]):
                if isinstance(one, Reject):
                    rejects.append(one._replace(row=first + one.row))
                elif (used := one.up_to(start)) < len(one.examples):
                    placed.append(one.part(slice(used, None)))
        return placed, DeadLetters(records, rejects)

    def _batches(self, records: Records) -> Iterator[Placed | Reject]:
        for row, record in enumerate(records):
            try:
                examples = EXAMPLES.unpack(record.value, self._features.schema, self._features.find)[1]
            except FormatError as error:
                yield Reject(row, "bad_batch", str(error))
                continue
            cursors = np.column_stack([np.full(len(examples), record.offset), np.arange(len(examples)) + 1])
            cursors[-1:] = record.offset + 1, 0
            yield Placed(examples, cursors)

    def _records(self, records: Records) -> Iterator[Placed | Reject]:
        if self._features.schema.entities:
            yield from (Reject(row, "no_features", _NO_FEATURES) for row in range(len(records)))
            return
        rows, dead_letters = self._intake.transactions(records, labelled=True)
        rows = rows[rows.label != Label.UNKNOWN]
        examples = Examples.settled(
            Fields.of(rows), rows.categories, rows.amount, rows.label == Label.FRAUD, rows.time
        )
        yield Placed(examples, np.column_stack([rows.offset + 1, 0 * rows.offset]))
        yield from dead_letters.rejects
