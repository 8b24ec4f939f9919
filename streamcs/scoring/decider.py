"""The second half of scoring: from features to a decision, by the rules or by P(fraud) × amount > cost."""

import numpy as np
import pyarrow as pa

from streamcs.columns.batches import Decisions, Features, Mark, Transactions
from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.rules.hits import Hits
from streamcs.rules.rulebook import Rulebook, with_effects
from streamcs.scoring.triage import Triage
from streamcs.settings import Settings

_FACTS = ("id", "id_hash", "origin", "time", "amount", "entities", "marks")


def stake_of(amount: Array, fraud_fee: float) -> Array:
    """What stopping a fraud would save. A refund or a zero amount puts nothing at stake."""
    return np.where(amount > 0, amount + fraud_fee, 0.0)


def challenged(decisions: Decisions, challenger: Ensemble, contest: str, cost: float) -> Decisions:
    """With a note of what another ensemble would have done, on the same features and under the same rules."""
    alert = challenger.probability(decisions) * decisions.stake > cost
    if decisions.has_hits:
        ruling = Hits.on(decisions).ruling(len(decisions))
        alert = np.where(ruling, ruling > 0, alert)
    marks = decisions.marks | alert * np.uint8(Mark.CHALLENGER_ALERT)
    return decisions.having(marks=marks, contest=pa.repeat(contest, len(decisions)))


class Decider:
    """It keeps no features' state, so that several can judge the same features."""

    def __init__(self, settings: Settings, partition: int = 0, partitions: int = 1) -> None:
        self._settings, self.triage = settings, Triage(settings, partition, partitions)

    def decide(
        self,
        rows: Transactions,
        features: Features,
        ensemble: Ensemble,
        scored_at: Array,
        rulebook: Rulebook | None = None,
    ) -> Decisions:
        probability, stake = ensemble.probability(features), stake_of(rows.amount, self._settings.fraud_fee)
        facts = {name: getattr(rows, name) for name in _FACTS} | features.arrays()
        scores = {"scored_at": scored_at, "probability": probability, "stake": stake}
        decisions = Decisions.of(
            facts | scores | dict.fromkeys(("threshold", "outcome"), np.zeros(len(rows), np.uint8))
        )
        hits = rulebook.hits(decisions, rows.source) if rulebook else None
        decisions = self.triage.applied_to(decisions, hits.ruling(len(rows)) if hits else None)
        if not hits:
            return decisions
        return decisions.having(hits=with_effects(hits, decisions, self._settings.cost).column(len(rows)))
