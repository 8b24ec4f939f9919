"""Scored transactions, with what was done with each. They are the rows of the decision log."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.records.actions import NO_RULE, Action, ActionReason
from streamcs.records.rule_hits import HITS, Hits
from streamcs.records.transactions import SIDE_VALUES, Features, Mark, Transactions

RAW_FIELDS = pa.map_(pa.string(), pa.string())


@dataclass(frozen=True)
class Decisions(Features):
    """A batch of transactions, each with its P and its action.

    Each row has all its features as they were when it was scored, which is what members learn from.
    """

    STORED_NAMES = {"offset": "origin", "exposure": "stake", "comparison": "contest"}

    id: pa.StringArray
    id_hash: Array
    offset: Array
    time: Array
    amount: Array
    entities: Array
    scored_at: Array
    probability: Array
    exposure: Array  # the money that is lost if this is a fraud and it is approved
    threshold: Array  # the risk that it had to exceed to get an alert
    action: Array
    reason: Array
    hits: pa.ListArray  # the rules that matched
    marks: Array
    chance: Array  # that the payment would go through, as far as that is known
    comparison: pa.StringArray  # if a challenger judged it too, the name of that comparison
    shown: pa.MapArray  # if it was worth an alert, the raw fields that people are shown
    side_values: pa.ListArray
    incident: Array  # the id of the open incident whose segment holds it, or zero
    lift: Array  # how much of its P comes from its segment's reports, and not from the ensemble
    lift_reason: pa.StringArray

    @classmethod
    def undecided(
        cls, rows: Transactions, features: Features, scored_at: Array, probability: Array, exposure: Array
    ) -> Self:
        """Transactions that have their P, and are yet to be given to the policy."""
        return cls(
            numbers=features.numbers,
            categories=features.categories,
            id=rows.id,
            id_hash=rows.id_hash,
            offset=rows.offset,
            time=rows.time,
            amount=rows.amount,
            entities=rows.entities,
            scored_at=scored_at,
            probability=probability,
            exposure=exposure,
            threshold=np.zeros(len(rows)),
            action=np.full(len(rows), Action.APPROVE, np.uint8),
            reason=np.full(len(rows), ActionReason.COST_RULE, np.uint8),
            **_unused_columns(len(rows)) | {"marks": rows.marks, "side_values": rows.side_values},
        )

    @property
    def risk(self) -> Array:
        """The loss to expect from approving each: P times its exposure."""
        return np.asarray(self.probability * self.exposure)

    @property
    def ensemble_probability(self) -> Array:
        """P as the members gave it."""
        return np.asarray(self.probability - self.lift)

    @property
    def alert(self) -> Array:
        return np.asarray(self.action != Action.APPROVE)

    @property
    def is_new_alert(self) -> Array:
        """The alerts that go out. A duplicate keeps its action, but its id has had its alert."""
        return np.asarray(self.alert & (self.reason != ActionReason.DUPLICATE) & ~self.is_withheld)

    @property
    def is_suppressed(self) -> Array:
        """Which were worth an alert, and raised none."""
        return np.asarray(self.is_overruled & ~self.is_new_alert)

    @property
    def is_overruled(self) -> Array:
        """Which have a reason that set aside what the rules and the prices wanted."""
        return _is_overruling(self.reason)

    @property
    def was_worth_an_alert(self) -> Array:
        return np.asarray(self.alert | self.is_suppressed)

    @property
    def outcome(self) -> Array:
        """Each one's index in OUTCOMES."""
        return np.where(self.is_suppressed, self.reason, self.alert)

    @property
    def is_correction(self) -> Array:
        """Which are no new transaction, but say what the caller was told of an earlier one."""
        return np.asarray((self.marks & Mark.CORRECTION) != 0)

    @property
    def is_withheld(self) -> Array:
        return np.asarray((self.marks & Mark.WITHHELD) != 0)

    @property
    def has_hits(self) -> bool:
        return bool(self.hits.null_count < len(self) and len(self.hits.flatten()))

    def rule_hits(self) -> Hits:
        return Hits.from_column(self.hits)

    def rule_actions(self) -> Array:
        """The action of the rule that decides each, or NO_RULE."""
        if not self.has_hits:
            return np.full(len(self), NO_RULE, np.int8)
        return self.rule_hits().rule_actions(len(self))

    def deciding_rules(self) -> list[str | None]:
        """The name of the rule that decides each, if one does."""
        names: list[str | None] = [None] * len(self)
        if self.has_hits:
            hits = self.rule_hits()
            hits = hits[hits.deciding()]
            hits = hits[self.reason[hits.row] != ActionReason.FALLBACK]
            for row, name in zip(hits.row.tolist(), hits.rule.to_pylist(), strict=True):
                names[row] = name
        return names

    def raw_fields(self) -> list[dict[str, str | None]]:
        """What is `shown` of each, masked and by the fields' names. For most it is nothing."""
        return [{name: text or None for name, text in pairs or ()} for pairs in self.shown.to_pylist()]

    def approved(self) -> Self:
        """The same transactions, as if no rule had matched and none had been worth an alert."""
        return self.having(
            action=np.full_like(self.action, Action.APPROVE),
            reason=np.full_like(self.reason, ActionReason.COST_RULE),
            hits=pa.nulls(len(self), HITS),
            shown=pa.nulls(len(self), RAW_FIELDS),
        )

    def stored(self) -> dict[str, Any]:
        """A column that is not in use is left out. With plain reviews, the outcome gives the action."""
        arrays = super().stored()
        arrays["outcome"] = np.where(self.is_overruled, self.reason, self.alert)
        del arrays["reason"]
        if not (self.action > Action.REVIEW).any() and not (self.alert & self.is_overruled).any():
            del arrays["action"]
        if not self.has_hits:
            del arrays["hits"]
        if (self.chance == 1).all():
            del arrays["chance"]
        for name in ("marks", "incident", "lift"):
            if not arrays[name].any():
                del arrays[name]
        for name in ("contest", "shown", "side_values", "lift_reason"):
            if arrays[name].null_count == len(self):
                del arrays[name]
        return arrays

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> Self:
        columns = dict(arrays)
        outcome = columns.pop("outcome", None)
        if not isinstance(outcome, np.ndarray):
            raise TypeError("there is no column of outcomes")
        is_overruled = _is_overruling(outcome)
        columns.setdefault("action", np.where(is_overruled, np.uint8(Action.APPROVE), outcome))
        columns["reason"] = np.where(is_overruled, outcome, np.uint8(ActionReason.COST_RULE))
        decisions = super().of(_unused_columns(len(outcome)) | columns)
        if decisions.has_hits:
            decisions.reason[~is_overruled & (decisions.rule_actions() != NO_RULE)] = ActionReason.RULE
        return decisions


def _is_overruling(reason: Array) -> Array:
    return np.asarray(reason >= ActionReason.DUPLICATE)


def _unused_columns(rows: int) -> dict[str, Any]:
    """What the optional columns hold where there is no rule, rival, hold-out or incident."""
    return {
        "hits": pa.nulls(rows, HITS),
        "marks": np.zeros(rows, np.uint16),
        "chance": np.ones(rows),
        "comparison": pa.nulls(rows, pa.string()),
        "shown": pa.nulls(rows, RAW_FIELDS),
        "side_values": pa.nulls(rows, SIDE_VALUES),
        "incident": np.zeros(rows, np.uint32),
        "lift": np.zeros(rows),
        "lift_reason": pa.nulls(rows, pa.string()),
    }
