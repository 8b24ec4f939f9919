"""The papers' three benefit models. Each says when to act, and what acting earned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from streamcs.columns.compiled import Array


@dataclass(frozen=True)
class KnownAmount:
    """Acting on a positive earns its amount, and every action costs `cost`. The workers use this one."""

    cost: float = 90.0

    def decide(self, risk: Array) -> Array:
        """Whether to act on each example."""
        return risk > self.cost

    def earned(self, acted: Array, positive: Array, amount: Array) -> Array:
        """The benefit of each example, by what was done and what it turned out to be."""
        recovered = np.where(positive, amount, 0)
        return np.where(acted, recovered - self.cost, 0)


@dataclass(frozen=True)
class EstimatedAmount(KnownAmount):
    """The amount is known only afterwards, so each member estimates it from `features` by linear regression.

    `features` are names or positions of columns, and the members' classifiers do not see them.
    With none, the estimate is the mean amount.
    """

    cost: float = 0.68
    features: Sequence[str | int] = ()


@dataclass(frozen=True)
class ClassBenefit:
    """A right answer earns a fixed benefit for its class, and a wrong one earns nothing."""

    true_positive: float = 2.0
    true_negative: float = 1.0

    def decide(self, risk: Array) -> Array:
        """There is no amount, so the risk is the probability."""
        return np.asarray(risk * self.true_positive > (1 - risk) * self.true_negative)

    def earned(self, acted: Array, positive: Array, amount: Array) -> Array:
        if_right = np.where(positive, self.true_positive, self.true_negative)
        return np.where(acted == positive, if_right, 0)


Benefit = KnownAmount | ClassBenefit


def total_benefit_scorer(
    benefit: Benefit, amount: "str | int | pd.Series[float] | None" = None
) -> Callable[..., float]:
    """A scikit-learn scorer. `amount` is a column of X, by name or position, or a Series with X's index."""
    if amount is None and isinstance(benefit, KnownAmount):
        raise ValueError("This benefit model needs `amount`: a column of X, or a Series with X's index.")
    return _TotalBenefit(benefit, amount)


@dataclass(frozen=True, eq=False)
class _TotalBenefit:
    """A class, and not a closure, so that a search that holds it can be pickled."""

    benefit: Benefit
    amount: Any

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        amount = self._amounts(X)
        if isinstance(self.benefit, EstimatedAmount):  # the true amount must not reach the decision
            acted = estimator.predict(X) == estimator.classes_[1]
        else:
            acted = self.benefit.decide(estimator.predict_proba(X)[:, 1] * amount)
        positive = np.asarray(y) == estimator.classes_[1]
        return float(self.benefit.earned(acted, positive, amount).sum())

    def _amounts(self, X: Any) -> Array:
        if isinstance(self.benefit, ClassBenefit):
            return np.ones(len(X))
        if isinstance(self.amount, pd.Series):
            return np.asarray(self.amount.loc[X.index], float)
        if isinstance(self.amount, str):
            return np.asarray(X[self.amount], float)
        return np.asarray(X)[:, self.amount].astype(float)
