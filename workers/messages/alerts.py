"""The alerts and scores that other programs read. docs/schemas/ is generated from these."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import COLD_START, Ensemble
from streamcs.ensemble.reasons import Explainer, Explanation, Reason
from streamcs.reading.values.text import MASK, rows_as_text
from streamcs.records.actions import OUTCOMES
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema, is_masked

from ..settings import WorkerSettings

VERSION = 1
encode = msgspec.json.Encoder().encode


class _Decision(msgspec.Struct, omit_defaults=True):
    version: int
    id: str
    time: str
    amount: float
    probability: float
    risk: float
    threshold: float | None
    ensemble: str
    cold_start: bool


class Score(_Decision):
    """The decision on one transaction. `threshold` is null when the budget was spent."""

    alert: bool
    outcome: str
    rule: str | None = None


class Alert(_Decision):
    """A transaction that is worth investigating. `id` is the transaction's, and is the message's key."""

    baseline: float | None
    reasons: list[Reason]
    remainder: float | None
    fields: dict[str, str | None]
    rule: str | None = None


def scores(decisions: Decisions, version: str) -> Iterator[Score]:
    columns = decisions.alert.tolist(), decisions.outcome.tolist(), decisions.deciding_rules()
    for common, alert, outcome, rule in zip(_common(decisions, version), *columns, strict=True):
        yield Score(*common, alert, OUTCOMES[outcome], rule)  # type: ignore[call-arg]


class AlertWriter:
    def __init__(self, schema: Schema, settings: WorkerSettings) -> None:
        self._explainer, self._settings = Explainer(schema), settings
        self.raw_fields = tuple(
            dict.fromkeys([*settings.pass_through, *(schema.categories if settings.reasons else ())])
        )

    def alerts(self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble) -> Iterator[Alert]:
        return self.explained(transactions, decisions, ensemble, np.flatnonzero(decisions.alert))

    def explained(
        self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble, rows: Array
    ) -> Iterator[Alert]:
        if not len(rows):
            return
        settings, decisions = self._settings, decisions[rows]
        sources = rows_as_text(transactions.source.take(rows)) if self.raw_fields else [{}] * len(rows)
        explanations: Sequence[Explanation | None] = [None] * len(rows)
        if settings.reasons:
            explanations = self._explainer.explain(ensemble, decisions, sources, settings.reasons)
        for common, why, source, rule in zip(
            _common(decisions, ensemble.version),
            explanations,
            sources,
            decisions.deciding_rules(),
            strict=True,
        ):
            fields = {
                name: MASK if is_masked(name, settings) else source[name] for name in settings.pass_through
            }
            explained = (why.baseline, why.reasons, why.remainder) if why else (None, [], None)
            yield Alert(*common, *explained, fields, rule)  # type: ignore[call-arg]


def _common(decisions: Decisions, version: str) -> Iterator[tuple[Any, ...]]:
    times = np.datetime_as_string(decisions.time.view("datetime64[us]"), timezone="UTC")
    columns = (times, decisions.amount, decisions.probability, decisions.risk, decisions.threshold)
    for row in zip(decisions.id.to_pylist(), *(column.tolist() for column in columns), strict=True):
        yield VERSION, *row, version, version == COLD_START
