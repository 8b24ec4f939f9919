"""The features that need no history: a transaction's own fields, its hour and its weekday."""

import numpy as np

from streamcs.batches import Transactions
from streamcs.compiled import Array
from streamcs.units import DAY, HOUR

_EPOCH_WEEKDAY = 3  # 1970 began on a Thursday


def own_numbers(transactions: Transactions) -> Array:
    time = transactions.time
    numbers = np.empty((len(time), transactions.numbers.shape[1] + 3), np.float32)
    numbers[:, 0] = transactions.amount
    numbers[:, 1:-2] = transactions.numbers
    numbers[:, -2] = time // HOUR % 24
    numbers[:, -1] = (time // DAY + _EPOCH_WEEKDAY) % 7 + 1
    return numbers
