"""The peer: what a capable team runs. LightGBM is refitted on a schedule, on streamcs's own features.

It has the same correction for late reports as streamcs, and is given the true delay curve.
"""

import time
from dataclasses import dataclass
from itertools import pairwise
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
from scipy.special import expit

from streamcs.columns.units import DAY
from streamcs.learning.likelihood import bias_of, objective
from streamcs.records.examples import Kind


@dataclass(frozen=True)
class Recipe:
    every_days: float = 7
    window_days: int = 120
    legitimate_rows: int | None = 40_000  # a sample, or all
    trees: int = 220
    leaves: int = 40
    rate: float = 0.06
    l2: float = 5
    columns: float = 0.5
    bins: int = 255
    money: float = 0.5  # the power of the amount in a row's weight
    most_values: int = 100  # a category with more is left out


# The best of the recipes tried on each data set, with chargebacks.
TUNED = {
    "ieee": Recipe(every_days=3, l2=1, columns=0.3),
    "sparkov": Recipe(every_days=14, window_days=730, leaves=30, l2=1),
    "handbook": Recipe(legitimate_rows=150_000, leaves=10, bins=2047),
    "ulb": Recipe(every_days=1 / 8, leaves=10),  # not tuned
}


def refitted(examples, start, true_curve, recipe, seed=0):
    """P for every row from `start` on, and the CPU seconds of training from then on."""
    rows, reports = examples[examples.kind == Kind.OPEN], examples[examples.fraud]
    reported_at = pd.Series(reports.at, reports.id_hash).reindex(rows.id_hash).to_numpy(float)
    codes = (pd.factorize(column)[0].astype(np.float32) for column in rows.categories.T)
    codes = [column for column in codes if column.max() < recipe.most_values]
    matrix, end = np.column_stack([rows.numbers, *codes]), rows.time[-1] + 1
    probability, seconds, random = np.zeros(len(rows)), 0, np.random.default_rng(seed)
    for moment, following in pairwise([*range(start, end, int(recipe.every_days * DAY)), end]):
        started, fraud, known = time.process_time(), reported_at < moment, true_curve(moment - rows.time)
        usable = (rows.time >= moment - recipe.window_days * DAY) & (known > 0)
        share = min(1, (recipe.legitimate_rows or len(rows)) / np.count_nonzero(usable & ~fraud))
        chance = np.where(fraud, 1, share)
        chosen = usable & (random.random(len(rows)) < chance)
        weight = ((rows.amount.clip(0) + np.median(rows.amount[usable]) / 4) ** recipe.money / chance)[chosen]
        sample = SimpleNamespace(
            fraud=fraud[chosen], weight=weight / weight.mean(), completeness=known[chosen]
        )
        model = _fit(matrix[chosen], range(rows.numbers.shape[1], matrix.shape[1]), sample, recipe, seed)
        seconds += time.process_time() - started
        if (scored := (rows.time >= moment) & (rows.time < following)).any():
            probability[scored] = expit(model.predict(matrix[scored], num_threads=1) + bias_of(sample))
    return probability, seconds


def _fit(matrix, categorical, sample, recipe, seed):
    derivatives = objective(sample)
    parameters = {
        "objective": lambda scores, _: derivatives(scores),
        "num_threads": 1,
        "force_col_wise": True,
        "verbose": -1,
    }
    parameters |= {"num_leaves": recipe.leaves, "learning_rate": recipe.rate, "lambda_l2": recipe.l2}
    parameters |= {"feature_fraction": recipe.columns, "max_bin": recipe.bins, "seed": seed}
    data = lightgbm.Dataset(matrix, categorical_feature=[*categorical])
    return lightgbm.train(parameters, data, recipe.trees)
