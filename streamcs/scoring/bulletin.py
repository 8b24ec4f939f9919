"""What the watcher tells the scorers: which segments are in an incident, and what P their reports justify."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.records.decisions import Decisions
from streamcs.records.incidents import Incident
from streamcs.schema import Schema
from streamcs.scoring.trait_keys import TraitKeys


@dataclass(frozen=True)
class Notes(Columns):
    """The columns of a batch of decisions that incidents fill in."""

    incident: Array
    probability: Array
    lift_reason: Array

    @classmethod
    def blank(cls, scored: Decisions) -> Self:
        rows = len(scored)
        return cls(np.zeros(rows, np.uint32), scored.ensemble_probability, np.full(rows, None))

    def applied_to(self, scored: Decisions) -> Decisions:
        lift = self.probability - scored.ensemble_probability
        reasons = pa.array(self.lift_reason, pa.string()) if lift.any() else pa.nulls(len(self), pa.string())
        return scored.having(
            incident=self.incident,
            probability=self.probability,
            lift=lift,
            lift_reason=reasons,
        )


class Bulletin:
    """The incidents that bear on scoring. A payment that is in several belongs to the latest."""

    def __init__(self, incidents: Iterable[Incident] = ()) -> None:
        self.incidents = sorted((one for one in incidents if one.bears_on_scoring), key=lambda one: one.id)

    def applied_to(self, scored: Decisions, schema: Schema) -> Decisions:
        if not self.incidents:
            return scored
        notes = Notes.blank(scored)
        self.fill_in(notes, scored, TraitKeys(scored, schema), slice(0, len(scored)))
        return notes.applied_to(scored)

    def fill_in(
        self, notes: Notes, scored: Decisions, keys: TraitKeys, stretch: slice
    ) -> list[tuple[Incident, Array]]:
        """Note the incidents of a stretch of the batch. Returns those that have rows there, with the rows."""
        found = []
        for incident in self.incidents:
            matches = [keys.have(trait, stretch) for trait in incident.segment]
            rows = stretch.start + np.flatnonzero(np.logical_and.reduce(matches))
            rows = rows[scored.time[rows] <= incident.holds_until]
            if len(rows):
                _note(incident, rows, notes, scored)
                found.append((incident, rows))
        return found


def _note(incident: Incident, rows: Array, notes: Notes, scored: Decisions) -> None:
    if incident.is_open:
        notes.incident[rows] = incident.id
    if reaction := incident.reaction:
        is_like_them = scored.amount[rows] <= reaction.largest_amount
        lifted = rows[is_like_them & (notes.probability[rows] < reaction.probability)]
        notes.probability[lifted] = reaction.probability
        notes.lift_reason[lifted] = reaction.reason
