"""A study's data: rows to train on, rows to test on, and a benefit model."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from xopen import xopen

from streamcs.columns.compiled import Array
from streamcs.errors import InputError
from streamcs.features.featuriser import layout_of
from streamcs.features.fields import Fields
from streamcs.intake.history import History
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.schema import Layout
from streamcs.settings import Settings
from streamcs.study.benefit import Benefit, ClassBenefit, EstimatedAmount, KnownAmount
from streamcs.study.partitions import Rows
from streamcs.study.table import read_table

_TRAIN_SHARE = 2 / 3
_REGRESSORS = 3
_ADULT_COLUMNS = 15


@dataclass(frozen=True)
class Problem:
    train: Rows
    test: Rows
    layout: Layout
    benefit: Benefit
    split: str  # how the rows were divided, in words


def transactions_problem(data: Data, settings: Settings, progress: Progress) -> Problem:
    """Transactions with known amounts, on their raw fields. The earlier two thirds are to train on."""
    with History(data, replace(settings, preset="paper"), progress) as history:
        transactions = Transactions.concat(list(history.load()))
    transactions = transactions[transactions.label != Label.UNKNOWN]
    rows = Rows(
        numbers=Fields.of(transactions),
        categories=transactions.categories,
        regressors=np.empty((len(transactions), 0)),
        positive=transactions.label == Label.FRAUD,
        amount=transactions.amount,
    )
    cut = int(len(rows) * _TRAIN_SHARE)
    return Problem(
        rows[:cut], rows[cut:], layout_of(history.schema), KnownAmount(settings.cost), "split by time"
    )


def table_problem(
    data: Data, settings: Settings, benefit: Benefit, gift: str | None, progress: Progress
) -> Problem:
    """A table with no times, whose benefit is per class, or is a `gift` that only positives have."""
    rows, layout = read_table(data, settings, gift, progress)
    shuffled = np.random.default_rng(settings.seed).permutation(len(rows))
    cut = int(len(rows) * _TRAIN_SHARE)
    train = rows[shuffled[:cut]]
    test = rows[shuffled[cut:]]
    if not gift:
        return Problem(train, test, layout, benefit, "split at random")

    # As in the papers, the amount is estimated from features of its own, which the classifier does not see.
    columns = _closest_to_the_amount(train)
    names = tuple(layout.numbers[column] for column in columns)
    return Problem(
        train=_with_regressors(train, columns),
        test=_with_regressors(test, columns),
        layout=replace(layout, numbers=tuple(name for name in layout.numbers if name not in names)),
        benefit=EstimatedAmount(settings.cost, names),
        split=f"split at random; amounts are estimated from {', '.join(names) or 'their mean'}",
    )


def adult_problem(folder: Path, progress: Progress) -> Problem:
    """The UCI Adult files in their original split, with the papers' benefits of 2 and 1."""
    train = _adult_file(folder, "adult.data")
    test = _adult_file(folder, "adult.test")
    settings = Settings(label=str(_ADULT_COLUMNS - 1), fraud_value=(">50K",))
    rows, layout = read_table(pd.concat([train, test]), settings, None, progress)
    return Problem(rows[: len(train)], rows[len(train) :], layout, ClassBenefit(2, 1), "the original split")


def _closest_to_the_amount(rows: Rows) -> Array:
    """The few numeric columns whose rank correlation with the positives' amounts is strongest."""
    positives = rows[rows.positive]
    with np.errstate(invalid="ignore", divide="ignore"):
        numbers = pd.DataFrame(positives.numbers, dtype=float)
        correlation = numbers.corrwith(pd.Series(positives.amount), method="spearman")
    strongest_first = np.argsort(-correlation.abs().fillna(0).to_numpy(), kind="stable")
    return strongest_first[: min(_REGRESSORS, len(strongest_first) // 2)]


def _with_regressors(rows: Rows, columns: Array) -> Rows:
    others = np.delete(rows.numbers, columns, axis=1)
    return rows.having(numbers=others, regressors=rows.numbers[:, columns].astype(float))


def _adult_file(folder: Path, name: str) -> pd.DataFrame:
    """It has no header. In the test file, a comment begins with | and each row ends with a full stop."""
    paths = [path for path in (folder / name, folder / f"{name}.gz") if path.is_file()]
    if not paths:
        raise InputError(f"{folder} holds neither {name} nor {name}.gz.")
    with xopen(paths[0], encoding="utf-8-sig", errors="replace", threads=0) as file:
        lines = [line.strip() for line in file if line.strip() and not line.startswith("|")]
    rows = [line.removesuffix(".").split(",") for line in lines]
    if not rows or any(len(row) != _ADULT_COLUMNS for row in rows):
        raise InputError(f"{paths[0]} is not the UCI file, which has {_ADULT_COLUMNS} fields on every line.")
    return pd.DataFrame(rows)
