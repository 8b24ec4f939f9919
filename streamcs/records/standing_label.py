"""Which of a transaction's labels stands. Every driver and the console ask here.

The last label stands, except that "unknown" never undoes a fraud. A verdict from the console is kept apart:
a chargeback outranks it, and it outranks any other label. So it does not matter which of them comes first,
and taking a verdict back uncovers exactly what was there before it.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from streamcs.columns.codes import Code
from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import NO_ROW, last_of_each, previous_rows
from streamcs.records.labels import Label, Labels

# A case keeps both in one byte: the other label in its low bits, and the verdict's label above them.
_SHIFT = 4
_OTHER_LABEL = 0b1111
_IS_VERDICT = 64


class Verdict(Code):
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


def kept_after(kept: int, label: int) -> int:
    """The byte that a case has after one more label or verdict."""
    if label >= Verdict.NONE:
        return (label - _IS_VERDICT) << _SHIFT | kept & _OTHER_LABEL
    if label == Label.UNKNOWN and kept & _OTHER_LABEL == Label.FRAUD:
        return kept
    return kept & ~_OTHER_LABEL | label


def label_after(labels: Iterable[int]) -> Label:
    """The label that stands after these labels and verdicts, in their order."""
    return Label(label_that_stands(np.array(reduce(kept_after, labels, 0))).item())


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
    kept = _KEPT_AFTER[earlier, labels.label]
    previous = previous_rows(labels.id_hash)
    for row in np.flatnonzero(previous != NO_ROW).tolist():
        kept[row] = kept_after(kept.item(previous[row]), labels.label.item(row))
    return labels.having(label=kept)


def final_labels(labels: Labels) -> Labels:
    """The label that stands for each id at the end of a whole history, dated from when it came to stand.

    They are in the order of the ids' hashes.
    """
    labels = labels[np.argsort(labels.at, kind="stable")]
    standing = label_that_stands(as_kept(labels, earlier=np.zeros(len(labels), np.int8)).label)
    previous = previous_rows(labels.id_hash)
    changes = labels.having(label=standing)[(previous == NO_ROW) | (standing != standing[previous])]
    return changes[last_of_each(changes.id_hash)]


# `kept_after` for every pair, so that a batch needs no loop.
_KEPT_AFTER = np.zeros((_IS_VERDICT, max(Verdict) + 1), np.int8)
for _label in (*Label, *Verdict):
    _KEPT_AFTER[:, _label] = [kept_after(kept, _label) for kept in range(_IS_VERDICT)]
