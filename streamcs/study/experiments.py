"""The papers' experiments: benefit by k for each estimator and combiner, and the time that training takes."""

import os
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.errors import InputError
from streamcs.progress import Progress
from streamcs.settings import LEAF_ESTIMATES
from streamcs.study.benefit import ClassBenefit, EstimatedAmount
from streamcs.study.combiners import COMBINERS, Combination
from streamcs.study.partitions import PartitionMember, Recipe, Rows, meta_data, outputs, train_partitions
from streamcs.study.problems import Problem

# With no amount to estimate, the seven formulas come down to these three.
_FOR_KNOWN_AMOUNTS = {
    "averaging": "simple-averaging",
    "regression": "regression-averaging",
    "combiner": "combiner-averaging",
}
_FEWEST_ROWS_IN_A_PARTITION = 10
_ROWS_AT_ONCE = 20_000
_POINTS_OF_EACH_CLASS = 600


class Speed(NamedTuple):
    """The papers' four measures of how much faster k partitions train."""

    serial_improvement: float
    parallel_improvement: float
    speed_up: float
    scaled_speed_up: float
    is_derived: bool  # from per-partition times, because k exceeds the machine's cores


class DecisionPlot(NamedTuple):
    """Some test examples, in the order of the probability that each needs for acting on it to pay."""

    threshold: Array
    probability: Array
    positive: Array


@dataclass
class Results:
    problem: Problem
    ks: list[int]  # the first is 1: the single model
    combiners: dict[str, str]  # each one's name in `COMBINERS`, by its name in the results
    trivial: dict[str, float]  # what acting on no one, and on everyone, earns
    # By leaf estimate and combiner, and then by k.
    benefits: dict[tuple[str, str], dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    speeds: dict[int, Speed] = field(default_factory=dict)
    plots: dict[int, DecisionPlot] = field(default_factory=dict)


class _Seconds(NamedTuple):
    serial: float
    parallel: float


def run_experiments(
    problem: Problem, ks: list[int], true_rate: float | None, seed: int, progress: Progress
) -> Results:
    """`true_rate` is the real share of positives, if the data has more of them."""
    test = problem.test
    recipe = _recipe(problem, true_rate, seed)
    weight = recipe.weight(test.positive) / recipe.weight(test.positive).mean()

    def total_benefit(acted: Array) -> float:
        return round(float(problem.benefit.earned(acted, test.positive, test.amount) @ weight), 2)

    results = Results(
        problem=problem,
        ks=_feasible(ks, len(problem.train), progress),
        combiners={name: name for name in COMBINERS} if recipe.estimates_amount else _FOR_KNOWN_AMOUNTS,
        trivial={
            "act_on_none": total_benefit(np.zeros(len(test), bool)),
            "act_on_all": total_benefit(np.ones(len(test), bool)),
        },
    )
    runs = list(product(LEAF_ESTIMATES, results.ks))
    largest_k = results.ks[-1]
    single_seconds = 0.0
    for done, (estimate, k) in enumerate(runs):
        progress.advance("Training", done, len(runs))
        recipe = replace(recipe, leaf_estimate=estimate)
        members = train_partitions(problem.train, k, recipe)
        for name, risk in _risks(members, problem, recipe, results.combiners).items():
            results.benefits[estimate, name][k] = total_benefit(problem.benefit.decide(risk))
        if estimate != "raw":  # the papers time, and plot, only the unpruned tree
            continue
        if k == 1:
            single_seconds = members[0].seconds
        else:
            results.speeds[k] = _speed(single_seconds, members, problem.train, largest_k, recipe)
        if k in (1, largest_k):
            results.plots[k] = _decision_plot(members, problem, recipe)
    return results


def _recipe(problem: Problem, true_rate: float | None, seed: int) -> Recipe:
    positive = problem.train.positive
    if positive.all() or not positive.any() or not len(problem.test):
        raise InputError("A study needs both positives and negatives to train on.")
    rate = float(positive.mean())
    odds_ratio = true_rate / (1 - true_rate) * (1 - rate) / rate if true_rate else 1.0
    estimates_amount = isinstance(problem.benefit, EstimatedAmount)
    return Recipe(problem.layout, estimates_amount=estimates_amount, odds_ratio=odds_ratio, seed=seed)


def _feasible(ks: list[int], rows: int, progress: Progress) -> list[int]:
    too_large = [k for k in ks if k > rows // _FEWEST_ROWS_IN_A_PARTITION]
    if too_large:
        progress.warn(f"{rows:,} training rows are too few for k = {', '.join(map(str, too_large))}.")
    return sorted({1} | set(ks).difference(too_large))


def _risks(
    members: list[PartitionMember], problem: Problem, recipe: Recipe, combiners: dict[str, str]
) -> dict[str, Array]:
    """Each combiner's risk for every test example."""
    shared_meta_data = cache(partial(meta_data, members, problem.train, recipe))
    combinations = {
        name: Combination(combiner, problem.benefit.decide, shared_meta_data, recipe.seed)
        for name, combiner in combiners.items()
    }
    pieces: dict[str, list[Array]] = defaultdict(list)
    for rows in problem.test.pieces(_ROWS_AT_ONCE):
        probabilities, amounts = outputs(members, rows, recipe)
        for name, combination in combinations.items():
            pieces[name].append(combination.risk(probabilities, amounts))
    return {name: np.concatenate(risks) for name, risks in pieces.items()}


def _speed(
    single_seconds: float, members: list[PartitionMember], train: Rows, largest_k: int, recipe: Recipe
) -> Speed:
    k = len(members)
    is_derived = k > (os.cpu_count() or 1)

    def seconds_to_train(trained: list[PartitionMember], rows: Rows) -> _Seconds:
        each = [member.seconds for member in trained]
        if is_derived:
            return _Seconds(sum(each), max(each))
        started = time.perf_counter()
        train_partitions(rows, k, recipe, n_jobs=k)
        return _Seconds(sum(each), time.perf_counter() - started)

    seconds = seconds_to_train(members, train)
    scaled_rows = train[: len(train) // largest_k * k]  # the problem grows with the processors
    scaled_seconds = seconds_to_train(train_partitions(scaled_rows, k, recipe), scaled_rows)
    return Speed(
        serial_improvement=single_seconds / seconds.serial,
        parallel_improvement=single_seconds / seconds.parallel,
        speed_up=seconds.serial / seconds.parallel,
        scaled_speed_up=scaled_seconds.serial / scaled_seconds.parallel,
        is_derived=is_derived,
    )


def _decision_plot(members: list[PartitionMember], problem: Problem, recipe: Recipe) -> DecisionPlot:
    random = np.random.default_rng(0)
    positives = random.permutation(np.flatnonzero(problem.test.positive))[:_POINTS_OF_EACH_CLASS]
    negatives = random.permutation(np.flatnonzero(~problem.test.positive))[:_POINTS_OF_EACH_CLASS]
    rows = problem.test[random.permutation(np.append(positives, negatives))]
    probabilities, amounts = outputs(members, rows, recipe)

    benefit = problem.benefit
    if isinstance(benefit, ClassBenefit):
        break_even = benefit.true_negative / (benefit.true_positive + benefit.true_negative)
        threshold = np.full(len(rows), break_even)
    else:
        threshold = benefit.cost / amounts.mean(axis=0).clip(1e-9)
    order = np.argsort(threshold, kind="stable")
    return DecisionPlot(threshold[order], probabilities.mean(axis=0)[order], rows.positive[order])
