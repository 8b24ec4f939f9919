from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcs.backtesting.bookkeeper import Bookkeeper
from streamcs.columns.units import DAY, HOUR
from streamcs.errors import InputError
from streamcs.policy.budget import SlotRequests
from streamcs.policy.policy import Policy
from streamcs.policy.prices import Prices
from streamcs.policy.shared_budget import SharedBudget
from streamcs.records.actions import NO_RULE, OUTCOMES, Action, ActionReason
from streamcs.records.labels import Label
from streamcs.settings import Settings
from tests import gains
from tests.samples import decided

DECLINING = {"actions": "review,decline", "margin": 0.5, "entity": "card"}

some_settings = st.builds(
    Settings,
    actions=st.lists(st.sampled_from(gains.ACTIONS[1:]), min_size=1),
    cost=st.floats(0, 200),
    fraud_fee=st.sampled_from([0, 15.5]),
    margin=st.floats(0.01, 2),
    step_up_fee=st.floats(0, 5),
    step_up_stops=st.floats(0.01, 1),
    step_up_abandons=st.floats(0, 1),
)
payments = st.lists(
    st.tuples(st.floats(0, 1), st.integers(-500, 300_000), st.booleans()), min_size=1, max_size=30
)


def decide(policy, probability, amount, ids=None, time=0, cards=None, rule_actions=NO_RULE):
    ids = np.arange(len(amount)) + 1 if ids is None else ids
    scored = decided(ids, np.array(amount), at=time, time=time, fee=policy.prices.fraud_fee)
    entities = np.array(ids if cards is None else cards, np.uint64)[:, None]
    scored = scored.having(probability=np.broadcast_to(probability, len(ids)) * 1.0, entities=entities)
    return policy.choose(scored, np.broadcast_to(rule_actions, len(ids))).applied_to(scored)


def words(decisions):
    return [gains.ACTIONS[action] for action in decisions.action]


@given(some_settings, payments)
def test_the_action_gains_most_and_the_books_equal_sums_from_the_input(settings, rows):
    probability, cents, is_fraud = map(np.array, zip(*rows, strict=True))
    amount = cents / 100
    decisions = decide(Policy(settings), probability, amount)
    benefit = perfect = 0
    for action, p, money, fraud in zip(words(decisions), probability, amount, is_fraud.tolist(), strict=True):
        highest = gains.gain(gains.best(p, money, settings), p, money, settings)
        assert action in ("approve", *settings.actions)
        assert gains.gain(action, p, money, settings) == pytest.approx(highest, abs=1e-9)
        benefit += gains.gain(action, fraud, money, settings)
        perfect += gains.gain(gains.best(fraud, money, settings), fraud, money, settings)
    is_clear = ~np.isclose(decisions.risk, decisions.threshold)
    assert (decisions.alert == (decisions.risk > decisions.threshold))[is_clear].all()

    books = Bookkeeper(settings)
    books.add(decisions, np.where(is_fraud, Label.FRAUD, Label.LEGITIMATE))
    assert (books.ledger.benefit, books.ledger.money("perfect")) == pytest.approx(
        (benefit, perfect), abs=1e-3
    )
    assert books.ledger.observed == pytest.approx(decisions.exposure[is_fraud].sum(), abs=1e-3)


@given(st.floats(0, 200), st.floats(0, 1), st.floats(-10, 1e6))
def test_by_default_the_rule_is_exactly_p_times_amount_above_the_cost(cost, probability, amount):
    decision = decide(Policy(Settings(cost=cost, margin=0.3)), probability, [amount])
    assert words(decision) == ["review" if probability * amount > cost else "approve"]
    assert decision.threshold.tolist() == [cost]


def test_a_tie_goes_to_the_milder_action():
    prices = Prices(cost=25, margin=0.5, may_decline=True)
    assert prices.best_action(np.array([50.0, 0.0]), np.array([100.0, 0.0])).tolist() == [1, 0]


def test_an_action_that_lacks_its_costs_is_refused_with_an_explanation_of_each():
    with pytest.raises(InputError, match=r"margin: What turning away"):
        Settings(actions="decline")
    with pytest.raises(
        InputError, match=r"(?s)margin: .*step_up_stops: The share.*step_up_abandons: "
    ) as error:
        Settings(actions="review,step_up", step_up_fee=0)
    assert "step_up_fee" not in str(error.value)
    with pytest.raises(InputError, match="one or more of review, step_up, decline"):
        Settings(actions="block")
    assert Settings(actions="Decline, approve, review", margin=1).actions == ("review", "decline")


def test_a_retry_is_never_treated_more_mildly_and_has_an_alert_only_for_a_harsher_action():
    policy = Policy(Settings(**DECLINING))
    decisions = decide(policy, [0.9, 0.2, 0.2, 0.2, 0.9], [1000] * 5, ids=[1, 2, 1, 2, 2])
    assert words(decisions) == ["decline", "review", "decline", "review", "decline"]
    assert decisions.is_new_alert.tolist() == [True, True, False, False, True]
    outcomes = [OUTCOMES[outcome] for outcome in decisions.outcome]
    assert outcomes == ["alert", "alert", "duplicate", "duplicate", "alert"]


def test_only_reviews_are_repeats_and_one_gives_way_to_the_next_best_action():
    policy = Policy(Settings(**DECLINING, suppress_repeats="1d"))
    decisions = decide(policy, [0.9, 0.5, 0.5, 0.2, 0.9], [10, 1000, 1000, 1000, 10], cards=[7] * 5)
    assert words(decisions) == ["decline", "review", "decline", "approve", "decline"]


def test_a_slot_goes_where_a_review_gains_most_over_the_next_best_action():
    """The first has the higher risk, but declining it is nearly as good as a review."""
    policy = Policy(Settings(**DECLINING, budget="1/day"))
    for day in range(3):
        time = day * DAY + np.arange(3) * HOUR
        decisions = decide(policy, [0.8, 0.3, 0.95], [1000, 1000, 20], np.arange(3) + 3 * day + 1, time)
    assert (
        words(decisions) == ["decline", "approve", "decline"]
        and decisions.reason[0] == ActionReason.OVER_BUDGET
    )
    assert words(decide(policy, [0.8, 0.31], [1000, 1000], [20, 21], time[:2] + DAY)) == ["decline", "review"]


@given(some_settings, payments, st.data())
def test_stored_decisions_read_back_the_same_and_replay_to_the_same_state(settings, rows, data):
    settings = Settings.of(
        settings.written() | {"entity": "card", "suppress_repeats": "1h", "budget": "3/day"}
    )
    probability, cents, _ = map(np.array, zip(*rows, strict=True))
    ids = np.array(data.draw(st.lists(st.integers(1, 20), min_size=len(rows), max_size=len(rows))))
    cut = data.draw(st.integers(0, len(rows) - 1))
    columns = (probability, cents / 100, ids, np.arange(len(rows)) * HOUR // 4, ids % 7)
    whole = decide(Policy(settings), *columns)
    logged = type(whole).of(whole.stored())
    assert (words(logged), logged.reason.tolist()) == (words(whole), whole.reason.tolist())
    assert ((whole.action == Action.REVIEW) & whole.is_new_alert).sum() <= 3

    restarted = Policy(settings)
    restarted.replay(logged[:cut]) if cut else None
    assert words(decide(restarted, *(column[cut:] for column in columns))) == words(whole)[cut:]


def requests(offsets, time, worth):
    offsets = np.array(offsets)
    time = np.broadcast_to(time, len(offsets))
    worth = np.broadcast_to(worth, len(offsets))
    return SlotRequests(
        offsets.astype(np.uint64) + 1, offsets, time, time, worth, np.ones(len(offsets), bool)
    )


def test_a_skewed_topic_uses_nine_tenths_of_its_budget_and_never_more():
    random = np.random.default_rng(0)
    time = np.sort(random.integers(0, 20 * DAY, 6000))
    partition = random.choice(6, len(time), p=[0.7, *[0.06] * 5])
    worth = 90 + random.lognormal(4, 1.2, len(time))
    budget = SharedBudget(Settings(budget="100/day").budget)
    spent = Counter()
    for turn, batch in enumerate(np.array_split(np.arange(len(time)), 500)):
        for number in np.unique(partition[batch]).tolist():
            rows = batch[partition[batch] == number]
            bars = budget.answer(requests(rows, time[rows], worth[rows]), number, turn, slots=100)
            spent.update((time[rows] // DAY)[worth[rows] > bars].tolist())
    assert max(spent.values()) == 100 and min(spent.values()) >= 90 and len(spent) == 20


def test_a_second_try_takes_no_second_slot_and_a_partition_far_behind_finds_its_day_spent():
    settings = Settings(budget="3/hour")
    budget = SharedBudget(settings.budget)
    assert budget.answer(requests([0, 1], 0, 100), 0, turn=0, slots=3).tolist() == [0, 0]
    assert budget.answer(requests([0], 0, 100), 0, turn=0, slots=3).tolist() == [0]
    assert budget.answer(requests([1, 2, 3], 0, 100), 0, turn=1, slots=3).tolist() == [0, 0, np.inf]
    budget.answer(requests([4], 100 * HOUR, 100), 0, turn=2, slots=3)
    (restored := SharedBudget(settings.budget)).load(budget.arrays())
    assert restored.answer(requests([0], 0, 100), 1, turn=0, slots=3).tolist() == [np.inf]


def test_what_partitions_spent_of_their_own_shares_counts_once_against_the_shared_budget():
    settings = Settings(budget="5/day")
    budget = SharedBudget(settings.budget)
    decide(own := Policy(settings), 0.5, [1000] * 2)
    for partition in (0, 1, 1):
        budget.join(partition, own.budget.arrays())
    assert budget.answer(requests([0, 1], 0, 100), 0, turn=0, slots=5).tolist() == [0, np.inf]
