"""What the labeller tells the scorers, so that they can keep each entity's history of fraud."""

from dataclasses import dataclass

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array


@dataclass(frozen=True)
class Evidence(Columns):
    """Changes to the entities' counts of labels. A label that is reversed takes its earlier row back."""

    entities: Array
    signature: Array  # a few bytes that stand for the transaction's own fields
    time: Array  # of the transaction
    amount: Array
    legitimate: Array  # the change in the count of legitimate transactions: -1, 0 or 1
    fraud: Array  # the change in the count of frauds: -1, 0 or 1
    at: Array  # when the change became known
