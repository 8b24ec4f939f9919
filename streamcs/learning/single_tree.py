"""The papers' member: one unpruned entropy tree, with a choice of leaf probability."""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from streamcs.columns.compiled import Array
from streamcs.ensemble.member import LEAF, Member
from streamcs.learning import encoding
from streamcs.learning.flattening import Tree, flatten
from streamcs.records.transactions import Features
from streamcs.schema import Layout

CURTAIL_BELOW = 100  # the papers' v
SMOOTHING = 100  # the papers' m


def train_tree(features: Features, fraud: Array, layout: Layout, leaf_estimate: str, seed: int) -> Member:
    encoded = encoding.numbers(features, layout) + encoding.one_hot(features, layout)
    base_rate = float(fraud.mean())
    if base_rate in (0, 1) or not encoded:
        return Member.constant(base_rate, layout, fraud)

    # Curtailment stops at the first node with fewer than v rows, so nothing below it need be grown.
    smallest_split = CURTAIL_BELOW if "curtailed" in leaf_estimate else 2
    model = DecisionTreeClassifier(criterion="entropy", min_samples_split=smallest_split, random_state=seed)
    grown = model.fit(encoding.matrix(encoded), fraud).tree_

    rows = grown.n_node_samples
    probability = grown.value[:, 0, 1]
    if "smoothed" in leaf_estimate:
        probability = (probability * rows + SMOOTHING * base_rate) / (rows + SMOOTHING)
    tree = Tree(
        column=np.where(grown.children_left < 0, LEAF, grown.feature),
        threshold=grown.threshold,
        missing_left=grown.missing_go_to_left,
        left=grown.children_left,
        right=grown.children_right,
        value=probability,
        rows=rows,
    )
    return flatten([tree], encoded, layout, fraud, "identity")
