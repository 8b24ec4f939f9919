"""Reads a labeller's snapshot of version 1, whose cases had their entities and no place in the log."""

from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest
from streamcs.labelling.cases import NOWHERE, Stage, minute_of


def migrated(arrays: Mapping[str, Array]) -> dict[str, Array]:
    order = np.argsort(arrays["key"])
    parties = {"id_hash": arrays["key"][order]}
    parties |= {name: arrays[name][order] for name in ("entities", "signature", "amount")}
    costs, cost = np.unique(arrays["cost"], return_inverse=True)
    closes, waiting = minute_of(arrays["closes"]), arrays["waiting"].clip(0, 2**16 - 1)
    return {
        **arrays,
        **nest("inherited", parties),
        "stage": np.array([Stage.WAITING, Stage.PENDING, Stage.MATURED])[arrays["stage"]],
        "place": np.full(len(order), NOWHERE),
        "cost": cost,
        "costs": costs,
        "closes": closes,
        "waiting": waiting,
        "waiting_until": np.column_stack([closes, waiting])[waiting > 0],
        "closed_before": np.array([0]),
    }
