"""streamcs's trainer and its peers, on the same rows, delay and features.

Each returns P for every row, and the CPU seconds that training took.
"""

import time
from itertools import pairwise

import lightgbm
import numpy as np
import pandas as pd

from streamcs.columns.units import DAY, micros
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of
from streamcs.learning.trainer import Trainer

# What a capable team runs: gradient boosting, refitted once per label delay on the last 90 days.
LIGHTGBM = {
    "objective": "binary",
    "num_leaves": 48,
    "learning_rate": 0.06,
    "lambda_l2": 5,
    "feature_fraction": 0.5,
    "num_threads": 1,
    "force_col_wise": True,
    "verbose": -1,
}


def rolling(run, settings=None, examples=None):
    examples, times = run.examples if examples is None else examples, run.decisions.time
    trainer, started = Trainer(layout_of(run.schema), settings or run.settings), time.process_time()
    trainings = trainer.add(examples[examples.at < times[-1]])
    seconds = time.process_time() - started
    return apply_in_turn([(trained.at, trained.ensemble) for trained in trainings], examples, times), seconds


def apply_in_turn(ensembles, features, times):
    probability = np.zeros(len(times))
    starts = np.searchsorted(times, [at for at, _ in ensembles], "right")
    for (_, ensemble), (start, end) in zip(ensembles, pairwise([*starts, len(times)]), strict=True):
        probability[start:end] = ensemble.probability(features[start:end])
    return probability


def averaged_over_sites(runs, decisions):
    """P from every site's members as they stood at the time, which is what trusted_sites gives a scorer."""
    events = sorted(
        ((at, site, ensemble) for site, run in enumerate(runs) for at, ensemble in run.ensembles),
        key=lambda event: event[:2],
    )
    latest, ensembles = {}, []
    for at, site, ensemble in events:
        latest[site] = {f"{site}-{name}": member for name, member in ensemble.members.items()}
        members = {name: member for some in latest.values() for name, member in some.items()}
        ensembles.append((at, Ensemble(members, ensemble.layout, "")))
    return apply_in_turn(ensembles, decisions, decisions.time)


def refitted(run, start, *, once=False):
    """Once, it is trained on all that is known when measuring starts. Refits before that are timed too."""
    examples, times, delay = run.examples, run.decisions.time, micros(run.settings.label_delay)
    codes = [pd.factorize(column)[0] for column in examples.categories.T]
    matrix = np.column_stack([examples.numbers, *codes]).astype(np.float32)
    categorical = list(range(examples.numbers.shape[1], matrix.shape[1]))
    first = start - (start - times[0] - 2 * delay) // delay * delay
    moments = [start] if once else list(range(first, times[-1], delay))
    probability, seconds = np.zeros(len(times)), 0
    for moment, following in pairwise([*moments, times[-1] + 1]):
        known, started = (examples.at < moment) & (examples.at >= moment - 90 * DAY), time.process_time()
        data = lightgbm.Dataset(matrix[known], examples.fraud[known], categorical_feature=categorical)
        model = lightgbm.train(LIGHTGBM, data, 200)
        seconds += time.process_time() - started
        if (rows := (times >= max(moment, start)) & (times < following)).any():
            probability[rows] = model.predict(matrix[rows], num_threads=1)
    return probability, seconds


def river_forest(run):
    """River's adaptive random forest, with its defaults. The seconds include its scoring."""
    from river import forest

    examples, times, names = run.examples, run.decisions.time, layout_of(run.schema)
    model = forest.ARFClassifier(seed=0, nominal_attributes=list(names.categories))
    numbers, fraud = np.nan_to_num(examples.numbers, nan=-1), examples.fraud.tolist()
    columns, probability, learned, seconds = (*names.numbers, *names.categories), np.zeros(len(times)), 0, 0

    def records(start, end):
        rows = zip(numbers[start:end].tolist(), examples.categories[start:end].tolist(), strict=True)
        return [dict(zip(columns, one + other, strict=True)) for one, other in rows]

    for start in range(0, len(times), 200):
        due = int(np.searchsorted(examples.at, times[start]))
        lessons, questions, started = records(learned, due), records(start, start + 200), time.process_time()
        for record, is_fraud in zip(lessons, fraud[learned:due], strict=True):
            model.learn_one(record, is_fraud)
        probability[start : start + 200] = [
            model.predict_proba_one(record).get(True, 0) for record in questions
        ]
        learned, seconds = due, seconds + time.process_time() - started
    return probability, seconds
