"""Each formula against a small example that is worked out here."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamcs import ClassBenefit, CostSensitiveEnsemble, EstimatedAmount, KnownAmount, total_benefit_scorer
from streamcs.progress import Progress
from streamcs.schema import Layout
from streamcs.study.combiners import COMBINERS, Combination, MetaData, RegressionTree
from streamcs.study.experiments import run_experiments
from streamcs.study.partitions import PartitionMember, Recipe
from streamcs.study.problems import adult_problem
from tests.samples import examples

# Two members on eight training examples, of which the first four are positive.
# The truth is exactly 2·P1 − 0.4, and a positive's amount is exactly Y2 + 5.
META = MetaData(
    probabilities=np.array(
        [[0.7, 0.7, 0.7, 0.7, 0.2, 0.2, 0.2, 0.2], [0.9, 0.1, 0.9, 0.1, 0.9, 0.1, 0.1, 0.1]]
    ),
    amounts=np.array([[10.0, 12, 14, 10, 10, 10, 10, 10], [10, 10, 12, 14, 10, 10, 10, 10]]),
    positive=np.arange(8) < 4,
    true_amount=np.array([15.0, 15, 17, 19, np.nan, np.nan, np.nan, np.nan]),
    weight=np.ones(8),
    rows_per_node=8,
)
P, Y = np.array([[0.6], [0.2]]), np.array([[10.0], [30.0]])
# At a cost of 1.5, member 1 acts on all eight and member 2 on three, two of them positive.
# On the new example both act (0.6 × 20 and 0.2 × 20), so the combiner's P is 2/3.
P_AVG, P_REG, P_COMBINER, Y_AVG, Y_REG = 0.4, 2 * 0.6 - 0.4, 2 / 3, 20, 30 + 5
FORMULAS = {
    "simple-averaging": (0.6 * 10 + 0.2 * 30) / 2,
    "multiplex-averaging": P_AVG * Y_AVG,
    "averaging-regression": P_AVG * Y_REG,
    "regression-averaging": P_REG * Y_AVG,
    "regression-regression": P_REG * Y_REG,
    "combiner-averaging": P_COMBINER * Y_AVG,
    "combiner-regression": P_COMBINER * Y_REG,
}


@pytest.mark.parametrize("name", COMBINERS)
def test_formulas_one_to_seven(name):
    assert Combination(name, KnownAmount(1.5).decide, lambda: META).risk(P, Y) == pytest.approx(
        [FORMULAS[name]]
    )


def test_the_regression_tree_pairs_neighbours_and_carries_an_odd_one_up():
    outputs = np.random.default_rng(0).random((5, 50))
    tree = RegressionTree(outputs, 3 * outputs[4] + 1, np.ones(50), lambda: np.arange(50))
    assert tree(np.array([[0.1], [0.9], [0.3], [0.7], [2.0]])) == pytest.approx([7])


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        ("raw", 10 / 10),
        ("smoothed", (10 + 100 * 0.1) / (10 + 100)),
        ("curtailed", 20 / 40),
        ("curtailed-smoothed", (20 + 100 * 0.1) / (40 + 100)),
    ],
)
def test_leaf_probabilities(estimate, expected):
    """Of 200 rows, 40 have the first flag. 20 of those are positive: the 10 with the second, and 10 of 30."""
    X = [[0, 0]] * 80 + [[0, 1]] * 80 + [[1, 0]] * 30 + [[1, 1]] * 10
    model = CostSensitiveEnsemble(n_partitions=1, leaf_estimate=estimate).fit(X, [0] * 180 + [1] * 20)
    assert model.predict_proba([[1, 1]])[0, 1] == pytest.approx(expected)


def test_the_three_benefit_models():
    acted, positive, amount = (
        np.array([1, 1, 0, 0], bool),
        np.array([1, 0, 1, 0], bool),
        np.array([500.0, 500, 500, 500]),
    )
    assert KnownAmount().earned(acted, positive, amount).tolist() == [410, -90, 0, 0]
    assert EstimatedAmount().earned(acted, positive, amount).tolist() == [499.32, -0.68, 0, 0]
    assert ClassBenefit().earned(acted, positive, amount).tolist() == [2, 0, 0, 1]
    assert ClassBenefit().decide(np.array([0.33, 0.34])).tolist() == [False, True]


def test_oversampling_is_corrected_by_the_odds():
    recipe = Recipe(Layout(()), odds_ratio=(0.05 / 0.95) / (0.25 / 0.75))
    assert PartitionMember(0.25, None, 0).probability(examples(1), recipe) == pytest.approx([0.05])


@parametrize_with_checks(
    [
        CostSensitiveEnsemble(),
        CostSensitiveEnsemble(LogisticRegression(), n_partitions=2, combiner="regression-averaging"),
    ]
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def table():
    rows = examples(6000, fraud_rate=0.1)
    return pd.DataFrame({"amount": rows.amount * 4, "x": rows.numbers[:, 1]}), rows.fraud


def test_grid_search_over_a_pipeline_picks_by_total_benefit(table):
    X, y = table
    pipeline = make_pipeline(StandardScaler(), CostSensitiveEnsemble(benefit=KnownAmount(), random_state=0))
    grid = {"costsensitiveensemble__n_partitions": [4, 100]}  # 40 rows a partition learn nothing
    search = GridSearchCV(pipeline, grid, scoring=total_benefit_scorer(KnownAmount(), "amount"), cv=3).fit(
        X, y
    )
    assert search.best_params_ == {"costsensitiveensemble__n_partitions": 4}
    acted = search.best_estimator_.predict(X, amount=X.amount)
    assert search.score(X, y) == pytest.approx((X.amount * y - 90)[acted].sum())
    with pytest.raises(ValueError, match="needs `amount`"):
        search.predict(X)


def test_partitions_train_alike_in_other_processes(table):
    here = CostSensitiveEnsemble(random_state=0).fit(*table)
    with parallel_config(backend="loky"):
        there = CostSensitiveEnsemble(random_state=0, n_jobs=2).fit(*table)
    assert (here.predict_proba(table[0]) == there.predict_proba(table[0])).all()


def test_partial_fit_replaces_the_oldest_member():
    model = CostSensitiveEnsemble(n_partitions=2)
    for positives in (0, 2, 6):
        model.partial_fit(np.zeros((10, 1)), np.arange(10) < positives, classes=[False, True])
    assert model.predict_proba([[0]])[0, 1] == pytest.approx((0.2 + 0.6) / 2)


def test_an_unknown_amount_is_estimated_from_its_own_features(table):
    X, y = table
    gift = (2 * X.amount + 1).where(y)
    model = CostSensitiveEnsemble(benefit=EstimatedAmount(features=["amount"]), random_state=0).fit(
        X, y, gift
    )
    assert model.predict_risk(X) == pytest.approx(
        model.predict_proba(X)[:, 1] * (2 * X.amount + 1).to_numpy()
    )
    assert (model.predict_proba(X.assign(amount=0)) == model.predict_proba(X)).all()
    assert total_benefit_scorer(model.benefit, gift)(model, X, y) == pytest.approx(
        (gift.fillna(0) - 0.68)[model.predict(X)].sum()
    )


def test_adult_is_within_one_and_a_half_percent_of_the_papers_table(public_data):
    paper = {1: 16_443, 8: 16_513, 16: 16_470, 32: 16_471, 64: 16_428, 128: 16_370}
    results = run_experiments(
        adult_problem(public_data / "adult", Progress()), list(paper), None, 0, Progress()
    )
    assert results.benefits["curtailed", "averaging"] == pytest.approx(paper, rel=0.015)
