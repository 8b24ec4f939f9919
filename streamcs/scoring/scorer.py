"""The scorer stage: transactions in, decisions out. It works out features, then P, and asks the policy."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import Featuriser
from streamcs.intake.stream_time import capped
from streamcs.policy.policy import Policy
from streamcs.policy.what_if import with_effects
from streamcs.records.actions import NO_RULE
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.transactions import Transactions
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.scoring.raw_fields import RawFields
from streamcs.settings import Settings


class PartitionRows(NamedTuple):
    """A stretch of a batch that comes from one partition, and that partition's scorer."""

    scorer: "Scorer"
    rows: slice


class Scorer:
    """Holds one partition's state: its cards' velocity and its policy. What all share is passed in.

    With no member P is the base rate, so only 400 is worth an alert. Its duplicate raises no second one.

    >>> rows = transactions(id=["a", "b", "b"], amount=[100, 400, 400])
    >>> ensemble = Ensemble({}, layout, "", base_rate=0.25)
    >>> decided = Scorer(schema, Settings()).score(rows, ensemble, EntityRisk(schema), rows.time)
    >>> decided.risk.tolist(), decided.is_new_alert.tolist()
    ([25.0, 100.0, 100.0], [False, True, False])
    >>> decided.numbers[:, layout.numbers.index("card@count_1h")].tolist()
    [0.0, 1.0, 2.0]
    """

    def __init__(self, schema: Schema, settings: Settings) -> None:
        self.featuriser = Featuriser(schema)
        self.policy = Policy(settings)
        self.raw_fields = RawFields(schema, settings)

    def score(
        self,
        transactions: Transactions,
        ensemble: Ensemble,
        entity_risk: EntityRisk,
        scored_at: Array,
        *,
        rulebook: Rulebook | None = None,
        evidence: Evidence | None = None,
        activity: Callable[[], Array] | None = None,
        partitions: Sequence[PartitionRows] = (),
        with_incidents: Callable[[Decisions], Decisions] = lambda scored: scored,
    ) -> Decisions:
        """Decide on each transaction.

        The engine gives the `evidence` that becomes known while these are scored. A worker scores several
        `partitions` in one call, which costs less, and `activity` gives the features that they share.
        `with_incidents` adds what the watcher knows, before the rules and the policy see P.
        """
        partitions = partitions or [PartitionRows(self, slice(None))]
        prices = self.policy.prices

        time = capped(transactions.time, scored_at)
        velocity = _velocity(transactions, time, partitions)
        features = self.featuriser.featurise(transactions, time, velocity, entity_risk, evidence, activity)
        probability = ensemble.probability(features)
        exposure = prices.exposure(transactions.amount)
        scored = Decisions.undecided(transactions, features, scored_at, probability, exposure)

        scored = with_incidents(scored)
        hits = rulebook.hits(scored, transactions.source) if rulebook else None
        rule_actions = hits.rule_actions(len(scored)) if hits else np.full(len(scored), NO_RULE, np.int8)
        choices = self.policy.wanted(scored, rule_actions)
        for scorer, rows in partitions:
            scorer.policy.restrain(choices[rows], scored[rows])  # in place
        decisions = choices.applied_to(scored)
        if hits:
            hits = with_effects(hits, decisions, prices)
            decisions = decisions.having(hits=hits.as_column(len(decisions)))
        return self.raw_fields.kept_with(decisions, transactions.source)

    def replay(self, logged: Decisions) -> None:
        """Reach the state that these decisions led to, without deciding on them again."""
        logged = logged.subset(np.flatnonzero(~logged.is_correction))
        time = capped(logged.time, logged.scored_at)
        self.featuriser.velocity.observe(logged.entities, time, logged.amount)
        self.policy.replay(logged)

    def arrays(self) -> dict[str, Array]:
        return {
            **nest("velocity", self.featuriser.velocity.arrays()),
            **nest("triage", self.policy.arrays()),
            **self.featuriser.activity.arrays(),
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.featuriser.velocity.load(part("velocity", arrays))
        self.policy.load(part("triage", arrays))
        self.featuriser.activity.load(arrays)


def _velocity(transactions: Transactions, time: Array, partitions: Sequence[PartitionRows]) -> list[Array]:
    """The velocity features of each entity that is local to a partition."""
    by_partition = [
        scorer.featuriser.velocity.observe(transactions.entities[rows], time[rows], transactions.amount[rows])
        for scorer, rows in partitions
    ]
    return [np.concatenate(of_one_entity) for of_one_entity in zip(*by_partition, strict=True)]
