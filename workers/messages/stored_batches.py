"""The stored form of the batches that pass between workers: decisions, examples, sightings and evidence."""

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
from streamcs.limits import LOG_BYTES, MESSAGE_BYTES
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.examples import Examples
from streamcs.schema import Schema

Batch = TypeVar("Batch", bound=Columns)
Find = Callable[[str], Schema | None]


class Stamp(msgspec.Struct, frozen=True, omit_defaults=True):
    """What holds for a whole batch. All but the fingerprint is for decisions."""

    fingerprint: str
    ensemble: str = ""
    evidence_offset: int = 0  # entity risk had been built from the evidence before this offset
    cost: float = 0.0
    is_history: bool = False
    rules: int = 0  # the version of the rules and lists


@dataclass(frozen=True)
class Log(Generic[Batch]):
    format: Format[Stamp]
    batch: type[Batch]
    most_bytes: int = MESSAGE_BYTES

    def pack(self, batch: Batch, stamp: Stamp) -> Iterator[bytes]:
        """The batch in order, as one or more messages."""
        return (self.format.pack(stamp, piece.stored()) for piece in self.pieces(batch))

    def pieces(self, batch: Batch) -> Iterator[Batch]:
        """Each fits in one message."""
        size = sum(array.nbytes for array in batch.stored().values())
        if size > self.most_bytes and len(batch) > 1:
            for piece in batch.pieces(-(-len(batch) // (size // self.most_bytes + 1))):
                yield from self.pieces(piece)
        elif len(batch):
            yield batch

    def unpack(self, data: bytes | None, schema: Schema, find: Find = lambda _: None) -> tuple[Stamp, Batch]:
        """With today's columns, if `find` gives the schema of the fingerprint that it was made under."""
        stamp, arrays = self.format.unpack(data)
        former = schema if stamp.fingerprint == layout_of(schema).fingerprint else find(stamp.fingerprint)
        if not former:
            raise FormatError(
                f"the {self.format.name} was made with other features, entities or another hash_key"
            )
        batch = self._checked(arrays, former)
        return stamp, batch if former is schema else self.batch.of(carried_over(arrays, former, schema))

    def _checked(self, arrays: dict[str, Any], schema: Schema) -> Batch:
        layout = layout_of(schema)
        widths = {
            "numbers": len(layout.numbers),
            "categories": len(layout.categories),
            "entities": len(schema.entities),
            "signature": signature_words(schema),
        }
        try:
            batch = self.batch.of(arrays)
            for column, array in arrays.items():
                shape = array.shape if isinstance(array, np.ndarray) else (len(array),)
                if shape != ((len(batch), widths[column]) if column in widths else (len(batch),)):
                    raise TypeError(column)
        except TypeError:
            raise FormatError(f"the {self.format.name} does not have the expected columns") from None
        return batch


DECISIONS = Log(Format("decision batch", 2, Stamp), Decisions, LOG_BYTES)
EXAMPLES = Log(Format("example batch", 2, Stamp), Examples)
ENTITY_EVENTS = Log(Format("sighting batch", 1, Stamp), EntityEvents)
EVIDENCE = Log(Format("evidence batch", 1, Stamp), Evidence)
