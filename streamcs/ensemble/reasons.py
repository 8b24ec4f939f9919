"""Why a transaction got its probability, in the user's column names and in plain words."""

import math
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of, wordings
from streamcs.features.fields import in_local_words
from streamcs.features.group import Wording
from streamcs.features.links import summarised_by_links
from streamcs.features.plain_words import Phrase
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema

STRONGEST = 3
REPORTS = "@reports"  # the field of the reason that a segment's reports give
_DIGITS = 7


class Reason(msgspec.Struct, gc=False):
    field: str
    value: Any
    contribution: float
    text: str


class Explanation(msgspec.Struct):
    """The baseline, the reasons' contributions and the remainder add up to the probability."""

    baseline: float
    reasons: list[Reason]
    remainder: float


class _Sentence(NamedTuple):
    """A numeric feature's wording, with all but its value filled in."""

    field: str
    before: str
    say: Phrase
    after: str
    if_missing: str

    @classmethod
    def of(cls, field: str, wording: Wording, amount: str) -> Self:
        before, after = wording.present.split("{value}")
        names = {"entity": wording.entity, "amount": amount}
        return cls(
            field, before.format(**names), wording.say, after.format(**names), wording.missing.format(**names)
        )

    def reason(self, number: float, share: float) -> Reason:
        field, before, say, after, if_missing = self
        if math.isnan(number):
            return Reason(field, None, share, if_missing)
        return Reason(field, number, share, f"{before}{say(number)}{after}")


class Explainer:
    """Splits a decision's P among its features, and words the strongest of them."""

    def __init__(self, schema: Schema) -> None:
        self._layout = layout_of(schema)
        self._zone = schema.time_zone
        self._links = summarised_by_links(schema, self._layout.numbers)
        self._sentences = [_Sentence.of(*item, schema.amount) for item in wordings(schema).items()]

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
        for link, alike in self._links.items():  # one plain reason, in the place of several rates
            has_link = np.ix_(np.flatnonzero(decisions.numbers[:, link] > 0), np.array(alike, np.int64))
            shares[has_link[0].ravel(), link] += shares[has_link].sum(axis=1)
            shares[has_link] = 0
        rows, features = _strongest(shares if raising else -shares, most)
        # Features are numbered as in `contributions`: the numbers first, and then the categories.
        sentences = self._sentences
        is_number = features < len(sentences)
        numbers = np.zeros(len(rows))
        numbers[is_number] = _numbers_as_shown(decisions, rows[is_number], features[is_number])
        chosen_shares = shares[rows, features]

        reasons: list[list[Reason]] = [[] for _ in range(len(decisions))]
        lift = decisions.lift * raising
        for row in np.flatnonzero(lift).tolist():
            reasons[row].append(Reason(REPORTS, None, lift.item(row), decisions.lift_reason[row].as_py()))
        for row, feature, share, number in zip(
            rows.tolist(), features.tolist(), chosen_shares.tolist(), numbers.tolist(), strict=True
        ):
            if feature < len(sentences):
                reason = sentences[feature].reason(number, share)
                if self._zone:
                    time = decisions.time[row : row + 1]
                    reason.text = in_local_words(reason.field, time, self._zone) or reason.text
            else:
                category = feature - len(sentences)
                is_missing = not decisions.categories[row, category]
                reason = _category_reason(self._layout.categories[category], share, is_missing, sources[row])
            reasons[row].append(reason)
        explained = baseline + lift + np.bincount(rows, chosen_shares, len(decisions))
        remainders = (decisions.probability - explained).tolist()
        return list(map(Explanation, repeat(baseline), reasons, remainders))


def _strongest(strengths: Array, most: int) -> tuple[Array, Array]:
    """The rows and columns of each row's largest positive values, largest first."""
    remaining = strengths.copy()
    every_row = np.arange(len(remaining))
    columns = np.empty((len(remaining), most), np.int64)
    is_positive = np.empty(columns.shape, bool)
    for rank in range(most):
        columns[:, rank] = remaining.argmax(axis=1)
        is_positive[:, rank] = remaining[every_row, columns[:, rank]] > 0
        remaining[every_row, columns[:, rank]] = 0
    return is_positive.nonzero()[0], columns[is_positive]


def _numbers_as_shown(decisions: Decisions, rows: Array, features: Array) -> Array:
    """A feature has seven digits. The amount, which is the first, is known more exactly."""
    numbers = decisions.numbers[rows, features].astype(float)
    magnitude = np.log10(abs(numbers), out=np.zeros(len(numbers)), where=numbers != 0)
    decimals = _DIGITS - 1 - np.floor(magnitude)
    # Only whole powers of ten are exact, so one of these is 1.
    up = 10 ** decimals.clip(min=0)
    down = 10 ** (-decimals).clip(min=0)
    rounded = np.rint(numbers * up / down) * down / up
    return np.where(features == 0, decisions.amount[rows], rounded)


def _category_reason(field: str, share: float, is_missing: bool, source: Mapping[str, Any]) -> Reason:
    if is_missing:
        return Reason(field, None, share, f"{field} is missing")
    value = source.get(field)
    return Reason(field, value, share, f"its {field}" if value is None else f"{field} is {value}")
