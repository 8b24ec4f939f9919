"""A case keeps no features or entities, so a label that changes one looks its decision up in the log."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.features.signature import signature_words, signatures
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema

# Given places in the decision log, it yields the batches that are still there, in order.
Recall = Callable[[Array], Iterable[Decisions]]


@dataclass(frozen=True)
class Parties(Columns):
    """What evidence says of a transaction, apart from its time and its verdict."""

    id_hash: Array
    entities: Array
    signature: Array
    amount: Array

    @classmethod
    def to(cls, decisions: Decisions, schema: Schema) -> Self:
        return cls(decisions.id_hash, decisions.entities, signatures(decisions, schema), decisions.amount)

    @classmethod
    def none(cls, schema: Schema) -> Self:
        entities, signature = (
            np.empty((0, n), np.uint64) for n in (len(schema.entities), signature_words(schema))
        )
        return cls(np.empty(0, np.uint64), entities, signature, np.empty(0))


def looked_up(ids: Array, places: Array, recall: Recall) -> tuple[Array, Decisions] | None:
    """The rows of `ids` whose decisions are still in the log, and the first decision on each."""
    places, wanted = np.unique(places[places >= 0]), np.unique(ids)
    found = [logged[matched(logged.id_hash, wanted)[0]] for logged in (recall(places) if len(places) else ())]
    if not sum(map(len, found)):
        return None
    logged = Decisions.concat(found)
    known, first = np.unique(logged.id_hash, return_index=True)
    rows, at = matched(ids, known)
    return rows, logged[first[at]]


def matched(ids: Array, known: Array) -> tuple[Array, Array]:
    """The rows of `ids` that are among the sorted `known`, and where."""
    at = np.searchsorted(known, ids)
    rows = np.flatnonzero(known.take(at, mode="clip") == ids)
    return rows, at[rows]
