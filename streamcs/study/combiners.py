"""The seven ways to combine k members' probabilities and amounts into one risk.

Outputs are matrices with a row for each member and a column for each example.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.compiled import Array

# By formula, 1 to 7: how probabilities are combined, and how amounts are.
COMBINERS = {
    "simple-averaging": ("averaging", "averaging"),
    "multiplex-averaging": ("averaging", "averaging"),
    "averaging-regression": ("averaging", "regression"),
    "regression-averaging": ("regression", "averaging"),
    "regression-regression": ("regression", "regression"),
    "combiner-averaging": ("combiner", "averaging"),
    "combiner-regression": ("combiner", "regression"),
}
Decide = Callable[[Array], Array]


@dataclass(frozen=True)
class Linear:
    """Least squares with an intercept. A missing input takes its mean."""

    centre: Array
    slopes: Array
    intercept: float

    @classmethod
    def fit(cls, inputs: Array, target: Array, weight: Array | None = None) -> Self:
        weight = np.ones(len(target)) if weight is None else weight
        known = ~np.isnan(inputs)
        centre = weight @ np.where(known, inputs, 0) / np.maximum(weight @ known, 1e-12)
        intercept = float(weight @ target / max(weight.sum(), 1e-12))
        root = np.sqrt(weight)
        slopes = np.linalg.lstsq(
            np.nan_to_num(inputs - centre) * root[:, None], (target - intercept) * root, 1e-6
        )[0]
        return cls(centre, slopes, intercept)

    def __call__(self, inputs: Array) -> Array:
        estimate: Array = np.nan_to_num(inputs - self.centre) @ self.slopes + self.intercept
        return estimate


def _up_the_tree(outputs: Array, merge: Callable[[int, Array, Array], Array]) -> Array:
    """Merge neighbours level by level until one is left. An odd one out moves up as it is."""
    level, node = list(outputs), 0
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        merged = [merge(at, *pair) for at, pair in enumerate(pairs, node)]
        level, node = merged + level[2 * len(merged) :], node + len(merged)
    root: Array = level[0]
    return root


class RegressionTree:
    """A binary tree of regressions, each of the truth on two outputs of the level below."""

    def __init__(self, outputs: Array, truth: Array, weight: Array, subset: Callable[[], Array]) -> None:
        self._nodes: list[Linear] = []

        def fit(node: int, left: Array, right: Array) -> Array:
            rows = subset()
            self._nodes.append(
                Linear.fit(np.column_stack([left[rows], right[rows]]), truth[rows], weight[rows])
            )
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

    def __init__(self, data: "MetaData", subset: Callable[[], Array], decide: Decide) -> None:
        self._decide, amount = decide, data.amounts.mean(axis=0)
        self._rates: list[Array] = []

        def fit(node: int, left: Array, right: Array) -> Array:
            rows, cells = subset(), self._cells(left, right, amount)
            total = np.bincount(cells[rows], data.weight[rows], 4)
            positives = np.bincount(cells[rows], (data.weight * data.positive)[rows], 4)
            overall = np.full(4, positives.sum() / total.sum())
            self._rates.append(np.divide(positives, total, out=overall, where=total > 0))
            return self._rates[node].take(cells)

        _up_the_tree(data.probabilities, fit)

    def __call__(self, probabilities: Array, amount: Array) -> Array:
        return _up_the_tree(
            probabilities, lambda node, left, right: self._rates[node].take(self._cells(left, right, amount))
        )

    def _cells(self, left: Array, right: Array, amount: Array) -> Array:
        return np.asarray(2 * self._decide(left * amount) + self._decide(right * amount))


@dataclass(frozen=True)
class MetaData:
    """The members' outputs on training examples, with the truth."""

    probabilities: Array
    amounts: Array  # one row if the amount is known
    positive: Array
    true_amount: Array
    weight: Array
    rows_per_node: int  # the papers' n / k


class Combination:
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
        data, random = meta_data(), np.random.default_rng(seed)

        def subset() -> Array:
            rows = len(data.positive)
            return random.choice(rows, min(data.rows_per_node, rows), replace=False)

        if for_probability == "regression":
            self._probability_tree = RegressionTree(data.probabilities, data.positive, data.weight, subset)
        elif for_probability == "combiner":
            self._probability_tree = CombinerTree(data, subset, decide)
        if for_amount == "regression":  # only positives have an amount to learn from
            self._amount_tree = RegressionTree(
                data.amounts, np.nan_to_num(data.true_amount), data.positive * 1.0, subset
            )

    def probability(self, probabilities: Array, amounts: Array) -> Array:
        if isinstance(self._probability_tree, CombinerTree):
            return self._probability_tree(probabilities, amounts.mean(axis=0))
        tree = self._probability_tree
        return np.asarray(tree(probabilities) if tree else probabilities.mean(axis=0)).clip(0, 1)

    def risk(self, probabilities: Array, amounts: Array) -> Array:
        if self._is_simple:
            return np.asarray((probabilities * amounts).mean(axis=0))
        amount = self._amount_tree(amounts) if self._amount_tree else amounts.mean(axis=0)
        return np.asarray(self.probability(probabilities, amounts) * amount)
