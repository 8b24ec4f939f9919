"""Reads a table that is not of transactions: it has a label and features, but no times."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.progress import Progress
from streamcs.reading.canonical.parts import WithBlanks
from streamcs.reading.files.sheet import BadRow, BadRows, Sheet
from streamcs.reading.files.source import Data, Source
from streamcs.reading.inference.column_roles import find_column
from streamcs.reading.inference.feature_kinds import holds_numbers
from streamcs.reading.inference.money_formats import find_decimal
from streamcs.reading.inference.sample import Sample, take_sample
from streamcs.reading.values.labels import UNREADABLE, read_label_column
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key
from streamcs.records.labels import Label
from streamcs.schema import Layout
from streamcs.settings import Settings
from streamcs.study.partitions import Rows


class _Columns(NamedTuple):
    label: str
    gift: str | None
    layout: Layout
    decimal: str | None


def read_table(data: Data, settings: Settings, gift: str | None, progress: Progress) -> tuple[Rows, Layout]:
    """The rows that have a label. `gift` names the column of an amount that only positives have."""
    with tempfile.TemporaryDirectory() as scratch:
        sheets = list(Source(data, Path(scratch), settings).sheets())
    columns = _find_columns(take_sample(sheets), settings, gift)
    bad_rows = BadRows()
    rows = Rows.concat([_rows_of(sheet, columns, settings, bad_rows) for sheet in sheets])
    bad_rows.check(len(rows), settings.max_bad_share, progress)
    return rows, columns.layout


def _find_columns(sample: Sample, settings: Settings, gift: str | None) -> _Columns:
    label = find_column(settings.label or "label", sample.fields, "--label")
    if gift:
        gift = find_column(gift, sample.fields, "--gift")
    unused = [name for name in (*settings.ignore, *settings.sensitive, settings.id) if name]
    features = sample.fields.keys() - {label, gift}
    features -= {find_column(name, sample.fields, "--ignore") for name in unused}
    decimal = settings.decimal or find_decimal(sample, gift or "")
    numbers = {
        name for name in features - set(settings.categories) if holds_numbers(sample.fields[name], decimal)
    }
    layout = Layout(numbers=tuple(sorted(numbers)), categories=tuple(sorted(features - numbers)))
    return _Columns(label, gift, layout, decimal)


def _rows_of(sheet: Sheet, columns: _Columns, settings: Settings, bad_rows: BadRows) -> Rows:
    def report(is_bad: Array, why: str) -> None:
        bad_rows.add([BadRow(sheet.file, line, why) for line in sheet.lines[is_bad].tolist()])

    fields = WithBlanks(sheet.fields, len(sheet))
    label = read_label_column(fields[columns.label], settings)
    positive = label == Label.FRAUD
    amount = np.ones(len(sheet))
    if columns.gift:
        amount = read_numbers(fields[columns.gift], columns.decimal, is_money=True)
    bad_rows.add(sheet.bad_rows)
    report(label == UNREADABLE, f"{columns.label} is not a label")
    report(positive & ~np.isfinite(amount), f"{columns.gift} is not an amount")

    numbers = np.empty((len(sheet), len(columns.layout.numbers)), np.float32)
    for at, name in enumerate(columns.layout.numbers):
        numbers[:, at] = read_numbers(fields[name], columns.decimal)
    numbers[np.isinf(numbers)] = np.nan
    categories = np.empty((len(sheet), len(columns.layout.categories)), np.uint64)
    for at, name in enumerate(columns.layout.categories):
        categories[:, at] = Hasher()(as_key(fields[name]))

    rows = Rows(numbers, categories, regressors=np.empty((len(sheet), 0)), positive=positive, amount=amount)
    return rows[(label == Label.LEGITIMATE) | (positive & np.isfinite(amount))]
