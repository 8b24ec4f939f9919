"""A correction: a copy of a decision, with the action that its caller was really told."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.policy.hidden_labels import HoldOut
from streamcs.records.actions import ActionReason
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Mark, Transactions
from streamcs.schema import Schema
from streamcs.scoring.raw_fields import RawFields
from streamcs.settings import Settings


class Corrector:
    """Makes the log follow a fallback, or follow the first decision again once a retry has fetched it."""

    def __init__(self, schema: Schema, settings: Settings) -> None:
        self._hold_out = HoldOut(settings)
        self._raw_fields = RawFields(schema, settings)

    def corrected(
        self, first: Decisions, requests: Transactions, action: Array, has_had_alert: Array, now: int
    ) -> Decisions:
        """An action of which the payment `has_had_alert` raises no second one."""
        is_fallback = action != first.action
        marks = first.marks & ~np.uint16(Mark.WITHHELD) | np.uint16(Mark.CORRECTION)
        chance_of_fallback = self._hold_out.chances_outside_the_draw(first, action)
        corrections = first.having(
            action=action,
            reason=np.where(is_fallback, np.uint8(ActionReason.FALLBACK), first.reason),
            chance=np.where(is_fallback, chance_of_fallback, first.chance),
            marks=marks | has_had_alert * np.uint16(Mark.WITHHELD),
            offset=requests.offset,
            scored_at=np.full(len(first), now),
        )
        return self._raw_fields.kept_with(corrections, requests.source)
