"""A file of past transactions has every label at once. This says which would have arrived, and when."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import micros
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.settings import Settings


class SimulatedLabels:
    """A label comes at its own time or after `label_delay`, unless our action would have hidden it."""

    def __init__(self, settings: Settings, hidden_labels: HiddenLabels, presumed_after: int) -> None:
        """`presumed_after` is how soon a transaction with no label starts to count as legitimate."""
        self._hidden_labels = hidden_labels
        self._presumed_after = presumed_after
        self._label_delay = micros(settings.label_delay)
        self._feedback_delay = None if settings.feedback_delay is None else micros(settings.feedback_delay)

    def labels(self, transactions: Transactions, decisions: Decisions) -> Array:
        """The label that each would get after this decision on it."""
        label = np.where(self._hidden_labels.would_stop(decisions), Label.NONE, transactions.label)
        if self._feedback_delay is not None:  # an analyst gives a verdict on every review
            verdict = np.where(transactions.label == Label.NONE, Label.LEGITIMATE, transactions.label)
            label = np.where(decisions.action == Action.REVIEW, verdict, label)
        return label.astype(np.int8)

    def arrival_times(self, transactions: Transactions, is_reviewed: Array) -> Array:
        at = transactions.label_due(self._label_delay)
        if self._feedback_delay is not None:
            at = np.where(is_reviewed, np.minimum(at, transactions.time + self._feedback_delay), at)
        # That a label is unknown must be on record before its transaction is presumed legitimate.
        in_time = np.minimum(at, transactions.time + self._presumed_after)
        return np.where(transactions.label == Label.UNKNOWN, in_time, at)
