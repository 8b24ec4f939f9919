"""The compiled kernel against the libraries' own predictions, on one thread, with ensembles of one size."""

import tempfile
import warnings
from contextlib import redirect_stderr, redirect_stdout
from itertools import cycle

import lightgbm
import numpy as np
import tl2cgen
import treelite
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from benchmarks.measuring import cpu_time, ratio, show, spread
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import LEAF
from streamcs.features.featuriser import layout_of
from streamcs.learning import boosting, encoding
from streamcs.learning.flattening import flatten
from streamcs.learning.likelihood import bias_of, objective
from streamcs.learning.memory import Memory
from tests.harness.lightgbm_form import as_booster

ROUNDS = 7
COMPILED = ("TL2cgen", "TL2cgen, quantized")


def size_of(members):
    """Trees to a member, and leaves to a tree."""
    trees = sum(len(member.roots) for member in members)
    leaves = sum(np.count_nonzero(member.input == LEAF) for member in members)
    return trees // len(members), max(2, round(leaves / trees))


def compiled_by_tl2cgen(booster, matrix, path, quantize):
    """For this processor, and told which way each branch usually goes."""
    model = treelite.frontend.from_lightgbm(booster)
    options = {"annotate_in": f"{path}.json", "quantize": quantize}
    with redirect_stdout(None), redirect_stderr(None), warnings.catch_warnings(action="ignore"):
        tl2cgen.annotate_branch(model, tl2cgen.DMatrix(matrix), f"{path}.json", nthread=1)
        tl2cgen.export_lib(model, "gcc", f"{path}.so", options, options=["-march=native"])
    return tl2cgen.Predictor(f"{path}.so", nthread=1)


def _averaged(predictors, bias):
    def predict(_, rows):
        rows = tl2cgen.DMatrix(rows)
        return sum(expit(one.predict(rows).ravel() + bias) for one in predictors) / len(predictors)

    return predict


def sklearn_members(matrix, fraud, members):
    """As many members, trees and leaves as these have."""
    size = dict(zip(("max_iter", "max_leaf_nodes"), size_of(members), strict=True))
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


def _as_served(column, sample, layout):
    """In training a category is coded from other periods. In scoring it has the member's one code."""
    if not column.input.is_category:
        return column.values
    codes = dict(zip(column.keys.tolist(), column.codes, strict=True))
    hashes = sample.categories[:, layout.categories.index(column.input.feature)]
    return [codes.get(key, column.input.unseen_code) for key in hashes.tolist()]


def _sample(run):
    """The rows of one member."""
    random = np.random.default_rng(0)
    examples = run.examples[-200_000:]
    sample = Memory.of_chunk(examples, np.ones(len(examples)), random).sample(random)
    return sample[random.permutation(len(sample))]


def training(dataset):
    """Our boosting beside LightGBM's, with the same rows, loss and limits on a tree."""
    sample = _sample(dataset.run)
    encoded = boosting.encode(sample, layout_of(dataset.run.schema))
    capacity = boosting._capacity(int(sample.fraud.sum()))
    derivatives = objective(sample)
    options = {
        "objective": lambda scores, _: derivatives(scores),
        "num_leaves": capacity.leaves,
        "learning_rate": capacity.step,
        "min_data_in_leaf": capacity.fewest_rows,
        "min_sum_hessian_in_leaf": capacity.least_hessian,
        "min_gain_to_split": capacity.least_gain,
        "lambda_l2": capacity.l2,
        "feature_fraction": boosting._SHARE_OF_COLUMNS,
        "max_bin": boosting._BINS,
        "force_col_wise": True,
        "num_threads": 1,
        "verbose": -1,
    }
    methods = {
        "streamcs": lambda: boosting.fit(encoded, sample, 0),
        "LightGBM": lambda: lightgbm.train(
            options, lightgbm.Dataset(encoding.matrix(encoded)), boosting.TREES
        ),
    }
    rounds = [[cpu_time(method) for method in methods.values()] for _ in range(3)]
    ours, theirs = zip(*rounds, strict=True)
    title = f"One member on {dataset.name}: {len(sample):,} rows of {len(encoded)} columns"
    show(title, ("Method", "Seconds of CPU"), zip(methods, map(spread, (ours, theirs)), strict=True))
    return {"training_vs_lightgbm": ratio(theirs, ours)}


def kernel(dataset):
    layout = layout_of(dataset.run.schema)
    count = dataset.run.settings.members_kept
    sample = _sample(dataset.run)
    encoded = boosting.encode(sample, layout)
    matrix = np.column_stack([_as_served(column, sample, layout) for column in encoded]).astype(np.float64)
    bias = bias_of(sample)
    fitted = [boosting.fit(encoded, sample, seed) for seed in range(count)]
    boosters = [as_booster(trees, len(encoded)) for trees in fitted]
    members = {
        str(at): flatten(trees, encoded, layout, sample.fraud, "logistic", bias)
        for at, trees in enumerate(fitted)
    }
    ensemble = Ensemble(members, layout, "")
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        peers = sklearn_members(matrix, sample.fraud, members.values())
        methods = {
            "streamcs": lambda rows, _: ensemble.probability(rows),
            "scikit-learn": lambda _, rows: sum(peer.predict_proba(rows)[:, 1] for peer in peers) / count,
            "LightGBM": lambda _, rows: (
                sum(expit(one.predict(rows, num_threads=1) + bias) for one in boosters) / count
            ),
        }
        for quantize, name in enumerate(COMPILED):
            paths = (f"{folder}/{quantize}-{at}" for at in range(count))
            predictors = [compiled_by_tl2cgen(one, matrix, next(paths), quantize) for one in boosters]
            methods[name] = _averaged(predictors, bias)
        ours = methods["streamcs"](sample, matrix)
        differences = [np.abs(ours - methods[name](sample, matrix)).max() for name in ("LightGBM", *COMPILED)]
        micros = {size: _rounds(methods, sample, matrix, size) for size in (1, 100, 5000)}
    rows = [(name, *(spread(micros[size][name]) for size in micros)) for name in methods]
    show(f"µs a row on {dataset.name}", ("Method", *(f"{size:,} at once" for size in micros)), rows)
    return {
        "kernel_vs_sklearn_batch": ratio(micros[5000]["scikit-learn"], micros[5000]["streamcs"]),
        "kernel_vs_sklearn_single": ratio(micros[1]["scikit-learn"], micros[1]["streamcs"]),
        "kernel_vs_lightgbm_batch": ratio(micros[5000]["LightGBM"], micros[5000]["streamcs"]),
        "kernel_vs_lightgbm_single": ratio(micros[1]["LightGBM"], micros[1]["streamcs"]),
        "kernel_vs_compiled": min(ratio(micros[5000][name], micros[5000]["streamcs"]) for name in COMPILED),
        "kernel_vs_compiled_single": min(ratio(micros[1][name], micros[1]["streamcs"]) for name in COMPILED),
        "kernel_largest_difference": float(max(differences)),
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
