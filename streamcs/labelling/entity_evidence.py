"""Turns a change to some cases into evidence about their entities, such as their cards and merchants."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.features.signature import signatures
from streamcs.labelling.ageing import AgeingDecisions
from streamcs.labelling.cases import Stage
from streamcs.labelling.terms import Change, Standing
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.schema import Schema


@dataclass(frozen=True)
class EntityFacts(Columns):
    """What evidence says of a transaction, apart from its time and its label."""

    id_hash: Array
    entities: Array
    signature: Array
    amount: Array

    @classmethod
    def about(cls, decisions: Decisions, schema: Schema) -> Self:
        if isinstance(decisions, AgeingDecisions):
            signature = decisions.signature
        else:
            signature = signatures(decisions, schema)
        return cls(decisions.id_hash, decisions.entities, signature, decisions.amount)


def evidence_of(change: Change, facts: EntityFacts, at: Array) -> Evidence:
    """A row for each case that now counts differently for its entities, which became known at `at`."""
    legitimate = _counts_as_legitimate(change.after) - _counts_as_legitimate(change.before)
    fraud = _counts_as_fraud(change.after) - _counts_as_fraud(change.before)
    evidence = Evidence(
        entities=facts.entities,
        signature=facts.signature,
        time=change.after.cases["time"],
        amount=facts.amount,
        legitimate=legitimate,
        fraud=fraud,
        at=at,
    )
    has_entities = facts.entities.shape[1] > 0
    return evidence[((legitimate != 0) | (fraud != 0)) & has_entities]


def _counts_as_fraud(standing: Standing) -> Array:
    """A fraud counts against its entities as soon as it has both its decision and its label."""
    is_decided = standing.cases["stage"] != Stage.WAITING
    return np.asarray(is_decided & standing.entries.is_fraud, np.int8)


def _counts_as_legitimate(standing: Standing) -> Array:
    """Any other transaction counts in their favour only after a wait."""
    has_waited = standing.cases["stage"] >= Stage.PRESUMED_LEGITIMATE
    return np.asarray(has_waited & ~standing.entries.is_fraud & ~standing.entries.is_unknown, np.int8)
