"""Members that are each trained on one partition of a fixed data set."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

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
    """A study's examples."""

    regressors: Array  # what an unknown amount is estimated from
    positive: Array
    amount: Array


@dataclass(frozen=True)
class Recipe:
    """How each member is trained."""

    layout: Layout
    leaf_estimate: str = "curtailed"
    estimates_amount: bool = False
    classifier: Any = None  # any scikit-learn classifier, in place of the papers' tree
    odds_ratio: float = 1.0  # of the real odds to the sample's, if positives were oversampled
    seed: int = 0

    def weight(self, positive: Array) -> Array:
        """The weights that give these examples the real share of positives."""
        return np.where(positive, self.odds_ratio, 1.0)


@dataclass(frozen=True)
class PartitionMember:
    """What was learned from one partition."""

    model: Any  # a Member, a fitted classifier, or the one probability of a partition with one class
    amount: Linear | None  # if amounts are estimated
    seconds: float  # that training took

    def probability(self, rows: Features, recipe: Recipe) -> Array:
        """P of a positive, corrected for oversampling."""
        if isinstance(self.model, Member):
            sampled = Ensemble({"": self.model}, recipe.layout, "").probability(rows)
        elif isinstance(self.model, float):
            sampled = np.full(len(rows), self.model)
        else:
            sampled = self.model.predict_proba(rows.numbers)[:, 1]
        return np.asarray(sampled * recipe.odds_ratio / (1 + sampled * (recipe.odds_ratio - 1)))


class Outputs(NamedTuple):
    """A row for each member, and a column for each example. A known amount is one row for them all."""

    probabilities: Array
    amounts: Array


def train_member(rows: Rows, recipe: Recipe) -> PartitionMember:
    started = time.thread_time()
    model: Any
    if recipe.classifier is None:
        model = train_tree(rows, rows.positive, recipe.layout, recipe.leaf_estimate, recipe.seed)
    elif rows.positive.all() or not rows.positive.any():
        model = float(rows.positive.mean())
    else:
        model = clone(recipe.classifier).fit(rows.numbers, rows.positive)
    seconds = time.thread_time() - started

    amount = None
    if recipe.estimates_amount:
        amount = Linear.fit(rows.regressors[rows.positive], rows.amount[rows.positive])
    return PartitionMember(model, amount, seconds)


def train_partitions(rows: Rows, k: int, recipe: Recipe, n_jobs: int | None = None) -> list[PartitionMember]:
    """A member for each of k random, disjoint partitions of equal size."""
    shuffled = np.random.default_rng(recipe.seed).permutation(len(rows))
    partitions = np.array_split(shuffled, min(k, len(rows)))
    tasks = (delayed(train_member)(rows[partition], recipe) for partition in partitions)
    return list(Parallel(n_jobs, prefer="threads")(tasks))


def outputs(members: list[PartitionMember], rows: Rows, recipe: Recipe) -> Outputs:
    probabilities = [member.probability(rows, recipe) for member in members]
    estimates = [member.amount(rows.regressors).clip(0) for member in members if member.amount]
    return Outputs(np.array(probabilities), np.array(estimates or [rows.amount]))


def meta_data(members: list[PartitionMember], rows: Rows, recipe: Recipe) -> MetaData:
    """Each node of a combiner draws n / k rows from a pool: all the rows, unless they are very many."""
    rows_per_node = max(1, len(rows) // len(members))
    shuffled = np.random.default_rng(recipe.seed + 1).permutation(len(rows))
    pool = rows[shuffled[: max(rows_per_node, _MOST_META_ROWS)]]
    probabilities, amounts = outputs(members, pool, recipe)
    return MetaData(
        probabilities=probabilities,
        amounts=amounts,
        positive=pool.positive,
        true_amount=pool.amount,
        weight=recipe.weight(pool.positive),
        rows_per_node=rows_per_node,
    )
