"""The second half of scoring: from features to a decision, by the rules or by P(fraud) × amount > cost."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.policy.policy import Policy
from streamcs.records.decisions import Decisions
from streamcs.records.rule_hits import Hits
from streamcs.records.transactions import Features, Mark, Transactions
from streamcs.rules.rulebook import Rulebook, with_effects
from streamcs.settings import Settings

_FACTS = ("id", "id_hash", "offset", "time", "amount", "entities", "marks")


def exposure_of(amount: Array, fraud_fee: float) -> Array:
    """What stopping a fraud would save. A refund or a zero amount puts nothing at stake."""
    return np.where(amount > 0, amount + fraud_fee, 0.0)


def challenged(decisions: Decisions, challenger: Ensemble, contest: str, cost: float) -> Decisions:
    """With a note of what another ensemble would have done, on the same features and under the same rules."""
    alert = challenger.probability(decisions) * decisions.exposure > cost
    if decisions.has_hits:
        ruling = Hits.on(decisions).ruling(len(decisions))
        alert = np.where(ruling, ruling > 0, alert)
    marks = decisions.marks | alert * np.uint8(Mark.CHALLENGER_ALERT)
    return decisions.having(marks=marks, contest=pa.repeat(contest, len(decisions)))


def decide(
    rows: Transactions,
    features: Features,
    ensemble: Ensemble,
    scored_at: Array,
    rulebook: Rulebook | None,
    triages: Sequence[tuple[Policy, slice]],
    settings: Settings,
) -> Decisions:
    """Each triage is that of the partition that its rows are in."""
    probability, exposure = ensemble.probability(features), exposure_of(rows.amount, settings.fraud_fee)
    facts = {name: getattr(rows, name) for name in _FACTS} | features.arrays()
    scores = {"scored_at": scored_at, "probability": probability, "exposure": exposure}
    decisions = Decisions.of(
        facts | scores | {"threshold": np.zeros(len(rows)), "outcome": np.zeros(len(rows), np.uint8)}
    )
    hits = rulebook.hits(decisions, rows.source) if rulebook else None
    ruling = hits.ruling(len(rows)) if hits else np.zeros(len(rows), np.int8)
    for triage, some in triages:
        triaged = triage.applied_to(decisions[some], ruling[some])
        for name in ("outcome", "threshold", "chance"):
            getattr(decisions, name)[some] = getattr(triaged, name)
    return (
        decisions.having(hits=with_effects(hits, decisions, settings.cost).column(len(rows)))
        if hits
        else decisions
    )
