"""The papers' seven ways to combine k members' probabilities and amounts into one risk.

The members' outputs are matrices, with a row for each member and a column for each example.
Users' pickles of the estimator hold these classes, so their names and attributes stay.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.compiled import Array

# In the order of formulas 1 to 7: how probabilities are combined, and how amounts are.
COMBINERS = {
    "simple-averaging": ("averaging", "averaging"),
    "multiplex-averaging": ("averaging", "averaging"),
    "averaging-regression": ("averaging", "regression"),
    "regression-averaging": ("regression", "averaging"),
    "regression-regression": ("regression", "regression"),
    "combiner-averaging": ("combiner", "averaging"),
    "combiner-regression": ("combiner", "regression"),
}
Decide = Callable[[Array], Array]  # from risks to whether to act
DrawRows = Callable[[], Array]  # gives the examples that one node of a tree learns from
Merge = Callable[[int, Array, Array], Array]  # from a node's number and its two inputs to its output


@dataclass(frozen=True)
class MetaData:
    """What a combiner learns from: the members' outputs on training examples, with the truth."""

    probabilities: Array
    amounts: Array  # one row if the amount is known
    positive: Array
    true_amount: Array
    weight: Array
    rows_per_node: int  # the papers' n / k


@dataclass(frozen=True)
class Linear:
    """Weighted least squares with an intercept. A missing input takes its mean."""

    centre: Array
    slopes: Array
    intercept: float

    @classmethod
    def fit(cls, inputs: Array, target: Array, weight: Array | None = None) -> Self:
        if weight is None:
            weight = np.ones(len(target))
        is_known = ~np.isnan(inputs)
        centre = weight @ np.where(is_known, inputs, 0) / np.maximum(weight @ is_known, 1e-12)
        intercept = float(weight @ target / max(weight.sum(), 1e-12))
        scale = np.sqrt(weight)
        scaled_inputs = np.nan_to_num(inputs - centre) * scale[:, None]
        slopes, *_ = np.linalg.lstsq(scaled_inputs, (target - intercept) * scale, rcond=1e-6)
        return cls(centre, slopes, intercept)

    def __call__(self, inputs: Array) -> Array:
        return np.asarray(np.nan_to_num(inputs - self.centre) @ self.slopes + self.intercept)


class RegressionTree:
    """A binary tree of regressions, each of the truth on two outputs of the level below."""

    def __init__(self, outputs: Array, truth: Array, weight: Array, draw_rows: DrawRows) -> None:
        self._nodes: list[Linear] = []

        def fit(node: int, left: Array, right: Array) -> Array:
            rows = draw_rows()
            inputs = np.column_stack([left[rows], right[rows]])
            self._nodes.append(Linear.fit(inputs, truth[rows], weight[rows]))
            return self._apply(node, left, right)

        _up_the_tree(outputs, fit)

    def __call__(self, outputs: Array) -> Array:
        return _up_the_tree(outputs, self._apply)

    def _apply(self, node: int, left: Array, right: Array) -> Array:
        return self._nodes[node](np.column_stack([left, right]))


class CombinerTree:
    """Stacking. Each node learns the rate of positives for the four pairs of decisions below it.

    That is the full decision tree on two labels. A node's label is the policy's decision on its rate.
    """

    def __init__(self, data: MetaData, draw_rows: DrawRows, decide: Decide) -> None:
        self._decide = decide
        self._rates: list[Array] = []
        amount = data.amounts.mean(axis=0)

        def fit(node: int, left: Array, right: Array) -> Array:
            rows = draw_rows()
            pairs = self._pairs_of_decisions(left, right, amount)
            total = np.bincount(pairs[rows], data.weight[rows], minlength=4)
            positives = np.bincount(pairs[rows], (data.weight * data.positive)[rows], minlength=4)
            overall_rate = np.full(4, positives.sum() / total.sum())  # for a pair that never occurs
            self._rates.append(np.divide(positives, total, out=overall_rate, where=total > 0))
            return self._rates[node].take(pairs)

        _up_the_tree(data.probabilities, fit)

    def __call__(self, probabilities: Array, amount: Array) -> Array:
        def apply(node: int, left: Array, right: Array) -> Array:
            return self._rates[node].take(self._pairs_of_decisions(left, right, amount))

        return _up_the_tree(probabilities, apply)

    def _pairs_of_decisions(self, left: Array, right: Array, amount: Array) -> Array:
        """A number from 0 to 3 for each example."""
        return np.asarray(2 * self._decide(left * amount) + self._decide(right * amount))


class Combination:
    """One of the `COMBINERS`, trained and ready to apply."""

    def __init__(
        self, combiner: str, decide: Decide, meta_data: Callable[[], MetaData], seed: int = 0
    ) -> None:
        """Averaging trains nothing, so `meta_data` is called only for the other combiners."""
        self._is_simple = combiner == "simple-averaging"
        self._probability_tree: RegressionTree | CombinerTree | None = None
        self._amount_tree: RegressionTree | None = None
        for_probability, for_amount = COMBINERS[combiner]
        if for_probability == for_amount == "averaging":
            return
        data = meta_data()
        random = np.random.default_rng(seed)

        def draw_rows() -> Array:
            rows = len(data.positive)
            return random.choice(rows, min(data.rows_per_node, rows), replace=False)

        if for_probability == "regression":
            self._probability_tree = RegressionTree(data.probabilities, data.positive, data.weight, draw_rows)
        elif for_probability == "combiner":
            self._probability_tree = CombinerTree(data, draw_rows, decide)
        if for_amount == "regression":
            weight = data.positive.astype(float)  # only positives have an amount to learn from
            self._amount_tree = RegressionTree(
                data.amounts, np.nan_to_num(data.true_amount), weight, draw_rows
            )

    def probability(self, probabilities: Array, amounts: Array) -> Array:
        tree = self._probability_tree
        if isinstance(tree, CombinerTree):
            return tree(probabilities, amounts.mean(axis=0))
        combined = tree(probabilities) if tree else probabilities.mean(axis=0)
        return np.asarray(combined).clip(0, 1)

    def risk(self, probabilities: Array, amounts: Array) -> Array:
        if self._is_simple:
            return np.asarray((probabilities * amounts).mean(axis=0))
        amount = self._amount_tree(amounts) if self._amount_tree else amounts.mean(axis=0)
        return np.asarray(self.probability(probabilities, amounts) * amount)


def _up_the_tree(outputs: Array, merge: Merge) -> Array:
    """Merge neighbours level by level until one is left. An odd one out moves up as it is."""
    level: list[Array] = list(outputs)
    first_node = 0
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        merged = [merge(node, left, right) for node, (left, right) in enumerate(pairs, first_node)]
        odd_one_out = level[2 * len(merged) :]
        level = merged + odd_one_out
        first_node += len(merged)
    return level[0]
