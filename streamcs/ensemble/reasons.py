"""Why a transaction got its probability, in the user's column names and in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of, wordings
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema

STRONGEST = 3
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class Reason(msgspec.Struct):
    field: str
    value: Any
    contribution: float
    text: str


class Explanation(msgspec.Struct):
    """The baseline, the reasons' contributions and the remainder add up to the probability."""

    baseline: float
    reasons: list[Reason]
    remainder: float


class Explainer:
    def __init__(self, schema: Schema) -> None:
        self._layout, self._wordings, self._amount = layout_of(schema), wordings(schema), schema.amount
        self._fields = (*self._layout.numbers, *self._layout.categories)

    def explain(
        self,
        ensemble: Ensemble,
        decisions: Decisions,
        sources: Sequence[Mapping[str, Any]],
        most: int = STRONGEST,
        way: int = 1,
    ) -> list[Explanation]:
        """`sources` holds each record's fields as they came, since a decision has only categories' hashes.

        The reasons are what raised P or, if `way` is -1, what held it down.
        """
        baseline, shares = ensemble.contributions(decisions)
        strongest = np.argsort(-way * shares, axis=1, kind="stable")[:, :most].tolist()
        explanations = []
        for row, probability in enumerate(decisions.probability.tolist()):
            reasons = [
                self._reason(feature, share, decisions, row, sources[row])
                for feature in strongest[row]
                if (share := shares.item(row, feature)) * way > 0
            ]
            explained = baseline + sum(reason.contribution for reason in reasons)
            explanations.append(Explanation(baseline, reasons, probability - explained))
        return explanations

    def _reason(
        self, feature: int, share: float, decisions: Decisions, row: int, source: Mapping[str, Any]
    ) -> Reason:
        field, category = self._fields[feature], feature - len(self._layout.numbers)
        if category >= 0:
            if not decisions.categories[row, category]:
                return Reason(field, None, share, f"{field} is missing")
            value = source.get(field)
            return Reason(
                field, value, share, f"the value of {field}" if value is None else f"{field} is {value}"
            )
        present, missing, entity = self._wordings[field]
        number = decisions.numbers.item(row, feature) if feature else decisions.amount.item(row)
        if number != number:
            return Reason(field, None, share, missing.format(entity=entity))
        number = float(f"{number:.7g}") if feature else number
        day = _WEEKDAYS[int(number) - 1] if field == "@weekday" else ""
        text = present.format(value=number, day=day, entity=entity, amount=self._amount)
        return Reason(field, number, share, text)
