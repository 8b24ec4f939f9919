"""A simulated shop of 500 payments a day, through which 20,000 card tests pass, and are all reported."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from streamcs.simulator import COLUMNS, chargebacks, simulate

COST = 30
STORM_DAY = 50


def shop_with_a_storm(seed=0, days=95):
    ordinary = simulate(days, 500, seed)
    start = ordinary.time.min().floor("D") + pd.Timedelta(days=STORM_DAY)
    tests = np.arange(20_000)
    storm = pd.DataFrame(
        {
            "id": [f"S{number}" for number in tests],
            "time": (start + pd.to_timedelta(tests, "s")).astype(ordinary.time.dtype),
            "amount": 1.0,
            "card": [f"X{number}" for number in tests],
            "merchant": ordinary.merchant[ordinary.category == "digital"].iloc[0],
            "category": "digital",
            "channel": "online",
            "is_fraud": 1,
        }
    )
    of_the_storm = storm[["id"]].assign(reported_at=storm.time + pd.Timedelta(hours=6))
    return SimpleNamespace(
        start=start,
        ordinary=ordinary,
        payments=pd.concat([ordinary, storm]).sort_values("time", kind="stable", ignore_index=True),
        reports=pd.concat([chargebacks(ordinary, seed), of_the_storm], ignore_index=True),
        settings=COLUMNS | {"label": None, "label_time": "reported_at", "cost": COST},
    )


def earned_after_it(shop, alerted_ids):
    rows = shop.ordinary[(shop.ordinary.time > shop.start) & shop.ordinary.id.isin(alerted_ids)]
    return (rows.amount * rows.is_fraud - COST).sum()
