import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcs.ensemble.member import LEAF
from streamcs.learning.binning import NO_USUAL_BIN, Binned
from streamcs.learning.growing import Capacity, grow, pack, trees_of
from tests.harness.lightgbm_form import as_booster

VALUES = st.floats(width=32, allow_infinity=False) | st.sampled_from([0.0, 1.0, 2.0])


@given(st.lists(VALUES, min_size=1, max_size=400), st.sampled_from([2, 63, 250]))
def test_a_value_is_in_the_first_bin_whose_edge_it_does_not_exceed(values, most_bins):
    column = np.array(values, np.float32)
    binned = Binned.of([column], [most_bins])
    (count,) = binned.counts
    expected = np.where(np.isnan(column), count, binned.edges[0].searchsorted(column))
    assert binned.bins[0].tolist() == expected.tolist()
    assert len(binned.splittable) == (len(set(expected.tolist())) > 1) or np.isnan(column).all()


def test_bins_hold_about_equal_rows_but_a_common_value_has_its_own():
    column = np.append(np.random.default_rng(0).lognormal(size=6200), np.ones(5000)).astype(np.float32)
    *others, common = np.sort(np.bincount(Binned.of([column], [63]).bins[0]))
    assert common == 5000 and 61 <= len(others) <= 63 and max(others) < 110


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("has_usual_bins", [False, True])
def test_a_tree_is_the_one_that_lightgbm_grows_where_the_bins_are_the_same(seed, has_usual_bins):
    random = np.random.default_rng(seed)
    matrix = random.integers(1, 20, (3000, 5)).astype(np.float32)
    matrix[random.random(matrix.shape) < [0, 0.2, 0.2, 0, 0]] = np.nan
    if has_usual_bins:
        matrix[random.random(3000) < 0.7, 0] = 5
        matrix[random.random(3000) < 0.7, 2] = np.nan
    signal = np.sin(np.nan_to_num(matrix[:, 1], nan=2) / 3) * (matrix[:, 0] > 6) + np.isnan(matrix[:, 2])
    gradient = (signal + random.normal(size=3000) / 2).astype(np.float32)
    hessian = np.full(3000, 0.25, np.float32)

    odds_against = np.ones(3000)
    capacity = Capacity(leaves=12, step=0.1, fewest_rows=20, least_hessian=1.0, least_gain=2.0, l2=4.0)
    binned = Binned.of(list(matrix.T), [63] * 5)
    assert np.count_nonzero(binned.exceptions.usual_bin != NO_USUAL_BIN) == 2 * has_usual_bins
    nodes = grow(binned, np.arange(5), pack(gradient, hessian), capacity, odds_against)
    (tree,) = trees_of(nodes, [len(nodes)], binned)
    scores = -np.log(odds_against)

    options = {"num_leaves": 12, "lambda_l2": 4, "min_gain_to_split": 2, "objective": "none", "verbose": -1}
    theirs = lightgbm.Booster(options, lightgbm.Dataset(matrix, params=options))
    theirs.update(fobj=lambda *_: (gradient, hessian))
    assert scores == pytest.approx(theirs.predict(matrix), abs=1e-5)
    assert scores == pytest.approx(as_booster([tree], 5).predict(matrix), abs=1e-12)
    assert tree.rows[tree.column == LEAF].sum() == 3000


def test_there_is_no_tree_where_nothing_can_be_learned():
    ones = np.ones(100, np.float32)
    odds_against = np.ones(100)
    capacity = Capacity(leaves=8, step=0.1, fewest_rows=2, least_hessian=0.1, least_gain=0.1, l2=1.0)
    binned = Binned.of([np.arange(100, dtype=np.float32)], [63])
    assert len(grow(binned, np.arange(1), pack(ones, ones), capacity, odds_against)) == 1
    assert (odds_against == 1).all()
