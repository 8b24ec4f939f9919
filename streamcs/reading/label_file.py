"""A separate file of labels, such as chargebacks, joined to the transactions by id."""

from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from streamcs.columns.batches import Labels, Transactions, Verdict
from streamcs.columns.compiled import Array
from streamcs.errors import InputError
from streamcs.progress import Progress
from streamcs.reading.files.bad_rows import BadRows
from streamcs.reading.files.sheet import BadRow
from streamcs.reading.files.source import Data, Source
from streamcs.reading.history import History
from streamcs.reading.inference.column_roles import find_column
from streamcs.reading.inference.sample import take_sample
from streamcs.reading.inference.value_formats import find_time_format
from streamcs.reading.parser import Parser
from streamcs.schema import Schema, plain
from streamcs.settings import Settings


class LabelFile:
    """Every row is a fraud, unless the file has the label column too. An id's latest row stands."""

    def __init__(self, labels: Labels) -> None:
        labels = labels[np.lexsort((labels.at, labels.id_hash))]
        self._labels = labels[np.diff(labels.id_hash, append=np.uint64(0)) != 0]
        self._used = np.zeros(len(self._labels), bool)

    @classmethod
    def beside(cls, history: History, data: Data, given: Settings, progress: Progress) -> Self:
        if not history.settings.id:
            raise InputError("Labels are joined by id, and the transactions have none. Name it with --id.")
        if "first" in (history.settings.time_format or "") and given.label_time:
            given = replace(given, time_format=history.settings.time_format)
        return cls(read_labels(data, history.schema, given, history.scratch, progress))

    @property
    def unmatched(self) -> int:
        return int((~self._used).sum())

    def verdicts(self, ids: Array) -> Array:
        labels, found = self._find(ids)
        return np.where(found, labels.verdict, np.int8(Verdict.SILENT))

    def applied_to(self, transactions: Transactions) -> Transactions:
        labels, found = self._find(transactions.id_hash)
        return transactions.having(
            verdict=np.where(found, labels.verdict, transactions.verdict),
            label_time=np.where(found, labels.at, transactions.label_time),
        )

    def _find(self, ids: Array) -> tuple[Labels, Array]:
        places = np.searchsorted(self._labels.id_hash, ids).clip(max=len(self._labels) - 1)
        labels = self._labels[places]
        self._used[places[found := labels.id_hash == ids]] = True
        return labels, found


def read_labels(data: Data, schema: Schema, given: Settings, scratch: Path, progress: Progress) -> Labels:
    source = Source(data, scratch, given.encoding)
    sample = take_sample(source.sheets(), what="labels")
    names = {schema.id: find_column(schema.id, sample.fields, "the label file's id")}
    if given.label or any(plain(name) == plain(schema.label) for name in sample.fields):
        names[schema.label] = find_column(schema.label, sample.fields, "the label file's label")
    if given.label_time:
        column = names[given.label_time] = find_column(given.label_time, sample.fields, "label_time")
        given = replace(
            given, time_format=given.time_format or find_time_format(sample.fields[column], column)
        )
    parser, bad_rows, batches = Parser(schema, given), BadRows(), []
    for sheet in source.sheets():
        fields = {role: sheet.fields[name] for role, name in names.items() if name in sheet.fields}
        labels, faults = parser.labels(fields, None, len(sheet))
        bad_rows.add(
            sheet.bad_rows + [BadRow(sheet.file, int(sheet.lines[row]), detail) for row, _, detail in faults]
        )
        batches.append(labels)
    labels = Labels.concat(batches)
    bad_rows.check(len(labels), given.max_bad_share, progress)
    return labels.having(
        verdict=np.where(labels.verdict == Verdict.SILENT, np.int8(Verdict.FRAUD), labels.verdict)
    )
