"""Says in a sentence why a transaction got an alert, or why it did not."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.reasons import Explainer
from streamcs.intake.masks import Masks
from streamcs.output import money
from streamcs.records.actions import Action, ActionReason
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema

_SUPPRESSED = {
    ActionReason.DUPLICATE: "Its id had this alert already.",
    ActionReason.FALLBACK: "The decision came too late, so the caller was given the fallback.",
    ActionReason.REPEAT: "suppress_repeats held it back, after an earlier alert.",
    ActionReason.HELD_OUT: "The hold-out let it through.",
}
_OTHER_ALERTS = {Action.STEP_UP: "It got a step-up.", Action.DECLINE: "It was declined."}


class Narrator:
    """Puts decisions into sentences."""

    def __init__(self, schema: Schema, masks: Masks | None = None) -> None:
        self._explainer = Explainer(schema)
        self._masks = masks or Masks()
        # A decision has only their hashes, and a sentence needs the words.
        self.raw_fields = schema.categories

    def of_rows(
        self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble, chosen: Array
    ) -> Array:
        """A sentence for each chosen row and a blank for the rest, since one costs more than a decision."""
        sentences = np.full(len(decisions), "", object)
        rows = np.flatnonzero(chosen)
        if len(rows):
            sources = self._masks.shown(transactions.source, rows)
            sentences[rows] = self.sentences(decisions[rows], ensemble, sources)
        return sentences

    def sentences(
        self, decisions: Decisions, ensemble: Ensemble, sources: Sequence[Mapping[str, Any]]
    ) -> list[str]:
        """A sentence for every decision. `sources` holds each one's raw fields."""
        causes = self._causes(decisions, ensemble, sources)
        for row, rule in enumerate(decisions.deciding_rules()):
            if rule:
                causes[row] = f"Decided by the rule {rule}."
        return [_sentence(decisions, row, cause) for row, cause in enumerate(causes)]

    def _causes(
        self, decisions: Decisions, ensemble: Ensemble, sources: Sequence[Mapping[str, Any]]
    ) -> list[str]:
        """What raised P where a transaction was worth an alert, and what held it down elsewhere."""
        if not ensemble.members and not decisions.lift.any():
            return ["P is the base rate: there is no member yet."] * len(decisions)
        causes = ["Nothing moved P much."] * len(decisions)
        for is_raised, verb in ((True, "Raised"), (False, "Held down")):
            rows = np.flatnonzero(decisions.was_worth_an_alert == is_raised)
            their_sources = [sources[row] for row in rows.tolist()]
            explanations = self._explainer.explain(
                ensemble, decisions[rows], their_sources, raising=is_raised
            )
            for row, explanation in zip(rows.tolist(), explanations, strict=True):
                if explanation.reasons:
                    causes[row] = f"{verb} by: {'; '.join(reason.text for reason in explanation.reasons)}."
        return causes


def _sentence(decisions: Decisions, row: int, cause: str) -> str:
    reason = ActionReason(decisions.reason.item(row))
    probability = decisions.probability.item(row)
    exposure = decisions.exposure.item(row)
    threshold = decisions.threshold.item(row)
    action = Action(decisions.action.item(row))
    if action in _OTHER_ALERTS:
        cause = f"{_OTHER_ALERTS[action]} {cause}"
    if reason == ActionReason.OVER_BUDGET and np.isinf(threshold):
        return f"The budget dropped it: no slot was left. {cause}"
    if reason == ActionReason.OVER_BUDGET:
        risk = money(probability * exposure)
        return f"The budget dropped it: its risk was {risk}, and the bar was {money(threshold)}. {cause}"
    if reason in _SUPPRESSED:
        return f"{_SUPPRESSED[reason]} {cause}"
    if reason == ActionReason.RULE or action != Action.APPROVE:
        return cause
    if exposure <= threshold:
        return "It was too small to pay for an alert."
    return f"P was {probability:.2g}, and an alert needed {threshold / exposure:.2g}. {cause}"
