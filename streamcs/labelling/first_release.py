"""Reads a labeller's snapshot of version 1, whose cases had their entities and no offset in the log."""

from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest
from streamcs.labelling.cases import NOT_IN_LOG, Stage, minute_of

_STAGES = np.array([Stage.WAITING, Stage.PENDING, Stage.MATURED])  # by their numbers in version 1


def migrated(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays as version 2 stores them. The cases' entities are kept beside them, as `inherited`."""
    by_id = np.argsort(arrays["key"])
    inherited = {name: arrays[name][by_id] for name in ("entities", "signature", "amount")}
    inherited["id_hash"] = arrays["key"][by_id]
    costs, cost_indexes = np.unique(arrays["cost"], return_inverse=True)
    closes = minute_of(arrays["closes"])
    waiting = arrays["waiting"].clip(0, 2**16 - 1)
    return {
        **arrays,
        **nest("inherited", inherited),
        "stage": _STAGES[arrays["stage"]],
        "place": np.full(len(by_id), NOT_IN_LOG),
        "cost": cost_indexes,
        "costs": costs,
        "closes": closes,
        "waiting": waiting,
        "waiting_until": np.column_stack([closes, waiting])[waiting > 0],
        "closed_before": np.array([0]),
    }
