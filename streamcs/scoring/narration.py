"""Says in a sentence why a transaction got an alert, or why it did not."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.reasons import Explainer
from streamcs.output import money
from streamcs.reading.values.text import rows_as_text
from streamcs.records.decisions import Decisions, Outcome
from streamcs.records.rule_hits import deciding_rules
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema

_WITHHELD = {
    Outcome.DUPLICATE: "Its id had an alert already.",
    Outcome.REPEAT: "suppress_repeats held it back, after an earlier alert.",
    Outcome.HELD_OUT: "The hold-out let it through.",
}


class Narrator:
    def __init__(self, schema: Schema) -> None:
        self._explainer, self.raw_fields = Explainer(schema), schema.categories

    def of_rows(
        self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble, chosen: Array
    ) -> list[str]:
        """Blank but for those chosen, since a sentence costs far more than a decision."""
        sentences = np.full(len(decisions), "", object)
        if len(rows := np.flatnonzero(chosen)):
            sources = rows_as_text(transactions.source.take(rows)) if self.raw_fields else [{}] * len(rows)
            sentences[rows] = self.sentences(decisions[rows], ensemble, sources)
        return list(sentences)

    def sentences(
        self, decisions: Decisions, ensemble: Ensemble, sources: Sequence[Mapping[str, Any]]
    ) -> list[str]:
        sentences, rules = [""] * len(decisions), deciding_rules(decisions)
        for way, verb in ((1, "Raised"), (-1, "Held down")):
            rows = np.flatnonzero((decisions.outcome == Outcome.PASSED) == (way < 0))
            explained = self._explainer.explain(
                ensemble, decisions[rows], [sources[row] for row in rows.tolist()], way=way
            )
            for row, explanation in zip(rows.tolist(), explained, strict=True):
                why = "; ".join(reason.text for reason in explanation.reasons)
                why = (
                    f"{verb} by: {why}."
                    if why
                    else "Nothing moved P much."
                    if ensemble.members
                    else "P is the base rate: there is no member yet."
                )
                sentences[row] = _sentence(
                    decisions,
                    row,
                    f"Decided by the rule {rules[row]}." if rules[row] else why,
                    bool(rules[row]),
                )
        return sentences


def _sentence(decisions: Decisions, row: int, why: str, is_ruled: bool) -> str:
    outcome, exposure, bar = (
        Outcome(decisions.outcome.item(row)),
        decisions.exposure.item(row),
        decisions.threshold.item(row),
    )
    probability = decisions.probability.item(row)
    if outcome == Outcome.OVER_BUDGET:
        cause = (
            "no slot was left"
            if np.isinf(bar)
            else f"its risk was {money(probability * exposure)}, and the bar was {money(bar)}"
        )
        return f"The budget dropped it: {cause}. {why}"
    if outcome != Outcome.PASSED or is_ruled:
        return f"{_WITHHELD.get(outcome, '')} {why}".strip()
    if exposure <= bar:
        return "It was too small to pay for an alert."
    return f"P was {probability:.2g}, and an alert needed {bar / exposure:.2g}. {why}"
