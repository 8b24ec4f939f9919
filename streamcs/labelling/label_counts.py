"""Counts labels by what became of them."""

from streamcs.columns.compiled import Array
from streamcs.labelling.cases import Stage
from streamcs.records.labels import Label, Labels
from streamcs.records.standing_label import label_that_stands

LABEL_OUTCOMES = ("on_time", "early", "late", "duplicate", "reversed", "step_up_result")


def count_outcomes(labels: Labels, cases: Array) -> dict[str, int]:
    """`cases` are as each label found them. An early label is counted when its decision comes."""
    is_decided = cases["stage"] != Stage.WAITING
    is_mature = cases["stage"] == Stage.MATURED
    stood_before = label_that_stands(cases["label"])
    is_same = stood_before == label_that_stands(labels.label)
    is_first = (stood_before == Label.NONE) & ~is_same
    return {
        "read": len(labels),
        "on_time": int((is_first & is_decided & ~is_mature).sum()),
        "late": int((is_first & is_mature).sum()),
        "duplicate": int((is_decided & is_same).sum()),
        "reversed": int((is_decided & ~is_first & ~is_same).sum()),
    }
