"""Pulls back a case's date that its neighbours show to be ahead, or its evidence would age its entities."""

from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.intake.stream_time import corroborated
from streamcs.labelling.cases import Cases


class StrayDates:
    """Corrects the dates in the cases of stray transactions.

    It remembers the last three decisions, since a date is judged by those that follow it.
    """

    def __init__(self) -> None:
        self.latest = {"id_hash": np.zeros(3, np.uint64), "time": np.full(3, NEVER)}

    @property
    def stream_time(self) -> int:
        """The time that the last three decisions have all reached, or NEVER before there is any."""
        return int(self.latest["time"].min())

    def correct(self, cases: Cases, ids: Array, time: Array) -> tuple[Array, Array] | None:
        """Take in the next decisions, whose cases are open. Returns any stray cases, before and after."""
        ids = np.append(self.latest["id_hash"], ids)
        time = np.append(self.latest["time"], time)
        self.latest = {"id_hash": ids[-3:], "time": time[-3:]}
        believed = corroborated(time)
        judged = slice(1, -2)
        strays = np.flatnonzero((believed < time[judged]) & (ids[judged] != 0))
        if not len(strays):
            return None
        stray_ids, case_of_stray = np.unique(ids[judged][strays], return_inverse=True)
        before = cases.get(stray_ids)
        corrected = before.copy()
        np.minimum.at(corrected["time"], case_of_stray, believed[strays])
        cases.put(stray_ids, corrected)
        return before, corrected

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.latest = dict(arrays)
