"""streamcs's trainer and its peers, on the same rows, delay and features."""

import time
from dataclasses import replace
from itertools import pairwise

import numpy as np

from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of
from streamcs.learning.trainer import Trainer


def retrained(run, settings=None, examples=None):
    """P for every row from a trainer of its own, on the run's examples or on these."""
    trainer = Trainer(layout_of(run.schema), settings or run.settings)
    trainings = trainer.add(run.trainers_input if examples is None else examples)
    return apply_in_turn([(one.at, one.ensemble) for one in trainings], run.decisions, run.decisions.time)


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


def river_forest(run, known_at=None):
    """River's adaptive random forest, with its defaults. The seconds include its scoring.

    It is not given a category of many values, such as the card, on which it is many times slower.
    `known_at` is when it gets each row's label, if not after the run's `label_delay`.
    """
    from river import forest

    examples, times, names = run.examples, run.decisions.time, layout_of(run.schema)
    few = [at for at, column in enumerate(examples.categories.T) if len(np.unique(column)) < 100]
    examples, names = (
        examples.having(categories=examples.categories[:, few]),
        replace(names, categories=[names.categories[at] for at in few]),
    )
    model = forest.ARFClassifier(seed=0, nominal_attributes=names.categories)
    numbers = np.nan_to_num(examples.numbers, nan=-1)
    columns, probability, learned, seconds = (*names.numbers, *names.categories), np.zeros(len(times)), 0, 0

    known_at = examples.at if known_at is None else known_at
    in_order = np.argsort(known_at, kind="stable")
    known_at = known_at[in_order]

    def records(rows):
        values = zip(numbers[rows].tolist(), examples.categories[rows].tolist(), strict=True)
        return [dict(zip(columns, one + other, strict=True)) for one, other in values]

    for start in range(0, len(times), 200):
        due = in_order[learned : np.searchsorted(known_at, times[start])]
        due_records, questions = records(due), records(slice(start, start + 200))
        started = time.process_time()
        for record, is_fraud in zip(due_records, examples.fraud[due].tolist(), strict=True):
            model.learn_one(record, is_fraud)
        probability[start : start + 200] = [
            model.predict_proba_one(record).get(True, 0) for record in questions
        ]
        learned, seconds = learned + len(due), seconds + time.process_time() - started
    return probability, seconds
