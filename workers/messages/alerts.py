"""The alerts and scores that other programs read. docs/schemas/ is generated from these."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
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


class _Unexplained(msgspec.Struct):
    """What an alert has in place of an explanation when `reasons` is zero."""

    baseline: None = None
    reasons: list[Reason] = []
    remainder: None = None


def scores(decisions: Decisions, version: str) -> Iterator[Score]:
    """A score for each decision. `version` is that of the ensemble that made them."""
    return map(
        Score,
        *_shared_columns(decisions, version),
        decisions.alert.tolist(),
        [OUTCOMES[outcome] for outcome in decisions.outcome.tolist()],
        decisions.deciding_rules(),
    )


class AlertWriter:
    """Makes alerts with their reasons. For that, the transactions must keep the `raw_fields`."""

    def __init__(self, schema: Schema, settings: WorkerSettings) -> None:
        self._explainer = Explainer(schema)
        self._masks = Masks(settings)
        self._settings = settings
        self.raw_fields = RawFields(schema, settings).names

    def alerts(self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble) -> Iterator[Alert]:
        """One for each decision that is a new alert, in their order."""
        rows = np.flatnonzero(decisions.is_new_alert)
        if not len(rows):
            return iter(())
        return self.alerts_on(decisions[rows], ensemble, self._masks.shown(transactions.source, rows))

    def alerts_on(
        self, chosen: Decisions, ensemble: Ensemble, raw_fields: list[dict[str, str | None]]
    ) -> Iterator[Alert]:
        """One for each of these decisions, whose raw fields have been masked."""
        explanations = self._explain(chosen, ensemble, raw_fields)
        passed_through = self._settings.pass_through
        return map(
            Alert,
            *_shared_columns(chosen, ensemble.version),
            [explanation.baseline for explanation in explanations],
            [explanation.reasons for explanation in explanations],
            [explanation.remainder for explanation in explanations],
            [{name: raw.get(name) for name in passed_through} for raw in raw_fields],
            chosen.deciding_rules(),
        )

    def reasons(
        self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble, rows: Array
    ) -> list[list[Reason]]:
        """The reasons for the P of these rows, whatever was decided."""
        raw_fields = self._masks.shown(transactions.source, rows)
        return [one.reasons for one in self._explain(decisions.subset(rows), ensemble, raw_fields)]

    def _explain(
        self, decisions: Decisions, ensemble: Ensemble, raw_fields: list[dict[str, str | None]]
    ) -> Sequence[Explanation | _Unexplained]:
        if not self._settings.reasons:
            return [_Unexplained()] * len(decisions)
        return self._explainer.explain(ensemble, decisions, raw_fields, self._settings.reasons)


def _shared_columns(decisions: Decisions, version: str) -> list[Iterable[Any]]:
    """The values of each of `_Decision`'s fields, in their order."""
    return [
        repeat(VERSION),
        decisions.id.to_pylist(),
        np.datetime_as_string(decisions.time.view("datetime64[us]"), timezone="UTC").tolist(),
        decisions.amount.tolist(),
        decisions.probability.tolist(),
        decisions.risk.tolist(),
        decisions.threshold.tolist(),
        repeat(version),
        repeat(version == COLD_START),
        [ACTION_WORDS[action] for action in decisions.action.tolist()],
    ]
