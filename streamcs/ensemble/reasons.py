"""Why a transaction got its probability, in the user's column names and in plain words."""

import math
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
    """Splits a decision's P among its features, and words the strongest of them."""

    def __init__(self, schema: Schema) -> None:
        self._layout = layout_of(schema)
        self._wordings = wordings(schema)
        self._amount = schema.amount

    def explain(
        self,
        ensemble: Ensemble,
        decisions: Decisions,
        sources: Sequence[Mapping[str, Any]],
        most: int = STRONGEST,
        *,
        raising: bool = True,
    ) -> list[Explanation]:
        """The reasons are what raised P or, if not `raising`, what held it down.

        `sources` holds each record's raw fields, since a decision has only the hashes of categories.
        """
        baseline, shares = ensemble.contributions(decisions)
        strengths = shares if raising else -shares
        strongest = np.argsort(-strengths, axis=1, kind="stable")[:, :most].tolist()
        explanations = []
        for row, probability in enumerate(decisions.probability.tolist()):
            reasons = [
                self._reason(feature, shares.item(row, feature), decisions, row, sources[row])
                for feature in strongest[row]
                if strengths.item(row, feature) > 0
            ]
            explained = baseline + sum(reason.contribution for reason in reasons)
            explanations.append(Explanation(baseline, reasons, remainder=probability - explained))
        return explanations

    def _reason(
        self, feature: int, share: float, decisions: Decisions, row: int, source: Mapping[str, Any]
    ) -> Reason:
        """Features are numbered as in `contributions`: the numbers first, and then the categories."""
        category = feature - len(self._layout.numbers)
        if category >= 0:
            is_missing = not decisions.categories[row, category]
            return _category_reason(self._layout.categories[category], share, is_missing, source)
        if feature == 0:  # the amount, which the features hold with less precision
            number = decisions.amount.item(row)
        else:
            number = float(f"{decisions.numbers.item(row, feature):.7g}")
        return self._number_reason(self._layout.numbers[feature], share, number)

    def _number_reason(self, field: str, share: float, number: float) -> Reason:
        wording = self._wordings[field]
        if math.isnan(number):
            return Reason(field, None, share, wording.missing.format(entity=wording.entity))
        day = _WEEKDAYS[int(number) - 1] if field == "@weekday" else ""
        text = wording.present.format(value=number, day=day, entity=wording.entity, amount=self._amount)
        return Reason(field, number, share, text)


def _category_reason(field: str, share: float, is_missing: bool, source: Mapping[str, Any]) -> Reason:
    if is_missing:
        return Reason(field, None, share, f"{field} is missing")
    value = source.get(field)
    return Reason(field, value, share, f"the value of {field}" if value is None else f"{field} is {value}")
