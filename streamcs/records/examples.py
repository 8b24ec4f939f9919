"""What the labeller tells the trainer: transactions' features as they were scored, with their labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.codes import Code
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.records.transactions import Features


class Kind(Code):
    """What an example is. The first two are rows of a chunk, and the last two change an earlier row."""

    SETTLED = 0  # a transaction whose label is final
    OPEN = 1  # a transaction that has just been decided, so a report of fraud may yet come
    CORRECTION = 2  # a fraud was reported, or the report was taken back
    WITHDRAWAL = 3  # the label turned out to be unknown, so the row must not be learned from


@dataclass(frozen=True)
class Examples(Features):
    """Training examples, and changes to earlier ones."""

    STORED_NAMES = {"action": "alert"}

    amount: Array
    fraud: Array
    at: Array  # when this became known
    kind: Array
    id_hash: Array
    time: Array  # of the transaction, or -NEVER if it is settled
    action: Array
    chance: Array  # below 1 for a held-out payment, which also stands for those that were blocked
    probability: Array  # the P that it was given, or NaN if that is not on record

    @classmethod
    def settled(cls, numbers: Array, categories: Array, amount: Array, fraud: Array, at: Array) -> Self:
        """Examples whose labels are final, and that nothing will correct."""
        rows = len(at)
        return cls(
            numbers=numbers,
            categories=categories,
            amount=amount,
            fraud=fraud,
            at=at,
            kind=np.full(rows, Kind.SETTLED, np.int8),
            id_hash=np.zeros(rows, np.uint64),
            time=np.full(rows, -NEVER),
            action=np.zeros(rows, np.uint8),
            chance=np.ones(rows),
            probability=np.full(rows, np.nan, np.float32),
        )

    @property
    def is_row(self) -> Array:
        """Which examples count towards a chunk."""
        return np.asarray(self.kind <= Kind.OPEN)
