"""A changed payment under an old id reaches the queue, whatever was said of that id before."""

import pandas as pd
import pytest

import streamcs
from streamcs_workers.console.storage.queue import Filters, Queue
from tests.harness.console import LocalConsole


def payment(id, amount, day):
    time = pd.Timestamp("2024-03-01") + pd.Timedelta(days=day)
    return pd.DataFrame(
        [{"id": f"{id}{n or ''}", "time": time, "amount": 1 if n else amount} for n in range(3)]
    )


def queue_of(console):
    with console.catch_up().database.reading() as connection:
        return [case.amount for case in Queue(connection, "ana", Filters(), console.progress().now).cases(9)]


def score(rows):
    detector = streamcs.Detector.load("state")
    detector.score(rows)
    detector.save("state")
    return detector._state.engine.labeller.ledger


@pytest.mark.parametrize("days_later", [1, 10])
@pytest.mark.parametrize("first", ["in the backtest", "open", "judged"])
def test_it_reaches_the_queue_and_the_ledger(first, days_later, closing):
    past = payment("a" if first == "in the backtest" else "past", 900, day=0)
    streamcs.backtest(past.assign(is_fraud=0), state="state", base_rate=0.5, entity="none", label_delay="1h")
    console = closing(LocalConsole("state"))
    ana = console.client("analyst", "ana")
    if first != "in the backtest":
        score(payment("a", 900, day=0.5))
        assert queue_of(console) == [900]
    if first == "judged":
        ana.post("/verdicts", data=console.verdict_form(["a"], "legitimate"))
        assert queue_of(console) == []

    score(payment("a", 50_000, day=days_later))
    assert queue_of(console) == [50_000] and "50,000" in ana.get(console.path_of("a")).text
    ana.post("/verdicts", data=console.verdict_form(["a"], "fraud"))
    assert queue_of(console) == []
    ledger = score(payment("z", 1, day=days_later + 2))
    assert ledger.benefit == 50_000 - 90 * (1 if first == "in the backtest" else 2)
