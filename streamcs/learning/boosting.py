"""The default member: gradient-boosted trees."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import numpy as np

from streamcs.columns.compiled import Array, compiled
from streamcs.ensemble.member import LEAF, Member
from streamcs.learning import encoding
from streamcs.learning.binning import Binned
from streamcs.learning.encoding import Encoded
from streamcs.learning.flattening import Tree, flatten
from streamcs.learning.growing import NODE, Capacity, grow, pack, trees_of
from streamcs.learning.likelihood import Outcomes, best_shift, bias_of, derivatives, smoothed_rate
from streamcs.learning.memory import Memory
from streamcs.schema import Layout

TREES = 220
FRAUDS_PER_LEAF = 50
_FEWEST_LEAVES = 8
_MOST_LEAVES = 40
_LONGEST_STEP = 0.08
# In frauds. With them an easy problem gets small trees, which are quicker to train and to apply.
_L2 = 4
_LEAST_HESSIAN = 1
_LEAST_GAIN = 2
_SHARE_OF_COLUMNS = 0.4  # that each tree may split on

_FEWEST_TO_SPLIT = 5  # rows of each class
# Between these numbers of frauds, a member's level is checked on rows that its trees have not seen.
_FEWEST_TO_CHECK = 20
FEW_FRAUDS = 1000

_BINS = 63
_AMOUNT_BINS = 250
TAIL = 0.95  # the amounts above this quantile get bins of their own


def train_boosted(memory: Memory, layout: Layout, seed: int, shift: float = 0.0) -> Member:
    """`shift` is added to the log odds that the trees give."""
    fraud = memory.fraud
    if min(fraud.sum(), (~fraud).sum()) < _FEWEST_TO_SPLIT:
        rate = smoothed_rate(fraud / memory.inclusion, memory.completeness / memory.inclusion)
        return Member.constant(rate, layout, fraud)
    encoded = encode(memory, layout)
    bias = bias_of(memory)
    if _FEWEST_TO_CHECK <= fraud.sum() < FEW_FRAUDS:
        trees, unseen_scores = _fit_and_check(encoded, memory, seed)
        # Trees that have learned from few frauds expect too few new ones. The check's trees have only half
        # of the frauds, so they err about twice as much as the member's will.
        bias += best_shift(unseen_scores, memory) / 2
    else:
        trees = fit(encoded, memory, seed)
    member = flatten(trees, encoded, layout, fraud, "logistic", bias + shift)
    return replace(member, header=msgspec.structs.replace(member.header, shift=shift))


def encode(memory: Memory, layout: Layout) -> list[Encoded]:
    """The columns to train on.

    The money is in the largest amounts, which quantile bins blur. So there is a copy of the amount that is
    flat below them. It gets bins of its own, and its thresholds hold for the amount itself.
    """
    numbers = encoding.numbers(memory, layout)
    amount = numbers[0]
    tail_start = np.quantile(amount.values[~memory.fraud], TAIL, method="lower")  # frauds would raise it
    tail = amount._replace(values=np.maximum(amount.values, tail_start))
    return [*numbers, tail, *encoding.by_fraud_rate(memory, layout)]


def fit(encoded: list[Encoded], memory: Memory, seed: int) -> list[Tree]:
    """Trees whose values add up to the log odds of fraud, less `bias_of(memory)`."""
    amount = encoded[0].input
    most_bins = [_AMOUNT_BINS if column.input == amount else _BINS for column in encoded]
    binned = Binned.of([column.values for column in encoded], most_bins)
    columns_per_tree = max(1, round(_SHARE_OF_COLUMNS * len(binned.splittable)))
    shuffled = np.random.default_rng(seed).permuted(np.tile(binned.splittable, (TREES, 1)), axis=1)
    columns_by_round = np.sort(shuffled[:, :columns_per_tree])
    capacity = _capacity(int(memory.fraud.sum()))
    odds_against = np.full(len(memory), math.exp(-bias_of(memory)))
    nodes, sizes = _boost(binned, columns_by_round, Outcomes.of(memory), capacity, odds_against)
    return trees_of(nodes, sizes, binned) or [Tree.of_one_leaf(len(memory))]


def compile_loops() -> None:
    """Run the loops that take longest to compile, on two rows."""
    binned = Binned.of([np.array([0, 1], np.float32)], [_BINS])
    _boost(binned, np.zeros((1, 1), np.int64), Outcomes(*np.ones((3, 2))), _capacity(frauds=1), np.ones(2))


@compiled
def _boost(
    binned: Binned, columns_by_round: Array, outcomes: Outcomes, capacity: Capacity, odds_against: Array
) -> tuple[Array, Array]:
    """Grow a tree in each round. Returns the nodes of those that split, end to end, and their sizes."""
    nodes = np.empty(len(columns_by_round) * 2 * capacity.leaves, NODE)
    sizes = np.zeros(len(columns_by_round), np.int64)
    trees = 0
    used = 0
    packed = pack(*derivatives(odds_against, outcomes))
    has_no_split = np.zeros(len(binned.counts), np.bool_)  # which holds until a tree changes the derivatives
    for drawn in columns_by_round:
        columns = drawn[~has_no_split[drawn]]
        if not len(columns):
            continue
        tree = grow(binned, columns, packed, capacity, odds_against)
        if len(tree) == 1:
            has_no_split[columns] = True
            continue
        for node in tree:
            nodes[used] = node
            used += 1
        sizes[trees] = len(tree)
        trees += 1
        packed = pack(*derivatives(odds_against, outcomes))
        has_no_split[:] = False
    return nodes[:used], sizes[:trees]


def _fit_and_check(encoded: list[Encoded], memory: Memory, seed: int) -> tuple[list[Tree], Array]:
    """The trees, and the scores of each half of the rows by trees that were trained on the other half.

    The two halves take about as long as the whole, and are fitted beside it.
    """

    def scores_of(unseen: Array) -> Array:
        half = memory[~unseen]
        trees = fit([column._replace(values=column.values[~unseen]) for column in encoded], half, seed)
        inputs = np.stack([column.values[unseen] for column in encoded])
        scores = np.full(inputs.shape[1], bias_of(half) - bias_of(memory))
        for tree in trees:
            _add_values(inputs, tree.column, tree.threshold, tree.missing_left, tree.left, tree.value, scores)
        return scores

    is_odd_period = memory.periods(6) % 2 == 1
    unseen_scores = np.empty(len(memory))
    with ThreadPoolExecutor(1) as thread:
        of_odd = thread.submit(scores_of, is_odd_period)
        of_even = thread.submit(scores_of, ~is_odd_period)
        trees = fit(encoded, memory, seed)
        unseen_scores[is_odd_period] = of_odd.result()
        unseen_scores[~is_odd_period] = of_even.result()
    return trees, unseen_scores


@compiled
def _add_values(
    inputs: Array,
    column: Array,
    threshold: Array,
    missing_left: Array,
    left: Array,
    value: Array,
    scores: Array,
) -> None:
    """Take all the rows past each split in turn, which needs no branch. `inputs` has a line for each column.

    A node comes after its parent, and each right child follows its left one.
    """
    reached = np.zeros(len(scores), np.int32)
    for node in range(len(column)):
        if column[node] == LEAF:
            continue
        numbers = inputs[column[node]]
        highest_left = threshold[node]
        blanks_go_left = missing_left[node]
        right = left[node] + 1
        for row in range(np.uint64(len(scores))):
            goes_left = (numbers[row] <= highest_left) | (np.isnan(numbers[row]) & blanks_go_left)
            reached[row] = right - goes_left if reached[row] == node else reached[row]
    for row in range(len(scores)):
        scores[row] += value[reached[row]]


def _capacity(frauds: int) -> Capacity:
    """Large trees and long steps learn a few frauds by heart, and then give new ones far too low a P."""
    leaves = min(max(frauds // FRAUDS_PER_LEAF, _FEWEST_LEAVES), _MOST_LEAVES)
    # In full, the restraints would keep a handful of frauds from teaching anything.
    restraint = min(1.0, max(frauds, 1) / (FRAUDS_PER_LEAF * _FEWEST_LEAVES))
    return Capacity(
        leaves=leaves,
        step=_LONGEST_STEP * math.sqrt(leaves / _MOST_LEAVES),
        fewest_rows=leaves // 2,
        least_hessian=_LEAST_HESSIAN * restraint,
        least_gain=_LEAST_GAIN * restraint,
        l2=_L2 * restraint,
    )
