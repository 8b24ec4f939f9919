import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcs import limits
from streamcs.columns.units import DAY, HOUR, MINUTE, SECOND
from streamcs.features.activity import Activity
from streamcs.features.shared_activity import EntityEvents, SharedActivity
from streamcs.schema import Schema
from streamcs.settings import Settings

SCHEMA = Schema.of(Settings(entity=("card", "ip")))
NAMES = [*Activity.features(SCHEMA)]
COUNT, DISTINCT = NAMES.index("ip@count_1h"), NAMES.index("ip@distinct_card_1h")
visits = st.lists(
    st.tuples(
        st.integers(0, 4), st.integers(0, 2), st.sampled_from([0, SECOND, 20 * MINUTE, 3 * HOUR, 9 * DAY])
    ),
    min_size=1,
    max_size=40,
)


def columns(rows):
    rows = np.array(rows)
    return rows[:, :2].astype(np.uint64), rows[:, 2].cumsum(), np.ones(len(rows))


@given(visits, st.integers(1, 9))
def test_counts_are_those_of_the_earlier_transactions_in_any_batches_and_across_restarts(rows, size):
    (entities, time, amount), activity, seen = columns(rows), Activity(SCHEMA), []
    for start in range(0, len(rows), size):
        seen += activity.observe(*(one[start : start + size] for one in (entities, time, amount))).tolist()
        arrays, activity = activity.arrays(), Activity(SCHEMA)
        activity.load(arrays)
    np.testing.assert_array_equal(seen, Activity(SCHEMA).observe(entities, time, amount))
    for row, (_, ip) in enumerate(entities.tolist()):
        left = [
            (rows[at][0], math.exp((time[at] - time[row]) / HOUR)) for at in range(row) if rows[at][1] == ip
        ]
        expected = sum(part for _, part in left), sum(part for card, part in dict(left).items() if card)
        assert (seen[row][COUNT], seen[row][DISTINCT]) == pytest.approx(
            expected if ip else (np.nan, np.nan), abs=1e-4, nan_ok=True
        )


def test_a_stray_date_does_not_hide_an_attack():
    entities, time, amount = columns([(card, 7, SECOND) for card in range(1, 41)])
    time[10] += DAY
    assert Activity(SCHEMA).observe(entities, time, amount)[-1, DISTINCT] == pytest.approx(39, abs=0.5)


def test_a_flood_of_new_keys_is_forgotten_before_a_busy_one(monkeypatch):
    monkeypatch.setattr(limits, "SHARED_KEYS", 2000)
    activity, random, sizes = Activity(SCHEMA), np.random.default_rng(0), []
    for turn in range(100):
        entities = random.integers(1, 2**63, (500, 2)).astype(np.uint64)
        entities[::100, 1] = 7
        seen = activity.observe(entities, (turn * 500 + np.arange(500)) * 100, np.ones(500))
        sizes.append(len(activity))
    assert max(sizes) <= 3 * 2500 and seen[400, [COUNT, DISTINCT]] == pytest.approx(499, abs=1)


@given(
    visits, st.lists(st.tuples(st.integers(0, 1), st.integers(1, 6), st.sampled_from("ccazs")), max_size=40)
)
def test_a_second_try_a_zombie_and_a_snapshot_change_no_answer(rows, steps):
    """A step is a batch that is committed, aborted, sent by a zombie, or snapshotted and aborted."""
    entities, time, amount = columns(rows)
    shared, done, turns, order, answers, sent = SharedActivity(SCHEMA), [0, 0], [0, 0], {}, {}, []
    for partition, size, fate in steps:
        if fate == "z" and sent:
            shared.learn(sent[size % len(sent)])
        elif len(some := np.arange(partition, len(rows), 2)[done[partition] :][:size]):
            sent.append(
                EntityEvents(
                    some % 2, some, some * 0 + turns[partition], entities[some], time[some], amount[some]
                )
            )
            shared.learn(sent[-1])
            order |= dict.fromkeys(some.tolist())
            if fate == "c":
                answers |= zip(some.tolist(), shared.answers(partition, some), strict=True)
                done[partition], turns[partition] = done[partition] + len(some), turns[partition] + 1
            elif fate == "s":
                arrays, shared = shared.arrays(), SharedActivity(SCHEMA)
                shared.load(arrays)
    once = Activity(SCHEMA).observe(*(column[[*order]] for column in (entities, time, amount)))
    for row, expected in zip(order, once, strict=True):
        np.testing.assert_array_equal(answers.get(row, expected), expected)
