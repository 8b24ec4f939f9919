"""Keeps each ensemble for as long as the decisions that it made, so that they can be explained."""

from collections.abc import Mapping

import msgspec

from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member


class Period(msgspec.Struct, array_like=True):
    """A run of decisions that one ensemble made."""

    first_decision: int  # how many decisions were made before its first
    version: str
    members: list[str]


class PastEnsembles:
    def __init__(self, periods: list[Period], packed_members: Mapping[str, bytes], decided: int) -> None:
        self.periods = periods
        self.packed_members = dict(packed_members)  # left packed, since few are ever asked for
        self.decided = decided  # how many decisions there have ever been

    def add(self, ensemble: Ensemble, decisions: int, logged: int) -> None:
        """This ensemble has made some more decisions, after which the log holds `logged`."""
        if not self.periods or self.periods[-1].version != ensemble.version:
            self._forget_before(self.decided + decisions - logged)
            self.periods.append(Period(self.decided, ensemble.version, list(ensemble.members)))
            self.packed_members |= {name: member.packed for name, member in ensemble.members.items()}
        self.decided += decisions

    def that_made(self, decision: int) -> tuple[str, dict[str, Member]]:
        """The version and the members of the ensemble that made the decision with this number."""
        period = next(period for period in reversed(self.periods) if period.first_decision <= decision)
        return period.version, {name: Member.unpack(self.packed_members[name]) for name in period.members}

    def _forget_before(self, decision: int) -> None:
        while len(self.periods) > 1 and self.periods[1].first_decision <= decision:
            del self.periods[0]
        needed = (name for period in self.periods for name in period.members)
        self.packed_members = {name: self.packed_members[name] for name in needed}
