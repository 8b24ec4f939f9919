"""A state's logged decisions, each with the ensemble that made it, so that it can be explained."""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.engine.decision_log import fetched
from streamcs.engine.engine import Engine, Scored
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.features.featuriser import layout_of
from streamcs.records.decisions import Decisions
from streamcs.store.formats import Logged, Period

_ROWS_ON_A_SHELF = 1_024  # a label has to fetch them all


def period_of(ensemble: Ensemble, first_decision: int, since: int) -> Period:
    return Period(first_decision, ensemble.version, list(ensemble.members), since)


def in_shelves(decisions: Decisions, first: int, periods: list[Period]) -> Iterator[Logged]:
    """Decisions, of which the first has this number, in small batches that one ensemble made."""
    starts = np.clip([period.first_decision - first for period in periods], 0, len(decisions)).tolist()
    for period, start, end in zip(periods, starts, [*starts[1:], len(decisions)], strict=False):
        for row in range(start, end, _ROWS_ON_A_SHELF):
            its_period = msgspec.structs.replace(period, first_decision=first + row)
            yield Logged(its_period, decisions[row : min(end, row + _ROWS_ON_A_SHELF)])


class PastDecisions:
    """Finds logged decisions, and the ensembles that made them.

    It keeps each ensemble for as long as the engine's log has a decision that it made.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.periods: list[Period] = []
        self.decided = 0  # how many decisions there have ever been. The log has the last of them
        self.unsaved_members: dict[str, bytes] = {}  # left packed, since few are ever asked for
        self.saved_member: Callable[[str], bytes] = self.unsaved_members.__getitem__

    @property
    def first_logged(self) -> int:
        """How many decisions have left the log."""
        return self.decided - len(self.engine.log)

    def add(self, scored: Scored) -> None:
        """Note which ensemble made the engine's latest decisions."""
        _, decisions, ensemble = scored
        if self.count(period_of(ensemble, self.decided, decisions.scored_at.item(0)), len(decisions)):
            self.unsaved_members |= {name: member.packed for name, member in ensemble.members.items()}

    def count(self, period: Period, decisions: int) -> bool:
        """Count the engine's latest decisions. Returns whether they begin a period."""
        is_new = not self.periods or self.periods[-1].version != period.version
        if is_new:
            self.forget_old_ensembles()
            self.periods.append(period)
        self.decided += decisions
        return is_new

    def with_ids(self, ids: Array) -> Iterator[tuple[Decisions, Ensemble]]:
        """The decisions on these ids, in runs that one ensemble made."""
        found = []
        numbers = []
        first = self.first_logged
        for piece in self.engine.log.pieces if len(ids) else ():
            rows = np.flatnonzero(np.isin(piece.id_hash, ids))
            if len(rows):
                found.append(fetched(piece)[rows])
                numbers.append(first + rows)
            first += len(piece)
        if not found:
            return
        decisions = Decisions.concat(found)
        starts = np.concatenate(numbers).searchsorted([one.first_decision for one in self.periods]).tolist()
        for period, start, end in zip(self.periods, starts, [*starts[1:], len(decisions)], strict=True):
            if start < end:
                yield decisions[start:end], self.ensemble_of(period)

    def after(self, decided: int) -> list[Logged]:
        """The logged decisions that came after so many."""
        later = self.engine.log.tail(self.decided - decided)
        if not later:
            return []
        return list(in_shelves(Decisions.concat(later.batches), self.decided - len(later), self.periods))

    def packed_member(self, name: str) -> bytes:
        return self.unsaved_members.get(name) or self.saved_member(name)

    def ensemble_of(self, period: Period) -> Ensemble:
        members = {name: Member.unpack(self.packed_member(name)) for name in period.members}
        engine = self.engine
        return Ensemble(members, layout_of(engine.schema), period.version, engine.settings.base_rate)

    def forget_old_ensembles(self) -> None:
        while len(self.periods) > 1 and self.periods[1].first_decision <= self.first_logged:
            gone = self.periods.pop(0)
            for name in set(gone.members).difference(*(period.members for period in self.periods)):
                self.unsaved_members.pop(name, None)
