"""Transactions as the intake gives them to the scorer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.records.actions import Action

SIDE_VALUES = pa.list_(pa.uint64())


class Mark:
    """The bits of a transaction's `marks`, which say what other systems and the gateway did with it."""

    BLOCKED = 1  # another system declined it
    INCUMBENT = 2  # the incumbent judged it
    ASKED = 16  # it came through the gateway, where a caller waits for the answer
    CORRECTION = 512  # its decision takes the place of an earlier one, of which the caller was not told
    WITHHELD = 1024  # no alert went out: the caller had been told otherwise, or had had this alert


class RivalMarks(NamedTuple):
    """The further bits that hold a rival's action. A step-up or a decline has the bit of an alert too."""

    alert: int
    step_up: int
    decline: int

    def of(self, action: Array) -> Array:
        """The marks for these actions."""
        by_action = (0, self.alert, self.alert | self.step_up, self.alert | self.decline)
        return np.array(by_action, np.uint16).take(action)

    def action_in(self, marks: Array) -> Array:
        is_set = [(marks & bit) != 0 for bit in (self.decline, self.step_up, self.alert)]
        return np.select(is_set, [Action.DECLINE, Action.STEP_UP, Action.REVIEW]).astype(np.uint8)


INCUMBENT_MARKS = RivalMarks(alert=4, step_up=32, decline=64)
CHALLENGER_MARKS = RivalMarks(alert=8, step_up=128, decline=256)


@dataclass(frozen=True)
class Features(Columns):
    """What a member sees of each transaction. The schema's layout names the columns."""

    numbers: Array  # float32, where NaN is missing
    categories: Array  # uint64 hashes, where zero is missing


@dataclass(frozen=True)
class Transactions(Features):
    """Checked records that are ready to be scored. So far their only features are the user's own fields."""

    id: pa.StringArray
    id_hash: Array
    offset: Array  # its offset in its partition, or its row number in a file
    time: Array
    amount: Array
    entities: Array  # uint64 hashes, a column for each entity, where zero is no entity
    label: Array  # the label that a file of past transactions gives it
    label_time: Array  # when that label arrived, or NEVER if the file does not say
    marks: Array
    side_values: pa.ListArray  # the hashes of the schema's side fields, if it has any
    source: pa.StructArray  # some raw fields, as they came, for rules and for people to read

    def label_due(self, usual_delay: int) -> Array:
        """When each label arrives: at its own time if it has one, and otherwise after the usual delay."""
        own_time = np.maximum(self.label_time, self.time)
        return np.where(own_time == NEVER, self.time + usual_delay, own_time)
