"""Keeps a few words with each alert, since a decision has only the hashes of its categories."""

import numpy as np
import pyarrow as pa

from streamcs.intake.masks import Masks
from streamcs.reading.values.text import MASK
from streamcs.records.decisions import RAW_FIELDS, Decisions
from streamcs.schema import Schema, source_of
from streamcs.settings import Settings


class RawFields:
    """The fields that people are shown: those that pass through, and the categories."""

    def __init__(self, schema: Schema, settings: Settings) -> None:
        self.names = tuple(dict.fromkeys([*settings.pass_through, *schema.categories]))
        self._masks = Masks(settings)

    def kept_with(self, decisions: Decisions, source: pa.Array) -> Decisions:
        """Each decision that was worth an alert gains those of the fields that `source` has, masked."""
        is_kept = decisions.was_worth_an_alert
        if not pa.types.is_struct(source.type) or not is_kept.any():
            return decisions
        names = [name for name in self.names if source.type.get_field_index(name) >= 0]
        if not names:
            return decisions
        rows = np.flatnonzero(is_kept)
        by_field = pa.concat_arrays([self._masks.some(source, name, rows) for name in names])
        by_row = np.arange(len(by_field)).reshape(len(names), len(rows)).T.ravel()
        keys = pa.array(names).take(by_row // len(rows))
        starts = np.append(0, np.cumsum(is_kept * len(names))).astype(np.int32)
        return decisions.having(
            shown=pa.MapArray.from_arrays(starts, keys, by_field.take(by_row), RAW_FIELDS)
        )


class Words:
    """The values by which an incident says what its payments share. Those that are personal are left out."""

    def __init__(self, schema: Schema, settings: Settings) -> None:
        parts = [name for name in (*schema.side_fields, *schema.titles) if source_of(name).part]
        self.raw_fields = tuple(dict.fromkeys([*schema.categories, *parts]))
        self._settings = settings

    def of(self, source: pa.Array, row: int) -> dict[str, str | None]:
        """From one of a batch's raw fields."""
        (shown,) = Masks(self._settings).shown(source, np.array([row]))
        return {name: text if text and MASK not in text else None for name, text in shown.items()}
