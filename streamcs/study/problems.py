"""A study's data: rows to train on, rows to test on, and a benefit model."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from xopen import xopen

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.errors import InputError
from streamcs.features.featuriser import layout_of
from streamcs.features.fields import Fields
from streamcs.intake.history import History
from streamcs.progress import Progress
from streamcs.reading.files.bad_rows import BadRows
from streamcs.reading.files.sheet import BadRow
from streamcs.reading.files.source import Data, Source
from streamcs.reading.inference import feature_kinds, money_formats
from streamcs.reading.inference.column_roles import find_column
from streamcs.reading.inference.sample import take_sample
from streamcs.reading.values.labels import UNREADABLE, read_label_column
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.schema import Layout
from streamcs.settings import Settings
from streamcs.study.benefit import Benefit, ClassBenefit, EstimatedAmount, KnownAmount
from streamcs.study.partitions import Rows

_TRAIN_SHARE = 2 / 3
_REGRESSORS = 3
_ADULT_COLUMNS = 15


@dataclass(frozen=True)
class Problem:
    train: Rows
    test: Rows
    layout: Layout
    benefit: Benefit
    split: str


def transactions_problem(data: Data, settings: Settings, progress: Progress) -> Problem:
    """Transactions with known amounts, on their raw fields."""
    with History(data, replace(settings, preset="paper"), progress) as history:
        read = Transactions.concat(list(history.load()))
    read = read[read.label != Label.UNKNOWN]
    no_regressors, fraud = np.empty((len(read), 0)), read.label == Label.FRAUD
    rows = Rows(Fields.of(read), read.categories, no_regressors, fraud, read.amount)
    cut, benefit = int(len(rows) * _TRAIN_SHARE), KnownAmount(settings.cost)
    return Problem(rows[:cut], rows[cut:], layout_of(history.schema), benefit, "split by time")


def table_problem(
    data: Data, settings: Settings, benefit: Benefit, gift: str | None, progress: Progress
) -> Problem:
    """A table with no times, whose benefit is per class, or an amount that only positives have."""
    rows, layout = _read_table(data, settings, gift, progress)
    order = np.random.default_rng(settings.seed).permutation(len(rows))
    train, test = (rows[part] for part in np.split(order, [int(len(rows) * _TRAIN_SHARE)]))
    if not gift:
        return Problem(train, test, layout, benefit, "split at random")
    # The amount gets a feature set of its own, as in the papers: the numbers that follow it most closely.
    most = min(_REGRESSORS, len(layout.numbers) // 2)
    givers = pd.DataFrame(train.numbers[train.positive], dtype=float)
    with np.errstate(invalid="ignore", divide="ignore"):
        closeness = givers.corrwith(pd.Series(train.amount[train.positive]), method="spearman")
    chosen = np.argsort(-closeness.abs().fillna(0).to_numpy(), kind="stable")[:most]
    train, test = (
        part.having(
            numbers=np.delete(part.numbers, chosen, axis=1), regressors=part.numbers[:, chosen].astype(float)
        )
        for part in (train, test)
    )
    names = tuple(layout.numbers[at] for at in chosen)
    layout = replace(layout, numbers=tuple(name for name in layout.numbers if name not in names))
    split = f"split at random; amounts are estimated from {', '.join(names) or 'their mean'}"
    return Problem(train, test, layout, EstimatedAmount(settings.cost, names), split)


def adult_problem(folder: Path, progress: Progress) -> Problem:
    """The UCI Adult files in their original split, with the papers' benefits of 2 and 1."""
    train, test = (_adult_file(folder, name) for name in ("adult.data", "adult.test"))
    settings = Settings(label=str(_ADULT_COLUMNS - 1), fraud_value=(">50K",))
    rows, layout = _read_table(pd.concat([train, test]), settings, None, progress)
    return Problem(rows[: len(train)], rows[len(train) :], layout, ClassBenefit(2, 1), "the original split")


def _adult_file(folder: Path, name: str) -> pd.DataFrame:
    path = next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)
    if path is None:
        raise InputError(f"{folder} holds neither {name} nor {name}.gz.")
    with xopen(path, encoding="utf-8-sig", errors="replace", threads=0) as file:
        rows = [line.strip().removesuffix(".").split(",") for line in file if line.strip() and line[0] != "|"]
    if not rows or any(len(row) != _ADULT_COLUMNS for row in rows):
        raise InputError(f"{path} is not the UCI file, which has {_ADULT_COLUMNS} fields on every line.")
    return pd.DataFrame(rows)


def _read_table(data: Data, settings: Settings, gift: str | None, progress: Progress) -> tuple[Rows, Layout]:
    with tempfile.TemporaryDirectory() as scratch:
        sheets = list(Source(data, Path(scratch), settings).sheets())
    sample = take_sample(sheets)
    label = find_column(settings.label or "label", sample.fields, "--label")
    gift = gift and find_column(gift, sample.fields, "--gift")
    unused = [*settings.ignore, *settings.sensitive, *filter(None, [settings.id])]
    names = sample.fields.keys() - {label, gift}
    names -= {find_column(name, sample.fields, "--ignore") for name in unused}
    decimal = settings.decimal or money_formats.find_decimal(sample, gift or "")
    untyped = sorted(names - {*settings.categories})
    numbers = [name for name in untyped if feature_kinds.holds_numbers(sample.fields[name], decimal)]
    layout = Layout(tuple(numbers), tuple(sorted(names - {*numbers})))
    hasher, bad_rows, parts = Hasher(), BadRows(), []
    for sheet in sheets:
        fields = dict.fromkeys(sample.fields, pa.nulls(len(sheet), pa.string())) | sheet.fields
        verdict = read_label_column(fields[label], settings)
        positive = verdict == Label.FRAUD
        amount = read_numbers(fields[gift], decimal, is_money=True) if gift else np.ones(len(sheet))
        faults = {
            f"{label} is not a label": verdict == UNREADABLE,
            f"{gift} is not an amount": positive & ~np.isfinite(amount),
        }
        bad_rows.add(sheet.bad_rows)
        for why, is_bad in faults.items():
            bad_rows.add([BadRow(sheet.file, line, why) for line in sheet.lines[is_bad].tolist()])
        values = _columns([read_numbers(fields[name], decimal) for name in numbers], len(sheet), np.float32)
        hashes = _columns([hasher(as_key(fields[name])) for name in layout.categories], len(sheet), np.uint64)
        values[np.isinf(values)] = np.nan
        rows = Rows(values, hashes, np.empty((len(sheet), 0)), positive, amount)
        parts.append(rows[(verdict == Label.LEGITIMATE) | (positive & np.isfinite(amount))])
    rows = Rows.concat(parts)
    bad_rows.check(len(rows), settings.max_bad_share, progress)
    return rows, layout


def _columns(columns: list[Array], rows: int, dtype: type) -> Array:
    return np.ascontiguousarray(np.array(columns, dtype).reshape(len(columns), rows).T)
