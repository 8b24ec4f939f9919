"""Members that are each trained on one partition of a fixed data set."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.learning.single_tree import train_tree
from streamcs.records.transactions import Features
from streamcs.schema import Layout
from streamcs.study.combiners import Linear, MetaData

_MOST_META_ROWS = 40_000


@dataclass(frozen=True)
class Rows(Features):
    regressors: Array  # what an unknown amount is estimated from
    positive: Array
    amount: Array


@dataclass(frozen=True)
class Recipe:
    layout: Layout
    leaf_estimate: str = "curtailed"
    estimates_amount: bool = False
    classifier: Any = None  # any scikit-learn classifier, in place of the papers' tree
    odds_ratio: float = 1.0  # of the real odds to the sample's, if positives were oversampled
    seed: int = 0

    def weight(self, positive: Array) -> Array:
        return np.where(positive, self.odds_ratio, 1.0)


@dataclass(frozen=True)
class PartitionMember:
    model: Any  # a Member, a fitted classifier, or the one probability of a partition with one class
    amount: Linear | None
    seconds: float

    def probability(self, rows: Features, recipe: Recipe) -> Array:
        if isinstance(self.model, Member):
            sampled = Ensemble({"": self.model}, recipe.layout, "").probability(rows)
        elif isinstance(self.model, float):
            sampled = np.full(len(rows), self.model)
        else:
            sampled = self.model.predict_proba(rows.numbers)[:, 1]
        return np.asarray(sampled * recipe.odds_ratio / (1 + sampled * (recipe.odds_ratio - 1)))


def train_member(rows: Rows, recipe: Recipe) -> PartitionMember:
    started, positive = time.thread_time(), rows.positive
    model: Any = float(positive.mean())
    if recipe.classifier is None:
        model = train_tree(rows, positive, recipe.layout, recipe.leaf_estimate, recipe.seed)
    elif 0 < model < 1:
        model = clone(recipe.classifier).fit(rows.numbers, positive)
    seconds, amount = time.thread_time() - started, None
    if recipe.estimates_amount:
        amount = Linear.fit(rows.regressors[positive], rows.amount[positive])
    return PartitionMember(model, amount, seconds)


def train_partitions(rows: Rows, k: int, recipe: Recipe, n_jobs: int | None = None) -> list[PartitionMember]:
    """Random, disjoint partitions of equal size. Each task carries only its own rows."""
    partitions = np.array_split(np.random.default_rng(recipe.seed).permutation(len(rows)), min(k, len(rows)))
    return list(
        Parallel(n_jobs, prefer="threads")(delayed(train_member)(rows[part], recipe) for part in partitions)
    )


def outputs(members: list[PartitionMember], rows: Rows, recipe: Recipe) -> tuple[Array, Array]:
    """Each member's probabilities and amounts. A known amount is one row for them all."""
    probabilities = np.array([member.probability(rows, recipe) for member in members])
    estimates = [member.amount(rows.regressors).clip(0) for member in members if member.amount]
    return probabilities, np.array(estimates or [rows.amount])


def meta_data(members: list[PartitionMember], rows: Rows, recipe: Recipe) -> MetaData:
    """Each node draws n / k rows from this pool, which is all the rows unless they are very many."""
    per_node = max(1, len(rows) // len(members))
    order = np.random.default_rng(recipe.seed + 1).permutation(len(rows))
    pool = rows[order[: max(per_node, _MOST_META_ROWS)]]
    weight = recipe.weight(pool.positive)
    return MetaData(*outputs(members, pool, recipe), pool.positive, pool.amount, weight, per_node)
