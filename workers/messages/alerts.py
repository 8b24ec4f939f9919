"""The alerts and scores that other programs read. docs/schemas/ is generated from these."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import COLD_START, Ensemble
from streamcs.ensemble.reasons import Explainer, Explanation, Reason
from streamcs.intake.masks import Masks
from streamcs.records.actions import ACTION_WORDS, OUTCOMES
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema
from streamcs.scoring.raw_fields import RawFields

from ..settings import WorkerSettings

VERSION = 1
encode = msgspec.json.Encoder().encode


class _Decision(msgspec.Struct, omit_defaults=True):
    """The fields that alerts and scores share."""

    version: int
    id: str
    time: str
    amount: float
    probability: float
    risk: float
    threshold: float | None
    ensemble: str
    cold_start: bool
    action: Literal["approve", "review", "step_up", "decline"]


class Score(_Decision):
    """The decision on one transaction. `threshold` is null when the budget was spent."""

    alert: bool
    outcome: str
    rule: str | None = None


class Alert(_Decision):
    """A transaction to review, step up or decline. `id` is the transaction's, and is the message's key."""

    baseline: float | None
    reasons: list[Reason]
    remainder: float | None
    fields: dict[str, str | None]
    rule: str | None = None


def scores(decisions: Decisions, version: str) -> Iterator[Score]:
    """A score for each decision. `version` is that of the ensemble that made them."""
    rows = zip(
        _shared_fields(decisions, version),
        decisions.alert.tolist(),
        decisions.outcome.tolist(),
        decisions.deciding_rules(),
        strict=True,
    )
    for shared, is_alert, outcome, rule in rows:
        yield Score(*shared, is_alert, OUTCOMES[outcome], rule)  # type: ignore[call-arg]


class AlertWriter:
    """Makes alerts with their reasons. For that, the transactions must keep the `raw_fields`."""

    def __init__(self, schema: Schema, settings: WorkerSettings) -> None:
        self._explainer = Explainer(schema)
        self._masks = Masks(settings)
        self._settings = settings
        self.raw_fields = RawFields(schema, settings).names

    def alerts(self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble) -> Iterator[Alert]:
        return self.explained(transactions, decisions, ensemble, np.flatnonzero(decisions.is_new_alert))

    def explained(
        self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble, rows: Array
    ) -> Iterator[Alert]:
        """These rows in the form of alerts, whatever was decided."""
        if not len(rows):
            return
        chosen = decisions[rows]
        raw_fields = self._masks.shown(transactions.source, rows)
        explanations: Sequence[Explanation | None] = [None] * len(rows)
        if self._settings.reasons:
            explanations = self._explainer.explain(ensemble, chosen, raw_fields, self._settings.reasons)
        shared_fields = _shared_fields(chosen, ensemble.version)
        rules = chosen.deciding_rules()
        for shared, explanation, raw, rule in zip(
            shared_fields, explanations, raw_fields, rules, strict=True
        ):
            yield Alert(  # type: ignore[misc]
                *shared,
                baseline=explanation.baseline if explanation else None,
                reasons=explanation.reasons if explanation else [],
                remainder=explanation.remainder if explanation else None,
                fields={name: raw[name] for name in self._settings.pass_through},
                rule=rule,
            )


def _shared_fields(decisions: Decisions, version: str) -> Iterator[tuple[Any, ...]]:
    """For each decision, the values of `_Decision`'s fields in their order."""
    times = np.datetime_as_string(decisions.time.view("datetime64[us]"), timezone="UTC")
    rows = zip(
        decisions.id.to_pylist(),
        times.tolist(),
        decisions.amount.tolist(),
        decisions.probability.tolist(),
        decisions.risk.tolist(),
        decisions.threshold.tolist(),
        strict=True,
    )
    is_cold_start = version == COLD_START
    actions = [ACTION_WORDS[action] for action in decisions.action.tolist()]
    return (
        (VERSION, *row, version, is_cold_start, action) for row, action in zip(rows, actions, strict=True)
    )
