"""A state's logged decisions, each with the ensemble that made it, so that it can be explained."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.engine.engine import Engine, Scored
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.features.featuriser import layout_of
from streamcs.records.decisions import Decisions


class Period(msgspec.Struct, array_like=True):
    """A run of decisions that one ensemble made."""

    first_decision: int  # how many decisions were made before its first
    version: str
    members: list[str]


class PastDecisions:
    """Finds logged decisions, and the ensembles that made them.

    It keeps each ensemble for as long as the engine's log has a decision that it made.
    """

    def __init__(
        self, engine: Engine, periods: list[Period], packed_members: Mapping[str, bytes], decided: int
    ) -> None:
        self.periods = periods
        self.packed_members = dict(packed_members)  # left packed, since few are ever asked for
        self.decided = decided  # how many decisions there have ever been. The log has the last of them
        self._engine = engine

    @property
    def first_logged(self) -> int:
        """How many decisions have left the log."""
        return self.decided - len(self._engine.log)

    @property
    def ensemble_since(self) -> int | None:
        """When the latest ensemble made its first decision, or the first that is still logged."""
        if not self._engine.log:
            return None
        scored_at = np.concatenate([batch.scored_at for batch in self._engine.log.batches])
        return int(scored_at[max(0, self.periods[-1].first_decision - self.first_logged)])

    def add(self, scored: Scored) -> None:
        """Note which ensemble made the engine's latest decisions."""
        ensemble = scored.ensemble
        is_new = not self.periods or self.periods[-1].version != ensemble.version
        if is_new:
            self.periods.append(Period(self.decided, ensemble.version, list(ensemble.members)))
            self.packed_members |= {name: member.packed for name, member in ensemble.members.items()}
        self.decided += len(scored.decisions)
        if is_new:
            self._forget_old_ensembles()

    def with_ids(self, ids: Array) -> Iterator[tuple[Decisions, Ensemble]]:
        """The decisions on these ids, in runs that one ensemble made."""
        if len(ids):
            yield from self._runs([np.isin(batch.id_hash, ids) for batch in self._engine.log.batches])

    def after(self, decided: int) -> Iterator[tuple[Decisions, Ensemble]]:
        """The logged decisions that came after so many, in runs that one ensemble made."""
        is_later = np.arange(self.first_logged, self.decided) >= decided
        ends = np.cumsum([len(batch) for batch in self._engine.log.batches], dtype=int)
        return self._runs(np.split(is_later, ends)[:-1])

    def _runs(self, is_chosen: list[Array]) -> Iterator[tuple[Decisions, Ensemble]]:
        """`is_chosen` has a mask for each batch of the log."""
        batches = zip(self._engine.log.batches, is_chosen, strict=True)
        chosen = [batch[mask] for batch, mask in batches if mask.any()]
        if not chosen:
            return
        decisions = Decisions.concat(chosen)
        numbers = self.first_logged + np.flatnonzero(np.concatenate(is_chosen))
        starts = np.searchsorted(numbers, [period.first_decision for period in self.periods]).tolist()
        for period, start, end in zip(self.periods, starts, [*starts[1:], len(numbers)], strict=True):
            if start < end:
                yield decisions[start:end], self._ensemble_of(period)

    def _ensemble_of(self, period: Period) -> Ensemble:
        members = {name: Member.unpack(self.packed_members[name]) for name in period.members}
        engine = self._engine
        return Ensemble(members, layout_of(engine.schema), period.version, engine.settings.base_rate)

    def _forget_old_ensembles(self) -> None:
        while len(self.periods) > 1 and self.periods[1].first_decision <= self.first_logged:
            del self.periods[0]
        needed = (name for period in self.periods for name in period.members)
        self.packed_members = {name: self.packed_members[name] for name in needed}
