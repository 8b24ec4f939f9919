"""What is learned about a transaction afterwards, from a chargeback or an analyst's verdict."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.codes import Code
from streamcs.columns.compiled import Array


class Label(Code):
    """What a transaction turned out to be."""

    NONE = 0  # no label has arrived
    LEGITIMATE = 1
    FRAUD = 2
    UNKNOWN = 3  # it is labelled as not knowable, so it is neither learned from nor priced


class StepUp(Code):
    """The result of a step-up. It arrives as a label does, so its numbers follow those of `Label`."""

    NONE = 0
    PASSED = 4
    FAILED = 5
    ABANDONED = 6

    @property
    def word(self) -> str:
        return self.name.lower()


STEP_UP_RESULTS = (StepUp.PASSED, StepUp.FAILED, StepUp.ABANDONED)


@dataclass(frozen=True)
class Labels(Columns):
    """Labels that arrive apart from their transactions. Each names its transaction by the id's hash."""

    STORED_NAMES = {"label": "verdict"}

    id_hash: Array
    label: Array  # a `Label`, or the result of a `StepUp`
    at: Array  # when the label arrived
    time: Array  # the same moment by the transactions' clock, or NEVER if the label does not say

    @classmethod
    def none(cls) -> Self:
        no_times = np.empty(0, np.int64)
        return cls(id_hash=np.empty(0, np.uint64), label=np.empty(0, np.int8), at=no_times, time=no_times)

    @property
    def are_step_up_results(self) -> Array:
        return np.asarray((self.label >= StepUp.PASSED) & (self.label <= StepUp.ABANDONED))
