"""The compiled kernel against the libraries' own predictions, on one thread, with ensembles of one size."""

from itertools import cycle

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from benchmarks.measuring import cpu_time, ratio, show, spread
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import LEAF
from streamcs.features.featuriser import layout_of
from streamcs.learning import boosting, encoding
from streamcs.learning.flattening import flatten
from streamcs.learning.likelihood import bias_of
from streamcs.learning.memory import Memory

ROUNDS = 7


def sklearn_members(matrix, fraud, members):
    """As many members, trees and leaves as these have."""
    trees = sum(len(member.roots) for member in members)
    leaves = sum(np.count_nonzero(member.input == LEAF) for member in members)
    size = {"max_iter": trees // len(members), "max_leaf_nodes": round(leaves / trees)}
    return [
        HistGradientBoostingClassifier(
            **size,
            early_stopping=False,
            max_features=0.4,
            min_samples_leaf=10,
            l2_regularization=0.3,
            random_state=seed,
        ).fit(matrix, fraud)
        for seed in range(len(members))
    ]


def kernel(dataset):
    run, random = dataset.run, np.random.default_rng(0)
    layout, count = layout_of(run.schema), run.settings.members_kept
    examples = run.examples[-200_000:]
    sample = Memory.of_chunk(examples, np.ones(len(examples)), random).sample(random)
    sample = sample[random.permutation(len(sample))]
    encoded = boosting.encode(sample, layout)
    matrix = np.ascontiguousarray(encoding.matrix(encoded))
    bias = bias_of(sample)
    boosters = [boosting.fit(encoded, sample, seed) for seed in range(count)]
    members = {
        str(at): flatten(boosting.trees_of(booster), encoded, layout, sample.fraud, "logistic", bias)
        for at, booster in enumerate(boosters)
    }
    ensemble = Ensemble(members, layout, "")
    with threadpool_limits(1):
        peers = sklearn_members(matrix, sample.fraud, members.values())
        methods = {
            "streamcs": lambda rows, _: ensemble.probability(rows),
            "scikit-learn": lambda _, rows: sum(peer.predict_proba(rows)[:, 1] for peer in peers) / count,
            "LightGBM": lambda _, rows: (
                sum(expit(one.predict(rows, num_threads=1) + bias) for one in boosters) / count
            ),
        }
        difference = np.abs(methods["streamcs"](sample, matrix) - methods["LightGBM"](sample, matrix)).max()
        micros = {size: _rounds(methods, sample, matrix, size) for size in (1, 100, 5000)}
    rows = [(name, *(spread(micros[size][name]) for size in micros)) for name in methods]
    show(f"µs a row on {dataset.name}", ("Method", *(f"{size:,} at once" for size in micros)), rows)
    return {
        "kernel_vs_sklearn_batch": ratio(micros[5000]["scikit-learn"], micros[5000]["streamcs"]),
        "kernel_vs_sklearn_single": ratio(micros[1]["scikit-learn"], micros[1]["streamcs"]),
        "kernel_vs_lightgbm_batch": ratio(micros[5000]["LightGBM"], micros[5000]["streamcs"]),
        "kernel_vs_lightgbm_single": ratio(micros[1]["LightGBM"], micros[1]["streamcs"]),
        "kernel_largest_difference": float(difference),
    }


def _rounds(methods, sample, matrix, size):
    """Each call gets other rows, so that the processor cannot learn their branches."""
    starts = range(0, min(len(sample) - size, 500 * size), size)
    batches = cycle([(sample[start : start + size], matrix[start : start + size]) for start in starts])
    micros = {name: [] for name in methods}
    for _ in range(ROUNDS):
        for name, method in methods.items():

            def call(method=method):
                method(*next(batches))

            repeats = max(2, int(0.2 / cpu_time(call)))
            micros[name].append(cpu_time(call, repeats) / size * 1e6)
    return micros
