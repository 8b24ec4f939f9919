"""The papers' ensemble as a scikit-learn classifier."""

from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from streamcs.columns.compiled import Array
from streamcs.schema import Layout
from streamcs.settings import LEAF_ESTIMATES
from streamcs.study.benefit import Benefit, ClassBenefit, EstimatedAmount
from streamcs.study.combiners import COMBINERS, Combination
from streamcs.study.partitions import (
    Outputs,
    Recipe,
    Rows,
    meta_data,
    outputs,
    train_member,
    train_partitions,
)


class CostSensitiveEnsemble(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Splits the data into partitions, trains a member on each, and decides for the most benefit.

    Parameters
    ----------
    estimator : a classifier with `predict_proba`, or None for the papers' unpruned entropy tree.
    n_partitions : the number of members, k.
    leaf_estimate : "raw", "smoothed", "curtailed" or "curtailed-smoothed", for the papers' tree.
    combiner : one of the papers' seven, from "simple-averaging" to "combiner-regression".
    benefit : a KnownAmount, EstimatedAmount or ClassBenefit. None predicts the likelier class.
    n_jobs : for joblib, whose configured back end trains the partitions.
    random_state : seeds the partitions and the trees.

    The positive class is `classes_[1]`.
    """

    classes_: Array
    _recipe: Recipe
    _regressors: list[int]  # the columns of X that amounts are estimated from

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_partitions: int = 8,
        leaf_estimate: str = "curtailed",
        combiner: str = "simple-averaging",
        benefit: Benefit | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.n_partitions = n_partitions
        self.leaf_estimate = leaf_estimate
        self.combiner = combiner
        self.benefit = benefit
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, amount: Any = None) -> Self:
        """`amount` is needed to estimate amounts, and by a combiner tree over known ones."""
        rows = self._start(X, y, amount, classes=None)
        self.members_ = train_partitions(rows, self.n_partitions, self._recipe, self.n_jobs)
        return self._combine(rows)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, amount: Any = None) -> Self:
        """Train one member on these rows. It replaces the oldest, once there are `n_partitions`."""
        if hasattr(self, "members_"):
            X, y = self._validated(X, y, reset=False)
            rows = self._labelled(X, y, amount)
        else:
            rows = self._start(X, y, amount, classes)
            self.members_ = []
        members = [*self.members_, train_member(rows, self._recipe)]
        self.members_ = members[-self.n_partitions :]
        return self._combine(rows)

    def predict_proba(self, X: Any, amount: Any = None) -> Array:
        probabilities, amounts = self._outputs(X, amount, needs_amount=self._is_stacked)
        probability = self._combination.probability(probabilities, amounts)
        return np.column_stack([1 - probability, probability])

    def predict_risk(self, X: Any, amount: Any = None) -> Array:
        """The combined P × amount. With a benefit per class there is no amount, and this is P."""
        probabilities, amounts = self._outputs(X, amount, needs_amount=True)
        return self._combination.risk(probabilities, amounts)

    def predict(self, X: Any, amount: Any = None) -> Array:
        """The class that is expected to earn most. A KnownAmount needs `amount`."""
        risk = self.predict_risk(X, amount)
        return np.asarray(self.classes_[self._benefit.decide(risk).astype(int)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        # A partition of fewer than 100 rows is curtailed at its root.
        tags.classifier_tags.poor_score = self.estimator is None and self.leaf_estimate != "raw"
        tags.input_tags.allow_nan = self.estimator is None or get_tags(self.estimator).input_tags.allow_nan
        return tags

    @property
    def _benefit(self) -> Benefit:
        return self.benefit or ClassBenefit(1, 1)

    @property
    def _is_stacked(self) -> bool:
        return self.combiner.startswith("combiner")

    def _start(self, X: Any, y: Any, amount: Any, classes: Any) -> Rows:
        """Learn the shape of the data from its first rows, and return those."""
        self._check_parameters()
        X, y = self._validated(X, y, reset=True)
        self.classes_ = np.unique(y if classes is None else classes)
        if len(self.classes_) > 2:
            raise ValueError(f"Only binary classification is supported. The target is {type_of_target(y)}.")
        if len(self.classes_) < 2:
            raise ValueError("y has only one class. To start with one, give `classes` to partial_fit.")

        names = list(getattr(self, "feature_names_in_", []))
        regressors = self.benefit.features if isinstance(self.benefit, EstimatedAmount) else ()
        self._regressors = [
            names.index(column) if isinstance(column, str) else column for column in regressors
        ]
        features = X.shape[1] - len(self._regressors)
        self._recipe = Recipe(
            layout=Layout(tuple(str(number) for number in range(features))),
            leaf_estimate=self.leaf_estimate,
            estimates_amount=isinstance(self.benefit, EstimatedAmount),
            classifier=self.estimator,
            seed=int(check_random_state(self.random_state).randint(2**30)),
        )
        return self._labelled(X, y, amount)

    def _check_parameters(self) -> None:
        for name, options in (("leaf_estimate", LEAF_ESTIMATES), ("combiner", tuple(COMBINERS))):
            if getattr(self, name) not in options:
                raise ValueError(f"{name} must be one of {', '.join(options)}, not {getattr(self, name)!r}.")
        if not isinstance(self.n_partitions, Integral) or self.n_partitions < 1:
            raise ValueError(f"n_partitions must be a whole number from 1 up, not {self.n_partitions!r}.")

    def _validated(self, X: Any, *y: Any, reset: bool) -> Any:
        """X as an array, or X and y if y is given."""
        finite = "allow-nan" if get_tags(self).input_tags.allow_nan else True
        validated = validate_data(
            self, X, *y, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=finite
        )
        if y:
            check_classification_targets(validated[1])
        return validated

    def _labelled(self, X: Array, y: Array, amount: Any) -> Rows:
        if not np.isin(y, self.classes_).all():
            raise ValueError(f"y has a class that is not one of {self.classes_}.")
        rows = self._rows(X, amount, needs_amount=self._recipe.estimates_amount or self._is_stacked)
        return rows.having(positive=y == self.classes_[1])

    def _rows(self, X: Array, amount: Any, needs_amount: bool) -> Rows:
        if isinstance(self._benefit, ClassBenefit) or (amount is None and not needs_amount):
            amount = np.ones(len(X))
        if np.shape(amount) != (len(X),):
            raise ValueError("This benefit model needs `amount`, with one value for each row of X.")
        precision = np.float32 if self.estimator is None else X.dtype
        return Rows(
            numbers=np.delete(X, self._regressors, axis=1).astype(precision),
            categories=np.empty((len(X), 0), np.uint64),
            regressors=X[:, self._regressors],
            positive=np.zeros(len(X), bool),
            amount=np.asarray(amount, float),
        )

    def _combine(self, rows: Rows) -> Self:
        """Train the combiner on the members' outputs for these rows."""
        make_meta_data = partial(meta_data, self.members_, rows, self._recipe)
        self._combination = Combination(
            self.combiner, self._benefit.decide, make_meta_data, self._recipe.seed
        )
        return self

    def _outputs(self, X: Any, amount: Any, needs_amount: bool) -> Outputs:
        check_is_fitted(self)
        X = self._validated(X, reset=False)
        rows = self._rows(X, amount, needs_amount and not self._recipe.estimates_amount)
        return outputs(self.members_, rows, self._recipe)
