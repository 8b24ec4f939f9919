"""The papers' experiments: benefit by k for each estimator and combiner, and the time that training takes."""

import os
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache, partial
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
_PIECE = 20_000
_POINTS = 1_200


class Speed(NamedTuple):
    serial_improvement: float
    parallel_improvement: float
    speed_up: float
    scaled_speed_up: float
    is_derived: bool  # from per-partition times, because k exceeds the machine's cores


class DecisionPlot(NamedTuple):
    threshold: Array
    probability: Array
    positive: Array


@dataclass
class Results:
    problem: Problem
    ks: list[int]  # the first is 1: the single model
    combiners: dict[str, str]
    trivial: dict[str, float]
    benefits: dict[tuple[str, str], dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    speeds: dict[int, Speed] = field(default_factory=dict)
    plots: dict[int, DecisionPlot] = field(default_factory=dict)


def run_experiments(
    problem: Problem, ks: list[int], true_rate: float | None, seed: int, progress: Progress
) -> Results:
    train, test, benefit = problem.train, problem.test, problem.benefit
    if not 0 < (rate := float(train.positive.mean()) if len(train) else 0) < 1 or not len(test):
        raise InputError("A study needs both positives and negatives to train on.")
    if too_many := [k for k in ks if k > len(train) // 10]:
        progress.warn(f"{len(train):,} training rows are too few for k = {', '.join(map(str, too_many))}.")
    ks = sorted({1, *ks} - {*too_many} | {1})
    odds_ratio = true_rate / (1 - true_rate) * (1 - rate) / rate if true_rate else 1.0
    is_estimated = isinstance(benefit, EstimatedAmount)
    recipe = Recipe(problem.layout, estimates_amount=is_estimated, odds_ratio=odds_ratio, seed=seed)
    weight = recipe.weight(test.positive) / recipe.weight(test.positive).mean()

    def total(acted: Array) -> float:
        return round(float(benefit.earned(acted, test.positive, test.amount) @ weight), 2)

    trivial = {"act_on_none": total(np.zeros(len(test), bool)), "act_on_all": total(np.ones(len(test), bool))}
    results = Results(
        problem, ks, {name: name for name in COMBINERS} if is_estimated else _FOR_KNOWN_AMOUNTS, trivial
    )
    runs = [(estimate, k) for estimate in LEAF_ESTIMATES for k in ks]
    single_seconds = 0.0
    for done, (estimate, k) in enumerate(runs):
        progress.advance("Training", done, len(runs))
        recipe = replace(recipe, leaf_estimate=estimate)
        members = train_partitions(train, k, recipe)
        for name, risk in _risks(members, problem, recipe, results.combiners).items():
            results.benefits[estimate, name][k] = total(benefit.decide(risk))
        if estimate == "raw":  # the papers time, and plot, the unpruned tree
            single_seconds = single_seconds or members[0].seconds
            if k > 1:
                results.speeds[k] = _speed(single_seconds, members, train, ks[-1], recipe)
            if k in (1, ks[-1]):
                results.plots[k] = _decision_plot(members, problem, recipe)
    return results


def _risks(
    members: list[PartitionMember], problem: Problem, recipe: Recipe, combiners: dict[str, str]
) -> dict[str, Array]:
    shared = cache(partial(meta_data, members, problem.train, recipe))
    combinations = {
        name: Combination(full, problem.benefit.decide, shared, recipe.seed)
        for name, full in combiners.items()
    }
    pieces: dict[str, list[Array]] = defaultdict(list)
    for rows in problem.test.pieces(_PIECE):
        probabilities, amounts = outputs(members, rows, recipe)
        for name, combination in combinations.items():
            pieces[name].append(combination.risk(probabilities, amounts))
    return {name: np.concatenate(risks) for name, risks in pieces.items()}


def _speed(single: float, members: list[PartitionMember], train: Rows, most: int, recipe: Recipe) -> Speed:
    k = len(members)
    is_derived = k > (os.cpu_count() or 1)

    def serial_and_parallel(trained: list[PartitionMember], rows: Rows) -> tuple[float, float]:
        seconds = [member.seconds for member in trained]
        if is_derived:
            return sum(seconds), max(seconds)
        started = time.perf_counter()
        train_partitions(rows, k, recipe, n_jobs=k)
        return sum(seconds), time.perf_counter() - started

    serial, parallel = serial_and_parallel(members, train)
    grown = train[: len(train) // most * k]  # the problem grows with the processors
    grown_serial, grown_parallel = serial_and_parallel(train_partitions(grown, k, recipe), grown)
    return Speed(
        single / serial, single / parallel, serial / parallel, grown_serial / grown_parallel, is_derived
    )


def _decision_plot(members: list[PartitionMember], problem: Problem, recipe: Recipe) -> DecisionPlot:
    test, benefit, random = problem.test, problem.benefit, np.random.default_rng(0)
    kinds = (np.flatnonzero(test.positive), np.flatnonzero(~test.positive))
    rows = test[
        random.permutation(np.concatenate([random.permutation(kind)[: _POINTS // 2] for kind in kinds]))
    ]
    probabilities, amounts = outputs(members, rows, recipe)
    if isinstance(benefit, ClassBenefit):
        threshold = np.full(
            len(rows), benefit.true_negative / (benefit.true_positive + benefit.true_negative)
        )
    else:
        threshold = benefit.cost / amounts.mean(axis=0).clip(1e-9)
    order = np.argsort(threshold, kind="stable")
    return DecisionPlot(threshold[order], probabilities.mean(axis=0)[order], rows.positive[order])
