"""The scorer stage: transactions in, decisions out. It featurises, and then decides."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import Featuriser
from streamcs.features.stream_time import plausible
from streamcs.policy.policy import Policy
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.rule_hits import Hits
from streamcs.records.transactions import Transactions
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.scoring.decider import decide
from streamcs.settings import Settings


class Scorer:
    """Holds one partition's state. What all partitions share is passed in.

    With no member P is the base rate, so only 400 is worth an alert. Its repeat gets no second one.

    >>> rows = transactions(id=["a", "b", "b"], amount=[100, 400, 400])
    >>> ensemble = Ensemble({}, layout, "", base_rate=0.25)
    >>> decided = Scorer(schema, Settings()).score(rows, ensemble, EntityRisk(schema), rows.time)
    >>> decided.risk.tolist(), decided.alert.tolist()
    ([25.0, 100.0, 100.0], [False, True, False])
    >>> decided.numbers[:, layout.numbers.index("card@count_1h")].tolist()
    [0.0, 1.0, 2.0]
    """

    def __init__(self, schema: Schema, settings: Settings, partition: int = 0, partitions: int = 1) -> None:
        self.featuriser, self.triage = Featuriser(schema), Policy(settings, partition, partitions)
        self._settings = settings

    def score(
        self,
        rows: Transactions,
        ensemble: Ensemble,
        risk: EntityRisk,
        at: Array,
        news: Evidence | None = None,
        rulebook: Rulebook | None = None,
        activity: Array | None = None,
        owners: Sequence[tuple["Scorer", slice]] = (),
    ) -> Decisions:
        """Several partitions' rows cost less together. Then `owners` says whose each stretch is."""
        owners, time = owners or [(self, slice(None))], plausible(rows.time, at)
        seen = (
            owner.featuriser.velocity.observe(rows.entities[some], time[some], rows.amount[some])
            for owner, some in owners
        )
        velocity = [np.concatenate(columns) for columns in zip(*seen, strict=True)]
        features = self.featuriser.featurise(rows, time, velocity, risk, news, activity)
        triages = [(owner.triage, some) for owner, some in owners]
        return decide(rows, features, ensemble, at, rulebook, triages, self._settings)

    def replay(self, logged: Decisions) -> None:
        """Reach the state that these decisions led to, whatever today's settings would make of them."""
        time = plausible(logged.time, logged.scored_at)
        self.featuriser.velocity.observe(logged.entities, time, logged.amount)
        self.triage.applied_to(logged, Hits.on(logged).ruling(len(logged)), logged.outcome)

    def arrays(self) -> dict[str, Array]:
        velocity, triage = self.featuriser.velocity, self.triage
        return (
            nest("velocity", velocity.arrays())
            | nest("triage", triage.arrays())
            | self.featuriser.activity.arrays()
        )

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.featuriser.velocity.load(part("velocity", arrays))
        self.triage.load(part("triage", arrays))
        self.featuriser.activity.load(arrays)
