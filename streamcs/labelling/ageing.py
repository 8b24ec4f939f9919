"""How decisions age: the waits after which each moves on a stage, and what those steps need of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.features.evidence import QUIET_WEEK
from streamcs.features.signature import signatures
from streamcs.labelling.cases import Stage
from streamcs.records.decisions import RAW_FIELDS, Decisions
from streamcs.records.transactions import SIDE_VALUES
from streamcs.schema import Schema


class Wait(NamedTuple):
    """How long after its decision a case reaches a stage."""

    stage: Stage
    span: int


def waits_until(maturity: int) -> list[Wait]:
    """Shortest first. If maturity comes within a week, nothing need be presumed before it."""
    maturing = Wait(Stage.MATURED, maturity)
    if maturity <= QUIET_WEEK:
        return [maturing]
    return [Wait(Stage.PRESUMED_LEGITIMATE, QUIET_WEEK), maturing]


class Due(NamedTuple):
    """Some decisions, if there are any, and the offset in the log that they end before."""

    decisions: Decisions | None
    end: int


class WaitingRoom(Protocol):
    """Where a driver keeps decisions while they age."""

    def take(self, wait: Wait, scored_by: int) -> Iterator[Due]:
        """The decisions of up to this time that have yet to reach the wait's stage, in their order."""


@dataclass(frozen=True)
class AgeingDecisions(Decisions):
    """Decisions without their features, which are three quarters of their bytes.

    They can be presumed legitimate, and can mature if the trainer has had them already.
    """

    signature: Array  # it stands for the features in the evidence
    log_offset: Array

    @classmethod
    def about(cls, decisions: Decisions, log_offset: Array, schema: Schema) -> Self:
        columns = decisions.arrays() | _blank_columns(len(decisions))
        return cls(**columns, signature=signatures(decisions, schema), log_offset=log_offset)

    def stored(self) -> dict[str, Any]:
        blank = {self.STORED_NAMES.get(name, name) for name in _blank_columns(0)}
        return {name: array for name, array in super().stored().items() if name not in blank}

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> Self:
        return super().of({**arrays, **_blank_columns(len(arrays.get("id_hash", ())))})


def _blank_columns(rows: int) -> dict[str, Any]:
    return {
        "numbers": np.empty((rows, 0), np.float32),
        "categories": np.empty((rows, 0), np.uint64),
        "id": pa.nulls(rows, pa.string()),
        "shown": pa.nulls(rows, RAW_FIELDS),
        "side_values": pa.nulls(rows, SIDE_VALUES),
        "lift_reason": pa.nulls(rows, pa.string()),
        "offset": np.zeros(rows, np.int8),
        "time": np.zeros(rows, np.int8),
        "threshold": np.zeros(rows, np.int8),
    }
