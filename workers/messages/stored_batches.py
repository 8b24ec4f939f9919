"""The stored form of the batches that pass between workers: decisions, examples, entity events, evidence."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.container import Format
from streamcs.errors import FormatError
from streamcs.features.change import carried_over
from streamcs.features.featuriser import layout_of
from streamcs.features.shared_activity import EntityEvents
from streamcs.features.signature import signature_words
from streamcs.labelling.ageing import AgeingDecisions
from streamcs.limits import LOG_BYTES, MESSAGE_BYTES
from streamcs.policy.prices import Prices
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.examples import Examples
from streamcs.schema import Schema
from streamcs.store import upgrades

Batch = TypeVar("Batch", bound=Columns)
FindSchema = Callable[[str], Schema | None]  # by fingerprint


class Stamp(msgspec.Struct, frozen=True, omit_defaults=True):
    """What holds for a whole batch. All but the fingerprint is for decisions."""

    fingerprint: str
    ensemble: str = ""
    evidence_offset: int = 0  # entity risk had been built from the evidence before this offset
    is_history: bool = False  # `seed` wrote it
    rules: int = 0  # the version of the rules and lists
    all_prices: tuple[float, ...] = ()

    @property
    def prices(self) -> Prices:
        """Those under which the decisions were made."""
        return Prices(*self.all_prices or [0.0])  # history has none


@dataclass(frozen=True)
class BatchFormat(Generic[Batch]):
    """Turns one kind of batch into messages, and back."""

    format: Format[Stamp]
    batch: type[Batch]
    most_bytes: int = MESSAGE_BYTES

    def pack(self, batch: Batch, stamp: Stamp) -> Iterator[bytes]:
        """The batch in order, as one or more messages."""
        return self.pack_rows(batch.stored(), slice(0, len(batch)), stamp)

    def pack_rows(self, stored: dict[str, Any], rows: slice, stamp: Stamp) -> Iterator[bytes]:
        """The messages for some rows of a batch's stored arrays."""
        return (self.format.pack(stamp, arrays) for _, arrays in self._cut(stored, rows))

    def pack_whole(self, batch: Batch, stamp: Stamp) -> bytes:
        """The batch in one piece, however large."""
        return self.format.pack(stamp, batch.stored())

    def pieces(self, batch: Batch) -> Iterator[Batch]:
        """The batch cut into pieces that each fit in one message."""
        return (batch[rows] for rows, _ in self._cut(batch.stored(), slice(0, len(batch))))

    def _cut(self, stored: dict[str, Any], rows: slice) -> Iterator[tuple[slice, dict[str, Any]]]:
        count = rows.stop - rows.start
        arrays = {name: array[rows] for name, array in stored.items()}
        size = sum(array.nbytes for array in arrays.values())
        if size > self.most_bytes and count > 1:
            step = math.ceil(count / (size // self.most_bytes + 1))
            # Rows differ in size, so a piece may still be too large.
            for start in range(rows.start, rows.stop, step):
                yield from self._cut(stored, slice(start, min(start + step, rows.stop)))
        elif count:
            yield rows, arrays

    def unpack(
        self, data: bytes | None, schema: Schema, find: FindSchema = lambda _: None
    ) -> tuple[Stamp, Batch]:
        """The batch with the columns of `schema`. If it was made with other features, `find` gives those."""
        stamp, arrays = self.format.unpack(data)
        is_current = stamp.fingerprint == layout_of(schema).fingerprint
        former = schema if is_current else find(stamp.fingerprint)
        if not former:
            raise FormatError(
                f"the {self.format.name} was made with other features, entities or another hash_key"
            )
        batch = self._checked(arrays, former)
        if former is not schema:
            batch = self.batch.of(carried_over(arrays, former, schema))
        return stamp, batch

    def _checked(self, arrays: dict[str, Any], schema: Schema) -> Batch:
        """The batch, if every array has the shape that this schema gives it."""
        layout = layout_of(schema)
        widths = {
            "numbers": len(layout.numbers),
            "categories": len(layout.categories),
            "entities": len(schema.entities),
            "signature": signature_words(schema),
        }
        try:
            batch = self.batch.of(arrays)
            rows = len(batch)
            for name, array in arrays.items():
                shape = array.shape if isinstance(array, np.ndarray) else (len(array),)
                expected = (rows, widths[name]) if name in widths else (rows,)
                if shape != expected:
                    raise TypeError(name)
        except TypeError:
            raise FormatError(f"the {self.format.name} does not have the expected columns") from None
        return batch


DECISIONS = BatchFormat(Format("decision batch", 4, Stamp, upgrades.DECISION_BATCH), Decisions, LOG_BYTES)
AGEING = BatchFormat(Format("ageing batch", 1, Stamp), AgeingDecisions)
EXAMPLES = BatchFormat(Format("example batch", 3, Stamp, upgrades.EXAMPLE_BATCH), Examples)
ENTITY_EVENTS = BatchFormat(Format("sighting batch", 1, Stamp), EntityEvents)
EVIDENCE = BatchFormat(Format("evidence batch", 1, Stamp), Evidence)
