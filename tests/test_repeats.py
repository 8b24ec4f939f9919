"""A payment that is sent again, changed or not, gets away with nothing, whichever driver it meets."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamcs
from streamcs.daily import score_files
from streamcs.progress import Progress
from streamcs.simulator import COLUMNS
from tests import gains
from tests.samples import records_of

RULES = """
[[rule]]
name = "huge"
when = "amount > 50000"
action = "decline"
[[rule]]
name = "busy"
when = "card@count_1h > 2.5"
action = "review"
"""
SETTINGS = COLUMNS | {"cost": 10, "margin": 3, "chunk_size": 1500, "hash_key": "k"}
SETTINGS |= {"label_delay": "1d", "maturity": "1d"}
PAST = streamcs.simulate(days=6, per_day=600, seed=7)[:3000]
PAST["is_fraud"] |= (PAST.amount > 100) & (PAST.card.duplicated())
pytestmark = pytest.mark.usefixtures("few_trees")


def twins(seed):
    """The same payments twice, with cards and merchants of their own, in the order in which they are sent.

    In "again", changed payments come under old ids, and unchanged ones are repeated. In "fresh", every id is
    new and nothing is repeated. `twin` pairs them.
    """
    random = np.random.default_rng(seed)
    rows = []
    for twin in range(80):
        time = PAST.time.max() + pd.Timedelta(seconds=20 * (twin + 1))
        earlier = rows[2 * random.integers(twin)] if twin and random.random() < 0.5 else None
        card = earlier["own_card"] if earlier else f"{seed}-{random.integers(30)}"
        amount = random.choice([earlier["amount"] if earlier else 5, 40, 900, 80_000])
        for kind in ("again", "fresh"):
            id = earlier["id"] if earlier and kind == "again" else f"{kind} {seed} {twin}"
            own = {
                "id": id,
                "time": time,
                "amount": amount,
                "card": f"{kind} {card}",
                "merchant": f"{kind} {seed}",
            }
            rows.append(PAST.iloc[twin].to_dict() | own | {"own_card": card, "kind": kind, "twin": twin})
    sent = pd.DataFrame(rows).drop(columns=["is_fraud", "own_card"])
    retries = sent[sent.kind == "again"].sample(30, random_state=seed).assign(kind="retry")
    retries.index += random.integers(1, 40, len(retries))
    return pd.concat([sent, retries]).sort_index(kind="stable").reset_index(drop=True)


def assert_nothing_is_gained(sent, decided):
    """`decided` has a row for each payment that was scored, by its id and time."""
    decided = decided.assign(time=pd.to_datetime(decided.time, utc=True).dt.tz_localize(None))
    assert len(decided) == (sent.kind != "retry").sum()
    both = sent.merge(decided[["id", "time", "probability", "action"]], on=["id", "time"])
    again, fresh = (both[both.kind == kind].set_index("twin") for kind in ("again", "fresh"))
    assert again.probability.tolist() == fresh.probability.tolist() and fresh.probability.nunique() > 10
    harshness = gains.ACTIONS.index
    assert (again.action.map(harshness) >= fresh.action.map(harshness)).all()
    assert set(fresh.action[again.id.duplicated()]) == {"approve", "review", "decline"}


@pytest.fixture
def state():
    Path("rules.toml").write_text(RULES)
    streamcs.backtest(PAST, state="state", rules="rules.toml", **SETTINGS)
    return Path("state").resolve()


@pytest.mark.parametrize("seed", range(3))
def test_in_a_backtest(seed):
    Path("rules.toml").write_text(RULES)
    sent = twins(seed)
    payments = pd.concat([PAST, sent.drop(columns=["kind", "twin"]).assign(is_fraud=0)])
    streamcs.backtest(payments, decisions="out.csv", rules="rules.toml", **SETTINGS)
    assert_nothing_is_gained(sent, pd.read_csv("out.csv")[len(PAST) :])


def test_in_daily_files_and_a_detector(state):
    for seed in range(3):
        sent = twins(seed)
        parts = [sent[start : start + 50] for start in range(0, len(sent), 50)]
        daily = streamcs.Detector.load(state, hash_key="k")._state
        tables = [table for part in parts for table in score_files(daily, part, None, Progress())]
        assert_nothing_is_gained(sent, pd.concat(table.to_pandas() for table in tables))

        detector = streamcs.Detector.load(state, hash_key="k")
        decided = pd.concat(map(detector.score, parts)).assign(time=sent.time)
        assert_nothing_is_gained(sent, decided[sent.kind != "retry"])
        assert (
            len(decided.drop_duplicates()) == (sent.kind != "retry").sum()
        )  # a retry gets its first decision


def test_on_the_workers_and_through_a_kill(state, deploy):
    site = deploy(**SETTINGS, scores_topic=None, partitions=1)
    site.run("seed", "--state", state)
    site.run("rules", "publish", Path("rules.toml").resolve())
    sent = twins(0)
    for part in (sent[:100], sent[100:]):
        scorer = site.start("scorer")
        site.send(site.topics.transactions, records_of(part.drop(columns=["kind", "twin"])), "card")
        site.send(site.topics.transactions, [b"the end"])
        scorer.until(lambda: scorer.metric("dead_letters_total") == 1, "the end").kill()  # noqa: B023
    logged = site.decisions()
    decided = pd.DataFrame({"id": logged.id, "probability": logged.probability})
    decided["time"] = logged.time.view("datetime64[us]")
    decided["action"] = np.take(gains.ACTIONS, logged.action)
    assert_nothing_is_gained(sent.assign(time=sent.time.dt.floor("ms")), decided)


def payment(id, amount, minute, **more):
    time = pd.Timestamp("2024-03-01") + pd.Timedelta(minutes=minute)
    return pd.DataFrame([{"id": id, "time": time, "amount": amount, "card": "c", **more}])


def test_a_changed_payment_has_its_own_alert_and_the_ledger_pays_for_both():
    detector = streamcs.Detector(base_rate=0.5, entity="card", maturity="1d")
    tries = [payment("a", 900, 0), payment("a", 900, 1), payment("a", 80_000, 2)]
    decided = pd.concat(map(detector.score, tries))
    assert decided.action.tolist() == ["review"] * 3
    assert decided.outcome.tolist() == ["alert", "duplicate", "alert"]
    assert benefit_after_a_chargeback(detector) == 80_000 - 2 * 90

    summary = streamcs.backtest(pd.concat(tries).assign(is_fraud=1), id="id", base_rate=0.5, entity="card")
    assert (summary.benefit, summary.alerts) == (80_000 - 2 * 90, 2)


def test_a_retry_that_differs_only_in_what_a_rule_reads_meets_that_rule():
    Path("rules.toml").write_text(
        '[[rule]]\nname = "r"\nwhen = "email == \'bad@a.example\'"\naction = "review"'
    )
    detector = streamcs.Detector(rules="rules.toml", sensitive="email", entity="card")
    emails = ("good@a.example", "bad@a.example", "bad@a.example")
    actions = [detector.score(payment("a", 5, 0, email=email)).action.item() for email in emails]
    assert actions == ["approve", "review", "review"] and len(detector._state.engine.log) == 2


def benefit_after_a_chargeback(detector):
    detector.label("a")
    detector.score(pd.concat(payment(id, 1, 3000) for id in "bcd"))
    return detector._state.engine.labeller.ledger.benefit


def test_the_same_amount_on_another_card_is_a_changed_payment():
    detector = streamcs.Detector(base_rate=0.5, entity="card", maturity="1d")
    tries = [payment("a", 900, 0), payment("a", 900, 1, card="other"), payment("a", 900, 2, card="other")]
    assert pd.concat(map(detector.score, tries)).outcome.tolist() == ["alert", "alert", "duplicate"]
    assert benefit_after_a_chargeback(detector) == 900 - 2 * 90


def test_a_reviewed_payment_that_is_then_approved_saves_nothing():
    Path("rules.toml").write_text('[[rule]]\nname = "r"\nwhen = "card == \'known\'"\naction = "approve"')
    detector = streamcs.Detector(rules="rules.toml", base_rate=0.5, entity="card", maturity="1d")
    tries = [payment("a", 900, 0), payment("a", 900, 1, card="known")]
    assert pd.concat(map(detector.score, tries)).action.tolist() == ["review", "approve"]
    assert benefit_after_a_chargeback(detector) == -90


@pytest.mark.parametrize("amounts", [(100, 80_000), (80_000, 100)])
def test_after_a_step_up_or_a_review_a_changed_payment_gets_what_a_new_id_would(amounts):
    prices = {"margin": 0.3, "step_up_fee": 0.1, "step_up_stops": 0.9, "step_up_abandons": 0.1}
    detector = streamcs.Detector(actions="review,step_up", base_rate=0.5, **prices)
    decided = pd.concat(detector.score(payment("a", amount, 0)) for amount in amounts)
    assert dict(zip(amounts, decided.action, strict=True)) == {100: "step_up", 80_000: "review"}
    assert decided.outcome.tolist() == ["alert", "alert"]


def test_a_fraud_that_a_row_names_is_learned_beside_a_file_of_labels():
    detector = streamcs.Detector(base_rate=0.5, entity="card", label="is_fraud", label_delay="1h")
    detector.score(payment("earlier", 10, 0, is_fraud=0))
    Path("labels.csv").write_text("id\nearlier\n")
    list(score_files(detector._state, payment("a", 900, 5, is_fraud=1), "labels.csv", Progress()))
    detector.score(pd.concat(payment(id, 1, 3000) for id in "bcd"))
    assert detector._state.engine.labeller.ledger.benefit == 900 - 90
