"""The terms on which each decision was made, and the ledger entry that a case and its terms make."""

from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.labelling.cases import Stage
from streamcs.ledger.entries import Entries
from streamcs.policy.prices import Prices
from streamcs.records.verdicts import label_that_stands


class Terms:
    """Each pair of a review's cost and a chance of going through that there has been.

    There are only a few, so a case holds an index into them in place of two numbers.
    """

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._pairs: list[tuple[float, float]] = []

    def indexes(self, cost: float, chances: Array) -> Array:
        indexes = np.zeros(len(chances), np.uint16)
        distinct = [1.0] if (chances == 1).all() else np.unique(chances).tolist()
        for chance in distinct:
            if (cost, chance) not in self._pairs:
                self._pairs.append((cost, chance))
            indexes[chances == chance] = self._pairs.index((cost, chance))
        return indexes

    def entries(self, cases: Array) -> Entries:
        """Where these cases stand in the books. The columns are copied, as their fields are unaligned."""
        costs, chances = np.transpose(self._pairs or [(0.0, 1.0)])  # a blank case has the index 0
        action = cases["action"].copy()
        chance = chances.take(cases["terms"])
        return Entries(
            is_booked=cases["is_booked"].copy(),
            is_mature=cases["stage"] == Stage.MATURED,
            label=label_that_stands(cases["label"]),
            action=action,
            exposure=cases["exposure"].copy(),
            risk=cases["risk"].copy(),
            cost=costs.take(cases["terms"]),
            chance=chance,
            hides_label=self._prices.hides_label(action, chance),
        )

    def arrays(self) -> dict[str, Array]:
        costs, chances = np.array(self._pairs, float).reshape(-1, 2).T
        return {"costs": costs, "chances": chances}

    def load(self, arrays: Mapping[str, Array]) -> None:
        costs = arrays["costs"]
        chances = arrays.get("chances", np.ones(len(costs)))  # the first release had no hold-out
        self._pairs = list(zip(costs.tolist(), chances.tolist(), strict=True))
