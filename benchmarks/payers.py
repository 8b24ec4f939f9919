"""On the simulated online shop: what the defaults earn against true identities, and what that costs."""

import pandas as pd

import streamcs
from benchmarks.data import Dataset, Quiet
from benchmarks.measuring import show, spread
from benchmarks.stages import scorers_seconds
from streamcs.intake.history import History
from streamcs.settings import Settings
from streamcs.simulated_shop import shop_days
from streamcs.simulator import chargebacks

COST = 20
_SPELLED = {
    "customer_id": "true_customer",
    "email": "true_mailbox",
    "phone": "true_phone",
    "billing_address": "true_billing",
    "shipping_address": "true_shipping",
}


def earnings(seed, days=120, per_day=600):
    """The benefit from the 45th day, with chargebacks alone: by default, as written, and with the truth."""
    shop = pd.concat(shop_days(days, per_day, seed, with_identities=True), ignore_index=True)
    orders = shop.drop(columns=[*_SPELLED.values(), "is_fraud"])
    start = shop.time.min() + pd.Timedelta(days=45)

    def earned(frame, **settings):
        labels = chargebacks(shop, seed)
        return streamcs.backtest(frame, labels=labels, measure_from=start, cost=COST, seed=seed, **settings)

    # Told who everyone is, it still sees how an email was spelled.
    told = orders.assign(**{name: shop[true] for name, true in _SPELLED.items()}, typed=shop.email)
    entities = ("card", "customer_id", "email", "ip", "phone", "shipping_address")
    truth = earned(
        told.assign(email=told.email + "@true.example", phone=told.phone.str.replace("P", "+1")),
        entity=entities,
        kinds={"billing_address": "address", "shipping_address": "address", "customer_id": "id"},
    )
    runs = {"default": earned(orders), "as written": earned(orders, kinds="none"), "true identities": truth}
    return {name: {"benefit": run.benefit, "alerts": run.alerts} for name, run in runs.items()}


def payers(scratch):
    by_seed = [earnings(seed) for seed in range(3)]
    rows = [
        (name, *(spread([one[name][figure] for one in by_seed], 0) for figure in ("benefit", "alerts")))
        for name in by_seed[0]
    ]
    show("The simulated online shop, over three seeds", ("", "Benefit", "Reviews"), rows)
    default, truth = (sum(one[name]["benefit"] for one in by_seed) for name in ("default", "true identities"))
    return {"payers_vs_true_identities": default / truth}


def cost_of_payers(scratch):
    """A scorer with the defaults, against one with the same entities as they are written."""
    pd.concat(shop_days(12, 12_000, seed=0)).to_parquet(path := scratch / "shop.parquet")
    with History(path, Settings(hash_key="benchmark"), Quiet(), chooses_entities=True) as history:
        found = history.settings
    features = {
        name: getattr(found, name) for name in ("entity", "numbers", "categories", "kinds", "derived")
    }
    default = Dataset("shop", path, features | {"hash_key": "benchmark"})
    columns = tuple(name for name in found.categories if ":" not in name)
    as_written = default.but(kinds={}, derived={}, numbers=(), categories=columns)
    with_them, without = (scorers_seconds(dataset) for dataset in (default, as_written))
    rows = [(stage, f"{with_them[stage] * 1e6:.1f}", f"{without[stage] * 1e6:.1f}") for stage in with_them]
    show("The scorer on the shop, in µs of CPU a record", ("Stage", "By default", "As written"), rows)
    return {"payers_share_of_scorer": 1 - without["All"] / with_them["All"]}
