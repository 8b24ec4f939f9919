"""Verdicts from the console, which are kept apart from a transaction's other labels.

A chargeback outranks a verdict, and a verdict outranks any other label. So it does not matter which comes
first, and taking a verdict back uncovers exactly what was there before it.
"""

from enum import IntEnum

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.labels import Label, Labels, keeping_frauds

# A case keeps both in one byte: the other label in its low bits, and the verdict's label above them.
_SHIFT = 4
_OTHER_LABEL = 0b1111
_IS_VERDICT = 64


class Verdict(IntEnum):
    """The values that stand for verdicts in a batch of labels."""

    NONE = _IS_VERDICT + Label.NONE  # the analyst is unsure, or has taken the verdict back
    LEGITIMATE = _IS_VERDICT + Label.LEGITIMATE
    FRAUD = _IS_VERDICT + Label.FRAUD


# In the labels topic, a verdict from the console has this field, with one of these words.
VERDICT_FIELD = "analyst_verdict"
VERDICT_WORDS = {
    "fraud": Verdict.FRAUD,
    "legitimate": Verdict.LEGITIMATE,
    "unsure": Verdict.NONE,
    "withdrawn": Verdict.NONE,
}


def are_verdicts(labels: Labels) -> Array:
    return np.asarray(labels.label >= Verdict.NONE)


def verdict_in(kept: Array) -> Array:
    """The `Verdict` in each of these bytes of cases."""
    return np.asarray(_IS_VERDICT + (kept >> _SHIFT))


def other_label_in(kept: Array) -> Array:
    """The label that each has from elsewhere, such as a chargeback."""
    return np.asarray(kept & _OTHER_LABEL)


def label_that_stands(kept: Array) -> Array:
    """The label by which each is booked and learned from."""
    other = other_label_in(kept)
    by_verdict = kept >> _SHIFT
    return np.where((other == Label.FRAUD) | (by_verdict == Label.NONE), other, by_verdict)


def as_kept(labels: Labels, earlier: Array) -> Labels:
    """The labels, each as the byte that its case has after it. `earlier` is that byte before the batch.

    A chargeback stands against a later verdict, and against the undoing of that verdict.

    >>> label = np.array([Verdict.FRAUD, Verdict.NONE, Label.FRAUD, Verdict.LEGITIMATE, Verdict.NONE], "i1")
    >>> labels = Labels(np.ones(5, np.uint64), label, at=np.zeros(5, int), time=np.zeros(5, int))
    >>> kept = as_kept(labels, earlier=np.zeros(5, np.int8)).label
    >>> [Label(label).name for label in label_that_stands(kept)]
    ['FRAUD', 'NONE', 'FRAUD', 'FRAUD', 'FRAUD']
    """
    is_verdict = are_verdicts(labels)
    others = keeping_frauds(labels[~is_verdict], other_label_in(earlier[~is_verdict]))
    kept = labels.label.copy()
    kept[~is_verdict] = others.label | (earlier[~is_verdict] & ~_OTHER_LABEL)

    latest: dict[int, int] = {}
    for row in np.flatnonzero(np.isin(labels.id_hash, labels.id_hash[is_verdict])).tolist():
        id_hash = labels.id_hash.item(row)
        before = latest.get(id_hash, earlier.item(row))
        if is_verdict[row]:
            kept[row] = (labels.label.item(row) - _IS_VERDICT) << _SHIFT | before & _OTHER_LABEL
        else:
            kept[row] = before & ~_OTHER_LABEL | kept.item(row) & _OTHER_LABEL
        latest[id_hash] = kept.item(row)
    return labels.having(label=kept)


def as_plain_labels(labels: Labels) -> Labels:
    """A whole history of labels and verdicts, in which each gives way to the label that stood after it."""
    kept = as_kept(labels, earlier=np.zeros(len(labels), np.int8))
    return kept.having(label=label_that_stands(kept.label))
