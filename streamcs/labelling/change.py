"""Some cases before and after an event. The ledger, the trainer and the scorers each get the difference."""

from typing import NamedTuple, Self

from streamcs.columns.compiled import Array
from streamcs.labelling.terms import Terms
from streamcs.ledger.entries import Entries


class Standing(NamedTuple):
    """Some cases at one moment, with their entries in the books."""

    cases: Array
    entries: Entries

    def take(self, rows: Array) -> "Standing":
        return Standing(self.cases.take(rows), self.entries[rows])


class Change(NamedTuple):
    before: Standing
    after: Standing

    @classmethod
    def between(cls, before: Array, after: Array, terms: Terms) -> Self:
        return cls(Standing(before, terms.entries(before)), Standing(after, terms.entries(after)))

    def take(self, rows: Array) -> "Change":
        """The change to the cases with these row numbers."""
        return Change(self.before.take(rows), self.after.take(rows))
