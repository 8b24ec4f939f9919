"""What a decision's later steps need of it, which is about a quarter of its bytes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.features.signature import signatures
from streamcs.records.decisions import RAW_FIELDS, Decisions
from streamcs.schema import Schema


@dataclass(frozen=True)
class AgeingDecisions(Decisions):
    """Decisions without their features. They can be presumed legitimate, and can mature if the trainer has
    had them already."""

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
        "offset": np.zeros(rows, np.int8),
        "time": np.zeros(rows, np.int8),
        "threshold": np.zeros(rows, np.int8),
    }
