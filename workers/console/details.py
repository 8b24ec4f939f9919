"""All that a case says of one decision: its reasons, the rules that hit, and its fields."""

import math
from collections.abc import Mapping, Sequence

import msgspec

from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.reasons import Explainer
from streamcs.features.featuriser import layout_of
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema
from streamcs.scoring.narration import Narrator

_REASONS_FOR = 5
_REASONS_AGAINST = 2
_LEAST_SHARE_OF_THE_STRONGEST = 0.01

RawFields = Mapping[str, str | None]


class Share(msgspec.Struct, array_like=True):
    """A reason, and how much it added to P."""

    text: str
    contribution: float


class RuleHit(msgspec.Struct, array_like=True):
    rule: str
    action: int
    is_shadow: bool


class Details(msgspec.Struct):
    """What a case's page says of one decision."""

    why: str
    ensemble: str
    risk: float
    rule: str | None  # the one that decided
    rule_hits: list[RuleHit]
    shares: list[Share]
    fields: dict[str, str | None]  # masked, with None for a blank

    @property
    def headline(self) -> str:
        """The reasons in as few words as a row of the queue has room for."""
        if self.rule:
            return f"the rule {self.rule}"
        raising = [share.text for share in self.shares if share.contribution > 0]
        return "; ".join(raising[:2]) or self.why


def details_of(
    decisions: Decisions,
    schema: Schema,
    version: str,
    ensemble: Ensemble | None,
    raw_fields: Sequence[RawFields],
) -> list[Details]:
    """`ensemble` is the one of that `version`, or None if its members are no longer kept."""
    sentences = ["The members that scored it are no longer kept."] * len(decisions)
    shares: list[list[Share]] = [[] for _ in raw_fields]
    if ensemble:
        sentences = Narrator(schema).sentences(decisions, ensemble, raw_fields)
        shares = _shares(decisions, schema, ensemble, raw_fields)
    rules = decisions.deciding_rules()
    rule_hits = _rule_hits(decisions)
    return [
        Details(
            why=sentences[row],
            ensemble=version,
            risk=risk,
            rule=rules[row],
            rule_hits=rule_hits[row],
            shares=shares[row],
            fields=dict(raw_fields[row]) | _numeric_fields(decisions, row, schema),
        )
        for row, risk in enumerate(decisions.risk.tolist())
    ]


def _shares(
    decisions: Decisions, schema: Schema, ensemble: Ensemble, raw_fields: Sequence[RawFields]
) -> list[list[Share]]:
    explainer = Explainer(schema)
    raising = explainer.explain(ensemble, decisions, raw_fields, _REASONS_FOR, raising=True)
    lowering = explainer.explain(ensemble, decisions, raw_fields, _REASONS_AGAINST, raising=False)
    shares = []
    for up, down in zip(raising, lowering, strict=True):
        reasons = [*up.reasons, *down.reasons]
        strongest = max((abs(reason.contribution) for reason in reasons), default=0)
        least = _LEAST_SHARE_OF_THE_STRONGEST * strongest
        notable = [reason for reason in reasons if abs(reason.contribution) >= least]
        shares.append([Share(reason.text, round(reason.contribution, 6)) for reason in notable])
    return shares


def _rule_hits(decisions: Decisions) -> list[list[RuleHit]]:
    by_row: list[list[RuleHit]] = [[] for _ in range(len(decisions))]
    if decisions.has_hits:
        hits = decisions.rule_hits()
        for at, rule in enumerate(hits.rule.to_pylist()):
            by_row[hits.row[at]].append(RuleHit(rule, hits.action.item(at), hits.shadow.item(at)))
    return by_row


def _numeric_fields(decisions: Decisions, row: int, schema: Schema) -> dict[str, str | None]:
    """The payment's own numbers, which follow the amount among the features."""
    layout = layout_of(schema)
    own = slice(1, layout.fields)
    numbers = zip(layout.numbers[own], decisions.numbers[row, own].tolist(), strict=True)
    return {name: None if math.isnan(number) else f"{number:.7g}" for name, number in numbers}
