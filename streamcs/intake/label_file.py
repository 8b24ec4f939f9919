"""A separate file of labels, such as chargebacks, joined to the transactions by id."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, micros
from streamcs.errors import InputError, listed
from streamcs.intake.history import History
from streamcs.intake.parser import Parser
from streamcs.progress import Progress
from streamcs.reading.files.bad_rows import BadRows
from streamcs.reading.files.sheet import BadRow
from streamcs.reading.files.source import Data, Source
from streamcs.reading.inference.column_roles import find_column
from streamcs.reading.inference.sample import Sample, take_sample
from streamcs.reading.inference.value_formats import check_labels, find_time_format
from streamcs.reading.values.text import as_key
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label, Labels
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema, plain
from streamcs.settings import Settings

_REASONS = re.compile(r"reason|category|type|status|outcome")
_ROUNDED = re.compile(r"\d{15}0+|\d[.,]\d+E\+\d+", re.IGNORECASE)
_FEW = 5  # so few may all be for payments that are too old


class LabelFile:
    """Every row is a fraud, unless the file has the label column too. An id's latest row stands."""

    def __init__(self, labels: Labels) -> None:
        labels = labels[np.lexsort((labels.at, labels.id_hash))]
        self.labels = labels[np.diff(labels.id_hash, append=np.uint64(0)) != 0]
        self.is_used = np.zeros(len(self.labels), bool)

    @classmethod
    def beside(
        cls,
        history: History,
        data: Data,
        given: Settings,
        progress: Progress,
        earlier: Iterable[Decisions] = (),
    ) -> Self:
        """The history must be loaded. Labels may also be for the `earlier` decisions."""
        if not history.settings.id:
            raise InputError("Labels are joined by id, and the transactions have none. Name it with --id.")
        if not given.time_format and "first" in (history.settings.time_format or "") and given.label_time:
            given = replace(given, time_format=history.settings.time_format)
        labels, sample, id = read_labels(data, history.schema, given, history.scratch, progress)
        label_file = cls(labels)
        label_file._check_matches(history, [*earlier], sample, id, progress)
        return label_file

    def verdicts(self, ids: Array) -> Array:
        labels, found = self._find(ids)
        return np.where(found, labels.label, np.int8(Label.NONE))

    def applied_to(self, transactions: Transactions) -> Transactions:
        labels, found = self._find(transactions.id_hash)
        return transactions.having(
            label=np.where(found, labels.label, transactions.label),
            label_time=np.where(found, labels.at, transactions.label_time),
        )

    def _find(self, ids: Array) -> tuple[Labels, Array]:
        places = np.searchsorted(self.labels.id_hash, ids).clip(max=len(self.labels) - 1)
        labels = self.labels[places]
        self.is_used[places[found := labels.id_hash == ids]] = True
        return labels, found

    def _check_matches(
        self, history: History, earlier: list[Decisions], sample: Sample, id: str, progress: Progress
    ) -> None:
        hasher, times, is_padded = history.schema.hasher, [NEVER, -NEVER], False
        columns = {name: np.unique(hasher(as_key(texts))) for name, texts in sample.fields.items()}
        values = np.unique(np.concatenate([*columns.values()]))
        is_id = np.zeros(len(values), bool)
        for rows in chain[Decisions | Transactions](earlier, history):
            self._find(rows.id_hash)
            places = np.searchsorted(values, rows.id_hash).clip(max=len(values) - 1)
            is_id[places[values[places] == rows.id_hash]] = True
            times = [min(times[0], rows.time[0]), max(times[1], rows.time[-1])]
            is_padded |= bool(pc.starts_with(rows.id, "0").true_count)
        # A label that is dated outside these transactions' time is expected to match none.
        at, first = self.labels.at, earlier[-1].scored_at[-1] if earlier else times[0]
        is_due = (at == NEVER) | ((at >= first) & (at <= times[1] + micros(history.settings.label_horizon)))
        lost, self.is_used = ~self.is_used, np.zeros(len(at), bool)
        if not lost.any():
            return
        summary = f"{lost.sum():,} of the {len(at):,} labels name an id that no transaction has."
        better = max(columns, key=lambda name: np.isin(columns[name], values[is_id]).sum())
        cause = _spreadsheet(sample.distinct(id), is_padded)
        if better != id and np.isin(columns[better], values[is_id]).mean() > 0.5:
            cause = f" The column {better!r} would match: name it with --label-id."
        due = is_due if is_due.any() or earlier else lost | True
        is_most = lost[due].sum() > max(0.5, history.settings.max_bad_share) * due.sum()
        if is_most and (cause or lost[due].sum() >= _FEW or (lost.all() and not earlier)):
            otherwise = (
                f" Check that {id!r} holds the transactions' ids (see --label-id). If the file just covers "
                "other transactions too, add --max-bad-share 1."
            )
            raise InputError(summary + (cause or otherwise))
        progress.warn(summary + cause)


def _spreadsheet(ids: list[str], others_are_padded: bool) -> str:
    long = [id for id in ids if len(id) > 15 or "+" in id]
    if len(long) > 2 and all(map(_ROUNDED.fullmatch, long)):
        return " A spreadsheet has rounded them, as it does after 15 digits. Export them again as text."
    if others_are_padded and all(re.fullmatch(r"[1-9]\d*", id) for id in ids):
        return " They lack the leading zeros, which a spreadsheet drops. Export them again as text."
    return ""


def read_labels(
    data: Data, schema: Schema, given: Settings, scratch: Path, progress: Progress
) -> tuple[Labels, Sample, str]:
    """With a sample of the file, and the column of the ids."""
    source = Source(data, scratch, given, are_labels=True)
    sample = take_sample(source.sheets(), what="labels")
    try:
        id = find_column(given.label_id or schema.id, sample.fields, "label_id" if given.label_id else "id")
    except InputError as error:
        raise InputError(
            f"In the labels: {error} Name the column of the transactions' ids with --label-id."
        ) from None
    names = {given.label_id or schema.id: id}
    if given.label or any(plain(name) == plain(schema.label) for name in sample.fields):
        names[schema.label] = find_column(schema.label, sample.fields, "the label file's label")
        check_labels(sample, replace(given, label=names[schema.label]))
    for name in () if schema.label in names else sample.fields:
        values = sample.distinct(name)
        if (
            len(values) > 1
            and name != id
            and (_REASONS.search(plain(name)) or any("fraud" in one.lower() for one in values[:50]))
        ):
            progress.warn(
                f"Every label counts as fraud, but {name!r} holds {listed(values)}. "
                f"To choose among them, add --label {shlex.quote(name)} and a --fraud-value for each that "
                "is fraud."
            )
    if given.label_time:
        column = names[given.label_time] = find_column(given.label_time, sample.fields, "label_time")
        given = replace(
            given, time_format=given.time_format or find_time_format(sample.fields[column], column)
        )
    parser, bad_rows, batches = Parser(schema, replace(given, minor_units=0)), BadRows(), []
    for sheet in source.sheets():
        fields = {role: sheet.fields[name] for role, name in names.items() if name in sheet.fields}
        labels, faults = parser.labels(fields, None, len(sheet))
        bad_rows.add(
            sheet.bad_rows + [BadRow(sheet.file, int(sheet.lines[row]), detail) for row, _, detail in faults]
        )
        batches.append(labels)
    labels = Labels.concat(batches)
    bad_rows.check(len(labels), given.max_bad_share, progress)
    verdict = np.where(labels.label == Label.NONE, np.int8(Label.FRAUD), labels.label)
    return labels.having(label=verdict), sample, id
