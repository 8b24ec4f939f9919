"""The scorer stage: transactions in, decisions out."""

from collections.abc import Mapping

import numpy as np

from streamcs.batches import Decisions, Evidence, Features, Transactions
from streamcs.compiled import Array
from streamcs.features.calendar import own_numbers
from streamcs.features.clock import plausible
from streamcs.features.risk import EntityRisk
from streamcs.features.signature import signatures
from streamcs.features.velocity import Velocity
from streamcs.learning.ensemble import Ensemble
from streamcs.packing import nest, part
from streamcs.policy import Policy
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.triage import Triage


class Scorer:
    """Holds one partition's state. The ensemble and the entity risk are shared, so they are passed in."""

    def __init__(self, schema: Schema, settings: Settings, partition: int = 0, partitions: int = 1) -> None:
        self.velocity = Velocity(schema.local_entities)
        self._layout = schema.layout
        self._policy = Policy(settings.cost, settings.fraud_fee)
        self._triage = Triage(settings, partition, partitions)

    def score(
        self,
        transactions: Transactions,
        ensemble: Ensemble,
        risk: EntityRisk,
        scored_at: Array,
        arriving: Evidence | None = None,
    ) -> Decisions:
        entities, amount = transactions.entities, transactions.amount
        time = plausible(transactions.time, scored_at)
        own = Features(own_numbers(transactions), transactions.categories)
        numbers = np.hstack(
            [
                own.numbers,
                self.velocity.observe(entities, time, amount),
                risk.look_up(entities, signatures(own, self._layout), time, amount, arriving),
            ]
        )
        probability = ensemble.probability(Features(numbers, transactions.categories))
        stake = self._policy.stake(amount)
        outcome, threshold = self._triage.decide(probability * stake, time, transactions.id_hash, entities)
        return Decisions(
            numbers=numbers,
            categories=transactions.categories,
            id=transactions.id,
            id_hash=transactions.id_hash,
            origin=transactions.origin,
            time=transactions.time,
            amount=amount,
            entities=entities,
            scored_at=scored_at,
            probability=probability,
            stake=stake,
            threshold=threshold,
            outcome=outcome,
        )

    def recall(self, decisions: Decisions) -> None:
        """Reach the state that making these logged decisions led to."""
        time = plausible(decisions.time, decisions.scored_at)
        self.velocity.observe(decisions.entities, time, decisions.amount)
        self._triage.decide(decisions.risk, time, decisions.id_hash, decisions.entities)

    def arrays(self) -> dict[str, Array]:
        return nest("velocity", self.velocity.arrays()) | nest("triage", self._triage.arrays())

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.velocity.load(part("velocity", arrays))
        self._triage.load(part("triage", arrays))
