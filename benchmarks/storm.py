"""What ordinary payments earn on the workers after a storm of card tests, against the same without it."""

import time

import pandas as pd

import streamcs
from benchmarks.measuring import show
from tests.harness.broker import any_broker
from tests.harness.deployment import Deployment
from tests.samples import records_of
from tests.storm import STORM_DAY, earned_after_it, shop_with_a_storm

STEP = pd.Timedelta(days=3)
SECONDS_TO_AGE = 2.5
# Silence counts as legitimate after a week by the workers' clocks, so those must keep up with the stream.
CLOCK_AHEAD = """
import pathlib, time, types
from streamcs_workers import timing
ahead = pathlib.Path("ahead")
timing.time = types.SimpleNamespace(**vars(time))
timing.time.time_ns = lambda: time.time_ns() + int(ahead.read_text())
"""


def after_a_storm(scratch):
    shop = shop_with_a_storm(days=STORM_DAY + 30)
    settings = shop.settings | {"hash_key": "benchmark"}
    past = shop.ordinary[shop.ordinary.time < shop.start].drop(columns="is_fraud")
    state = scratch / "before the storm.state"
    streamcs.backtest(
        past, labels=shop.reports[shop.reports.reported_at < shop.start], state=state, **settings
    )
    earned = {}
    with any_broker() as brokers:
        for name, payments in (("Without the storm", shop.ordinary), ("With it", shop.payments)):
            with Deployment(brokers, scratch, partitions=1, **settings) as site:
                site.run("seed", "--state", state)
                _live_through(
                    site, shop, payments[len(past) :], shop.reports[shop.reports.id.isin(payments.id)]
                )
                earned[name] = earned_after_it(
                    shop, [alert["id"] for alert in site.messages(site.topics.alerts)]
                )
    show(
        "The month from the storm's day",
        ("", "Benefit"),
        [(name, f"{its:,.0f}") for name, its in earned.items()],
    )
    return {"workers_after_a_storm": earned["With it"] / earned["Without the storm"]}


def _live_through(site, shop, payments, reports):
    """Each step's reports and payments are sent at once, and then give a member."""

    def move_clocks_to(moment):
        (site.folder / "next").write_text(str((moment - shop.start) // pd.Timedelta(1, "ns")))
        (site.folder / "next").rename(site.folder / "ahead")

    move_clocks_to(shop.start)
    roles = ("scorer", "watcher", "labeller", "trainer")
    scorer, watcher, labeller, trainer = (site.start(role, patch=CLOCK_AHEAD).ready() for role in roles)
    sent = heard = 0
    for begins, rows in payments.groupby(pd.Grouper(key="time", freq=STEP, origin=shop.start)):
        move_clocks_to(begins)
        due = reports[reports.reported_at.between(max(begins - STEP, shop.start), begins, "left")]
        site.send(site.topics.labels, records_of(due.assign(is_fraud=True)), "id")
        labeller.reaches_at_least(heard := heard + len(due), "labels_read")
        time.sleep(SECONDS_TO_AGE)
        site.send(site.topics.transactions, records_of(rows.drop(columns="is_fraud")), "card")
        sent += len(rows)
        scorer.reaches(sent, "transactions_total")
        watcher.reaches(sent, "watched_transactions_total")
        labeller.reaches(sent, "ledger_transactions", kind="pending_transactions")
        site.store.set_request("local", is_wanted=True)
        trainer.until(lambda: site.store.refresh() or not site.store.catalog.requests, "a member")
        scorer.reaches(1, "ensemble_info", version=site.manifests()[-1].version)
