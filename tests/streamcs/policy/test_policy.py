from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamcs.columns.units import DAY, HOUR
from streamcs.policy.policy import Policy
from streamcs.policy.prices import Prices
from streamcs.records.actions import NO_RULE, OUTCOMES
from streamcs.settings import Settings
from tests.samples import decided


def decide(policy, risk, time, ids=None, cards=None):
    """Each transaction's outcome, as a word."""
    ids = np.arange(len(risk)) + 1 if ids is None else ids
    scored = decided(ids, amount=2 * np.array(risk), at=np.array(time), time=np.array(time))
    scored = scored.having(entities=np.array(ids if cards is None else cards, np.uint64)[:, None])
    choices = policy.choose(scored, np.full(len(scored), NO_RULE))
    return np.array(OUTCOMES)[choices.applied_to(scored).outcome]


def test_the_rule_is_strict_and_refunds_never_alert():
    exposure = Prices(cost=90, fraud_fee=200).exposure(np.array([-500.0, 0.0, 1.0]))
    assert exposure.tolist() == [0, 0, 201]
    assert decide(Policy(Settings()), [90, 90.01, 0], [0, 0, 0]).tolist() == ["passed", "alert", "passed"]


def test_repeats_for_a_card_are_suppressed_for_a_while_and_a_blank_card_is_no_card():
    policy = Policy(Settings(entity=("card",), suppress_repeats="1d"))
    outcomes = decide(
        policy, [100] * 6, [0, HOUR, HOUR, HOUR, HOUR, 2 * DAY], [1, 2, 1, 3, 4, 5], [7, 7, 7, 0, 0, 7]
    )
    assert outcomes.tolist() == ["alert", "repeat", "duplicate", "alert", "alert", "alert"]


def test_a_budget_goes_to_the_best_rather_than_the_first():
    random = np.random.default_rng(0)
    time, risk = np.sort(random.integers(0, 30 * DAY, 3000)), 90 + random.lognormal(4, 1.2, 3000)
    granted = decide(Policy(Settings(budget="30/day")), risk, time) == "alert"
    days = [risk[time // DAY == day] - 90 for day in range(30)]
    first, best = sum(day[:30].sum() for day in days), sum(np.sort(day)[-30:].sum() for day in days)
    assert 2 * first < 0.9 * best < (risk[granted] - 90).sum()


@given(
    st.lists(
        st.tuples(st.integers(0, 1000) | st.just(500), st.integers(0, 6 * HOUR), st.integers(1, 30)),
        min_size=2,
        max_size=60,
    ),
    st.data(),
)
def test_the_limit_is_never_passed_and_a_restart_changes_nothing(rows, data):
    risk, time, ids = map(np.array, zip(*rows, strict=True))
    time, cut = np.sort(time), data.draw(st.integers(1, len(rows) - 1))
    whole, before, after = (
        Policy(Settings(budget="3/hour", entity=("card",), suppress_repeats="10m")) for _ in range(3)
    )
    outcomes = decide(whole, risk, time, ids, ids % 5)
    assert max(Counter(time[outcomes == "alert"] // HOUR).values(), default=0) <= 3
    # Nor is it left unspent: each row's outcome follows from the alerts before it.
    for row, outcome in enumerate(outcomes):
        earlier = np.flatnonzero(outcomes[:row] == "alert")
        is_repeat = (ids[earlier] % 5 == ids[row] % 5) & (time[row] - time[earlier] < HOUR // 6)
        own_alerts = earlier[ids[earlier] == ids[row]]
        has_history = (risk[:row][time[:row] // HOUR < time[row] // HOUR] >= risk[row]).any()
        if risk[row] <= 90:
            assert outcome == "passed"
        elif len(own_alerts) and risk[own_alerts[-1]] == risk[row]:
            assert outcome == "duplicate"
        elif ids[row] % 5 and is_repeat.any() and not len(own_alerts):
            assert outcome == "repeat"
        elif np.count_nonzero(time[earlier] // HOUR == time[row] // HOUR) == 3:
            assert outcome == "over_budget"
        else:  # only a larger risk in an earlier hour can make it keep an alert back
            assert outcome == "alert" or (has_history and outcome == "over_budget")
    first = decide(before, risk[:cut], time[:cut], ids[:cut], ids[:cut] % 5)
    after.load(before.arrays())
    assert [*first, *decide(after, risk[cut:], time[cut:], ids[cut:], ids[cut:] % 5)] == outcomes.tolist()
