"""The second half of scoring: from features to a decision, by P(fraud) × amount > cost."""

import numpy as np

from streamcs.columns.batches import Decisions, Features, Transactions
from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.stream_time import plausible
from streamcs.scoring.triage import Triage
from streamcs.settings import Settings


def stake_of(amount: Array, fraud_fee: float) -> Array:
    """What stopping a fraud would save. A refund or a zero amount puts nothing at stake."""
    return np.where(amount > 0, amount + fraud_fee, 0.0)


class Decider:
    """It keeps no features' state, so that several can judge the same features."""

    def __init__(self, settings: Settings, partition: int = 0, partitions: int = 1) -> None:
        self._fraud_fee, self.triage = settings.fraud_fee, Triage(settings, partition, partitions)

    def decide(
        self, rows: Transactions, features: Features, ensemble: Ensemble, scored_at: Array
    ) -> Decisions:
        probability, stake = ensemble.probability(features), stake_of(rows.amount, self._fraud_fee)
        time = plausible(rows.time, scored_at)
        outcome, threshold = self.triage.decide(probability * stake, time, rows.id_hash, rows.entities)
        facts = rows.id, rows.id_hash, rows.origin, rows.time, rows.amount, rows.entities, scored_at
        return Decisions(
            features.numbers, features.categories, *facts, probability, stake, threshold, outcome
        )
