"""The second half of scoring: from features to a decision, by the rules or by P(fraud) × amount > cost."""

import numpy as np
import pyarrow as pa

from streamcs.columns.batches import HITS, Decisions, Features, Transactions
from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.rules.rulebook import Rulebook, with_effects
from streamcs.scoring.triage import Triage
from streamcs.settings import Settings


def stake_of(amount: Array, fraud_fee: float) -> Array:
    """What stopping a fraud would save. A refund or a zero amount puts nothing at stake."""
    return np.where(amount > 0, amount + fraud_fee, 0.0)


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
        facts = rows.id, rows.id_hash, rows.origin, rows.time, rows.amount, rows.entities, scored_at
        undecided = np.empty(len(rows)), np.zeros(len(rows), np.uint8), pa.nulls(len(rows), HITS)
        decisions = Decisions(features.numbers, features.categories, *facts, probability, stake, *undecided)
        hits = rulebook.hits(decisions, rows.source) if rulebook else None
        decisions = self.triage.applied_to(decisions, hits.ruling(len(rows)) if hits else None)
        if not hits:
            return decisions
        return decisions.having(hits=with_effects(hits, decisions, self._settings.cost).column(len(rows)))
