"""Checks that the labels in a file name transactions that exist, and finds the cause if they do not."""

import re
from typing import Protocol

import numpy as np
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.columns.units import NEVER
from streamcs.errors import InputError
from streamcs.intake.label_reading import LabelSource
from streamcs.progress import Progress
from streamcs.reading.values.text import as_key
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions

_SCIENTIFIC = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_ENDS_IN_ZEROS = re.compile(r"\d{15}0+")
_FEW = 5  # so few labels may all be for payments that are too old


class HasIds(Protocol):
    """Some transactions or decisions, of which no more need be read than this."""

    @property
    def id_hash(self) -> Array: ...


class LabelMatches:
    """Counts how many of a source's labels name a transaction.

    Show it every transaction with `add`, and then call `check`.
    """

    def __init__(self, source: LabelSource, hasher: Hasher) -> None:
        self._source = source
        # Every column's values are looked for, in case the ids are in another column.
        self._columns = {
            name: np.unique(hasher(as_key(texts))) for name, texts in source.sample.fields.items()
        }
        self._wanted = np.unique(np.concatenate([source.labels.id_hash, *self._columns.values()]))
        self._is_found = np.zeros(len(self._wanted), bool)
        self._ids_have_leading_zeros = False

    def add(self, rows: HasIds) -> None:
        nearest = np.searchsorted(self._wanted, rows.id_hash).clip(max=len(self._wanted) - 1)
        self._is_found[nearest[self._wanted[nearest] == rows.id_hash]] = True
        if isinstance(rows, Transactions | Decisions):
            self._ids_have_leading_zeros |= bool(pc.starts_with(rows.id, "0").true_count)

    def check(self, period: range, most_unmatched: float, progress: Progress, *, is_first: bool) -> None:
        """Refuse the labels if most of those dated in the `period` match nothing, and otherwise warn.

        `is_first` says that there were no transactions before these.
        """
        labels = self._source.labels
        is_unmatched = ~self._are_ids(labels.id_hash)
        if not is_unmatched.any():
            return
        summary = f"{is_unmatched.sum():,} of the {len(labels):,} labels name an id that no transaction has."
        cause = self._another_column() or self._spreadsheet()

        should_match = (labels.at == NEVER) | ((labels.at >= period.start) & (labels.at <= period.stop))
        if is_first and not should_match.any():
            should_match[:] = True
        unmatched = int((is_unmatched & should_match).sum())
        are_most = unmatched > max(0.5, most_unmatched) * should_match.sum()
        is_no_accident = bool(cause) or unmatched >= _FEW or (is_first and is_unmatched.all())
        if are_most and is_no_accident:
            cause = cause or (
                f" Check that {self._source.id_column!r} holds the transactions' ids (see --label-id). "
                "If the file just covers other transactions too, add --max-bad-share 1."
            )
            raise InputError(summary + cause)
        progress.warn(summary + cause)

    def _are_ids(self, hashes: Array) -> Array:
        return np.isin(hashes, self._wanted[self._is_found])

    def _another_column(self) -> str:
        best = max(self._columns, key=lambda name: self._are_ids(self._columns[name]).sum())
        if best != self._source.id_column and self._are_ids(self._columns[best]).mean() > 0.5:
            return f" The column {best!r} would match: name it with --label-id."
        return ""

    def _spreadsheet(self) -> str:
        ids = self._source.sample.distinct(self._source.id_column)
        long_ids = [id for id in ids if len(id) > 15]
        are_cut = len(long_ids) > 2 and all(_ENDS_IN_ZEROS.fullmatch(id) for id in long_ids)
        if are_cut or any(_SCIENTIFIC.fullmatch(id) for id in ids):
            return " A spreadsheet has rounded them, as it does to long numbers. Export them again as text."
        if self._ids_have_leading_zeros and all(re.fullmatch(r"[1-9]\d*", id) for id in ids):
            return " They lack the leading zeros, which a spreadsheet drops. Export them again as text."
        return ""
