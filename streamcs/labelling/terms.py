"""The terms on which each decision was made, and the ledger entries that cases and their terms make."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.labelling.cases import CASE, Stage
from streamcs.ledger.day_books import DayBooks
from streamcs.ledger.entries import Entries
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.policy.prices import Prices
from streamcs.records.decisions import Decisions
from streamcs.records.standing_label import label_that_stands


class Standing(NamedTuple):
    """Some cases at one moment, with their entries in the books."""

    cases: Array
    entries: Entries

    def take(self, rows: Array) -> "Standing":
        return Standing(self.cases.take(rows), self.entries[rows])


class Change(NamedTuple):
    """Some cases before and after an event. The ledger, the trainer and the scorers get the difference."""

    before: Standing
    after: Standing

    def take(self, rows: Array) -> "Change":
        """The change to the cases with these row numbers."""
        return Change(self.before.take(rows), self.after.take(rows))


class Terms:
    """Stands between a case, which is small, and its entry in the books.

    Each pair of prices and a chance of going through that there has been.

    There are only a few, so a case holds an index into them in place of all those numbers.
    """

    def __init__(self, hidden_labels: HiddenLabels, days: DayBooks | None = None) -> None:
        self._days = days or DayBooks()
        self._hidden_labels = hidden_labels
        self._pairs: list[tuple[tuple[float, ...], float]] = []

    def cases_of(self, decisions: Decisions, prices: Prices, row: np.dtype[Any] = CASE) -> Array:
        """A case for each decision, which holds what the books need of it and as yet nothing else."""
        cases = np.zeros(len(decisions), row)
        cases["terms"] = self._indexes(prices, decisions.chance)
        cases["exposure"] = decisions.exposure
        cases["risk"] = decisions.risk
        cases["action"] = decisions.action
        return cases

    def change(self, before: Array, after: Array) -> Change:
        return Change(Standing(before, self.entries(before)), Standing(after, self.entries(after)))

    def _indexes(self, prices: Prices, chances: Array) -> Array:
        indexes = np.zeros(len(chances), np.uint16)
        distinct = [1.0] if (chances == 1).all() else np.unique(chances).tolist()
        for chance in distinct:
            pair = (prices.as_numbers(), chance)
            if pair not in self._pairs:
                self._pairs.append(pair)
            indexes[chances == chance] = self._pairs.index(pair)
        return indexes

    def entries(self, cases: Array) -> Entries:
        """Where these cases stand in the books. The columns are copied, as their fields are unaligned."""
        pairs = self._pairs or [(Prices(cost=0).as_numbers(), 1.0)]  # a blank case has the index 0
        prices, chances = zip(*pairs, strict=True)
        terms = cases["terms"].astype(np.intp)
        action = cases["action"].copy()
        chance = np.take(chances, terms)
        return Entries(
            is_booked=cases["is_booked"].copy(),
            is_mature=cases["stage"] == Stage.MATURED,
            label=label_that_stands(cases["label"]),
            step_up=cases["step_up"].copy(),
            action=action,
            exposure=cases["exposure"].copy(),
            risk=cases["risk"].copy(),
            own_prices=np.take(prices, terms, axis=0),
            chance=chance,
            is_blocked=self._hidden_labels.is_known_to_be_blocked(action, chance),
            has_hindsight=np.zeros(len(cases), bool),
            day=self._days.day_of(cases["time"]),
        )

    def arrays(self) -> dict[str, Array]:
        prices = np.array([prices for prices, _ in self._pairs], float).reshape(-1, len(Prices._fields))
        chances = np.array([chance for _, chance in self._pairs], float)
        return {"costs": prices, "chances": chances}

    def load(self, arrays: Mapping[str, Array]) -> None:
        prices = map(tuple, arrays["costs"].tolist())
        self._pairs = list(zip(prices, arrays["chances"].tolist(), strict=True))
