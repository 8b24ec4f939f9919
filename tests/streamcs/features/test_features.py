"""The compiled features against a slow, obvious reference that keeps every transaction."""

import math
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcs.columns import table
from streamcs.columns.container import Format
from streamcs.columns.units import DAY, HOUR, MINUTE
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.features.fraud_rates import KINDS as RISK
from streamcs.features.signature import differing, signatures
from streamcs.features.velocity import KINDS as VELOCITY
from streamcs.features.velocity import Velocity
from streamcs.intake.stream_time import IDLE_LIMIT
from streamcs.records.evidence import Evidence
from streamcs.records.transactions import Features
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings
from tests.samples import parse

SCHEMA = Schema.of(Settings(entity=("card",)))
STATE = Format("state", 1, str)
GAPS = st.sampled_from([0, MINUTE, 5 * HOUR, 3 * DAY, 25 * DAY])
# Card (0 is blank), gap since the last row, amount, lateness, and whether it is a fraud.
ROWS = st.lists(
    st.tuples(
        st.integers(0, 3),
        GAPS,
        st.sampled_from([-20, 5, 40, 900]),
        st.sampled_from([0, 0, 0, 2 * HOUR]),
        st.booleans(),
    ),
    min_size=1,
    max_size=40,
)


@pytest.fixture(autouse=True, scope="module")
def _tiny_tables():
    """So that these few rows make the tables grow and evict."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "_SMALLEST", 2)
        yield


def decayed(history, window, now, value=lambda amount: 1):
    return sum(value(amount) * math.exp((time - now) / window) for time, amount in history)


def mean(history, window, now, power=1):
    return decayed(history, window, now, lambda amount: amount**power) / decayed(history, window, now)


def slow_velocity(cards, times, amounts):
    histories, clock = {}, -math.inf
    for row, (card, time, amount) in enumerate(zip(cards, times, np.maximum(amounts, 0), strict=True)):
        clock = max(clock, min(times[row - 2 : row + 1])) if row >= 2 else clock
        past = histories.get(card, [])
        if past:  # its latest is no later than this one, or than the stream
            past[-1] = min(past[-1][0], max(time, clock)), past[-1][1]
        if past and max(time, clock) - max(past)[0] > IDLE_LIMIT:
            past = []
        histories[card], now = [*past, (time, amount)], max([(time, 0), *past])[0]
        counts = [decayed(past, window, now) for window in (HOUR, DAY, 7 * DAY, 30 * DAY)]
        habits = [math.nan] * 4
        if past:
            usual = max(mean(past, 30 * DAY, now), 0.01)
            spread = math.sqrt(max(mean(past, 30 * DAY, now, 2) - usual**2, 0))
            deviations, week = (amount - usual) / (spread + usual / 20), mean(past, 7 * DAY, now) / usual
            habits = [amount / usual, deviations, week, (now - max(past)[0]) / HOUR]
        yield [*counts, decayed(past, DAY, now, float), *habits] if card else [math.nan] * len(VELOCITY)


def slow_risk(known, time, amount):
    """`known` is one entity's labelled rows in time order: time, amount, whether fraud, and signature."""
    if not known:
        return [math.nan] * len(RISK)
    frauds, legitimate = ([row[:2] for row in known if row[2] == kind] for kind in (True, False))
    latest = known[-1][0]
    bad, good = ([decayed(rows, days * DAY, latest) for days in (1, 7, 30)] for rows in (frauds, legitimate))
    run = [at for at, _ in frauds if not legitimate or at > legitimate[-1][0]]
    return [
        *(b / (b + g + 0.5) for b, g in zip(bad, good, strict=True)),
        good[2],
        bad[2],
        (time - frauds[-1][0]) / DAY if frauds else math.nan,
        amount / max(mean(legitimate, 30 * DAY, latest), 0.01) if legitimate else math.nan,
        amount / max(mean(frauds, 30 * DAY, latest), 0.01) if frauds else math.nan,
        len(run),
        (time - run[0]) / DAY if run else math.nan,
    ]


def slow_likeness(known, is_fraud, signature):
    latest = [f"{row[3]:016x}" for row in known if row[2] == is_fraud][-8:]
    return min((sum(map(str.__ne__, other, f"{signature:016x}")) for other in latest), default=math.nan)


def in_pieces(data, rows, make, compute):
    """Cut at random, and restored from bytes at every cut."""
    cuts, state, parts = sorted(data.draw(st.sets(st.integers(1, rows))) | {rows}), make(), []
    for start, end in zip([0, *cuts], cuts, strict=False):
        parts.append(compute(state, slice(start, end)))
        saved, state = STATE.pack("", state.arrays()), make()
        state.load(STATE.unpack(saved)[1])
    whole = compute(make(), slice(0, rows))
    np.testing.assert_array_equal(np.vstack(parts), whole)
    return whole


@given(ROWS, st.data())
def test_velocity_equals_the_reference_for_any_batches_and_across_restores(rows, data):
    cards, gaps, amounts, lateness, _ = map(np.array, zip(*rows, strict=True))
    times, entities = gaps.cumsum() - lateness, cards.astype(np.uint64)[:, None]
    fast = in_pieces(
        data,
        len(rows),
        lambda: Velocity(SCHEMA),
        lambda state, at: state.observe(entities[at], times[at], amounts[at] * 1.0)[0],
    )
    np.testing.assert_allclose(fast, list(slow_velocity(cards, times, amounts)), rtol=2e-2, atol=1e-3)
    np.testing.assert_allclose(
        fast[:, :6], np.array(list(slow_velocity(cards, times, amounts)))[:, :6], rtol=1e-4, atol=1e-6
    )


@given(ROWS, st.sampled_from([0, HOUR, 2 * DAY]), st.data())
def test_risk_equals_the_reference_for_any_batches_and_across_restores(rows, delay, data):
    cards, gaps, amounts, _, fraud = map(np.array, zip(*rows, strict=True))
    times, entities, amounts = (gaps // 15 + 1).cumsum(), cards.astype(np.uint64)[:, None], amounts * 1.0
    signed = (np.arange(len(rows), dtype=np.uint64) * np.uint64(0x1010F))[:, None]
    evidence = Evidence(
        entities, signed, times, amounts, (~fraud).astype(np.int8), fraud.astype(np.int8), times + delay
    )

    def compute(risk, at):
        since = times[at.start - 1] if at.start else -1
        arriving = evidence[(evidence.at >= since) & (evidence.at < times[at][-1])]
        return np.hstack(risk.look_up(entities[at], signed[at], times[at], amounts[at], arriving))

    fast = in_pieces(data, len(rows), lambda: EntityRisk(SCHEMA), compute)
    facts = list(zip(times, amounts.clip(0), fraud, signed[:, 0].tolist(), strict=True))
    for row, (time, amount, _, signature) in enumerate(facts):
        is_card, is_price = (cards == cards[row]) & (cards != 0), amounts == amounts[row]
        histories = [
            [facts[at] for at in np.flatnonzero(alike & (evidence.at < time))]
            for alike in (is_card, is_price, is_card & is_price & fraud)
        ]
        same_card, same_price, repeats = (slow_risk(known, time, amount) for known in histories)
        expected = same_card + same_price[2:6] + repeats[5:6]
        expected += [slow_likeness(known, True, signature) for known in histories]
        expected += [slow_likeness(histories[0], False, signature)]
        np.testing.assert_allclose(fast[row], expected, rtol=1e-4, atol=1e-6)


def test_a_reversal_takes_a_fraud_back():
    card, zero, one = np.ones((1, 1), np.uint64), np.zeros(1, np.int64), np.ones(1, np.int8)
    risk = EntityRisk(SCHEMA)
    for sign, expected in ((one, [2 / 3, 1, 1, 1, 0]), (-one, [0, 0, np.nan, 0, np.nan])):
        risk.learn(Evidence(card, card, zero, np.ones(1), 0 * one, sign, zero))
        np.testing.assert_allclose(
            np.hstack(risk.look_up(card, card, zero + DAY, np.ones(1)))[0, [0, 4, 5, 8, -4]], expected
        )


@pytest.mark.parametrize(("maturity", "run_days"), [(7, [np.nan, np.nan, np.nan]), (30, [40, 40, np.nan])])
def test_a_run_keeps_its_start_while_what_broke_it_may_yet_be_reported(maturity, run_days):
    card, risk, found = np.ones((1, 1), np.uint64), EntityRisk(SCHEMA, timedelta(maturity)), []
    for day, fraud in ((0, 1), (9, 0), (5, 1), (29, 0)):
        time, sign = np.array([day * DAY]), np.array([fraud], np.int8)
        risk.learn(Evidence(card, card, time, np.ones(1), 1 - sign, sign, time))
        found.append(np.hstack(risk.look_up(card, card, np.array([40 * DAY]), np.ones(1)))[0, 9])
    np.testing.assert_array_equal(found, [40, *run_days])


def test_a_stray_date_evicts_nothing_and_idle_entities_do_go():
    velocity, cards = Velocity(SCHEMA), np.arange(1, 101, dtype=np.uint64)[:, None]
    velocity.observe(cards, np.zeros(100, np.int64), np.ones(100))
    velocity.observe(cards[:1], np.array([47_000 * DAY]), np.ones(1))
    assert (
        velocity.observe(cards, np.full(100, MINUTE), np.ones(100))[0][:, 3].round().tolist()
        == [2] + [1] * 99
    )
    for step in range(1, 200):
        velocity.observe(cards + np.uint64(100 * step), np.full(100, step * 10 * DAY), np.ones(100))
    assert len(velocity) < 2000


def test_a_signature_counts_the_fields_that_differ():
    numbers = np.random.default_rng(0).random((500, 12), np.float32)
    numbers[:, 0], other = np.nan, numbers.copy()
    other[:, 0], other[:, 1:4] = -np.float32("nan"), 7
    one, two = (
        signatures(
            Features(values, np.empty((500, 0), np.uint64)), Schema.of(Settings(numbers=tuple("abcdefghijk")))
        )
        for values in (numbers, other)
    )
    counts = [differing(a, b) for a, b in zip(one[:, 0], two[:, 0], strict=True)]
    assert max(counts) == 3 and np.mean(counts) > 2.7


def test_every_entity_gets_velocity_and_a_blank_part_is_no_entity():
    settings = Settings(entity=("card", "card+city", "shop"))
    schema = Schema.of(settings)
    frame = pd.DataFrame(
        {
            "id": [1, 2],
            "time": ["2024-03-03 23:00"] * 2,
            "amount": 5,
            "card": "c",
            "city": ["x", None],
            "shop": "s",
        }
    )
    rows = parse(frame, settings)
    decisions = Scorer(schema, settings).score(
        rows, Ensemble({}, layout_of(schema), ""), EntityRisk(schema), rows.time
    )
    second = dict(zip(layout_of(schema).numbers, decisions.numbers[1], strict=True))
    assert (second["card@count_1h"], second["@hour"], second["@weekday"]) == (1, 23, 7)
    assert (
        np.isnan(second["card+city@count_1h"]) and second["shop@count_1h"] == 1 and "shop@fraud_run" in second
    )
