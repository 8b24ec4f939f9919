"""Turns decisions and labels into training examples. A chargeback becomes one in `labelled_examples`."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.labelling.terms import Standing
from streamcs.ledger.entries import Entries
from streamcs.records.decisions import Decisions
from streamcs.records.examples import Examples, Kind
from streamcs.records.labels import Label


def training_label(entries: Entries) -> Array:
    """FRAUD, UNKNOWN or NONE. To the trainer a legitimate row is one with no report, weighed by its age."""
    return np.select([entries.is_unteachable, entries.is_fraud], [Label.UNKNOWN, Label.FRAUD], Label.NONE)


def labelled_examples(
    decisions: Decisions, standing: Standing, labelled_at: Array, stream_time: int
) -> Examples:
    """Each decision's features as they were scored, with the label that its case has now.

    A label that gives no time of its own is taken to have come at `stream_time`, if that is known.
    """
    time = standing.cases["time"].copy()
    entries = standing.entries
    at = np.where(labelled_at == NEVER, stream_time if stream_time < NEVER else time, labelled_at)
    weight = entries.weight
    return Examples(
        numbers=decisions.numbers,
        categories=decisions.categories,
        amount=decisions.amount,
        fraud=entries.is_fraud,
        at=np.maximum(time, at),
        kind=np.where(entries.is_unteachable, np.int8(Kind.WITHDRAWAL), np.int8(Kind.CORRECTION)),
        id_hash=decisions.id_hash,
        time=time,
        action=entries.action,
        chance=(weight > 0) / np.maximum(weight, 1),  # zero for a payment that others stand for
        probability=decisions.ensemble_probability.astype(np.float32),
    )


def open_examples(decisions: Decisions, standing: Standing, labelled_at: Array, stream_time: int) -> Examples:
    """A row with no report for each new decision, followed at once by a report that came before it."""
    labelled = labelled_examples(decisions, standing, labelled_at, stream_time)
    opened = labelled.having(
        kind=np.full(len(labelled), Kind.OPEN, np.int8),
        fraud=np.zeros(len(labelled), bool),
        at=labelled.time,
    )
    is_known = labelled.kind != Kind.WITHDRAWAL
    if is_known.all() and not labelled.fraud.any():
        return opened
    examples = Examples.concat([opened[is_known], labelled[labelled.fraud]])
    decision_rows = np.append(np.flatnonzero(is_known), np.flatnonzero(labelled.fraud))
    return examples[np.argsort(decision_rows, kind="stable")]


def settled_examples(decisions: Decisions, standing: Standing, matured_at: Array) -> Examples:
    """A final example for each mature decision that the trainer did not get when it was made."""
    is_due = ~standing.cases["is_example"] & ~standing.entries.is_unknown
    due = decisions[is_due]
    return Examples.settled(
        due.numbers, due.categories, due.amount, standing.entries.is_fraud[is_due], matured_at[is_due]
    )
