"""Our trees as a LightGBM model, so that its predictor and those that read its format can be compared."""

import lightgbm
import numpy as np

from streamcs.ensemble.member import LEAF

_BLANKS_ARE_NAN = 0b1000  # the bits of a split's decision_type
_BLANKS_GO_LEFT = 0b10


def as_booster(trees, columns):
    head = {
        "version": "v4",
        "num_class": 1,
        "num_tree_per_iteration": 1,
        "label_index": 0,
        "max_feature_idx": columns - 1,
        "objective": "regression",
        "feature_names": [f"column_{number}" for number in range(columns)],
        "feature_infos": ["none"] * columns,
    }
    blocks = [_lines(head), *(_lines(_tree(number, tree)) for number, tree in enumerate(trees))]
    return lightgbm.Booster(model_str="tree\n" + "\n\n".join(blocks) + "\n\nend of trees\n")


def _tree(number, tree):
    """LightGBM lists splits and leaves apart, and names leaf n as child ~n."""
    is_split = tree.column != LEAF
    splits = tree[is_split]
    leaves = tree[~is_split]
    as_child = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split))
    return {
        "Tree": number,
        "num_leaves": len(leaves),
        "num_cat": 0,
        "split_feature": splits.column,
        "split_gain": np.ones(len(splits)),
        "threshold": splits.threshold.clip(max=1e300),
        "decision_type": _BLANKS_ARE_NAN + _BLANKS_GO_LEFT * splits.missing_left,
        "left_child": as_child[splits.left],
        "right_child": as_child[splits.right],
        "leaf_value": leaves.value,
        "leaf_count": leaves.rows,
        "internal_count": splits.rows,
    }


def _lines(fields):
    return "\n".join(
        f"{name}={' '.join(map(str, np.ravel(value).tolist()))}" for name, value in fields.items()
    )
