from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcs.columns.units import DAY, NEVER
from streamcs.labelling.labeller import Labeller
from streamcs.ledger.entries import Entries
from streamcs.ledger.ledger import Ledger
from streamcs.policy.prices import Prices
from streamcs.records.actions import Action
from streamcs.records.examples import Examples, Kind
from streamcs.records.labels import Label, Labels
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.store.upgrades import totals_by_action
from tests.samples import decided

SCHEMA = Schema.of(Settings(entity=("card",)))
FRAUD, LEGITIMATE, UNKNOWN = Label.FRAUD, Label.LEGITIMATE, Label.UNKNOWN


def labels(*pairs, at=DAY, time=NEVER):
    ids, verdicts = zip(*pairs, strict=True)
    return Labels(
        np.array(ids, np.uint64), np.array(verdicts, np.int8), np.full(len(ids), at), np.full(len(ids), time)
    )


class Logging(Labeller):
    """It keeps its own log. A decision recorded with no offset is an example only when mature."""

    def __init__(self, schema, settings):
        super().__init__(schema, settings, lambda offsets: [self.log[at] for at in offsets if at in self.log])
        self.log = {}

    def record(self, decisions, cost, offset=None):
        self.log[at := len(self.log) if offset is None else offset] = decisions
        return super().record(decisions, Prices(cost), at, is_example=offset is not None)


def examples_of(labeller):
    return Examples.concat(labeller.take_examples())


def matured(labeller, batch):
    """What the trainer gets then, and the evidence."""
    evidence = labeller.mature(batch)
    return examples_of(labeller), evidence


@pytest.fixture
def labeller():
    return Logging(SCHEMA, Settings(maturity="7d", label_window="10d"))


def test_a_fraud_raises_risk_at_once_and_a_decision_with_no_place_is_example_when_mature(labeller):
    labeller.record(batch := decided([1, 2, 3], alert=[False, False, True]), 90)
    assert labeller.label(labels((3, FRAUD), (2, LEGITIMATE))).fraud.tolist() == [1]
    assert (labeller.ledger.benefit, labeller.ledger.money("pending_recovered")) == (0, 500)
    examples, evidence = matured(labeller, batch)
    assert (examples.numbers[:, 0].tolist(), examples.fraud.tolist()) == ([1, 2, 3], [False, False, True])
    assert (evidence.legitimate.tolist(), evidence.fraud.tolist()) == ([1, 1], [0, 0])
    assert (labeller.ledger.benefit, labeller.ledger.money("pending_recovered")) == (410, 0)
    assert (labeller.ledger.money("predicted"), labeller.ledger.observed) == (750, 500)


def test_each_odd_label_has_its_outcome(labeller):
    assert len(labeller.label(labels((1, FRAUD), (9, FRAUD)))) == 0
    assert labeller.record(batch := decided([1, 2, 3, 4]), 90).fraud.tolist() == [1]
    labeller.label(labels((2, FRAUD), (2, FRAUD), (3, FRAUD), (3, LEGITIMATE)))
    assert matured(labeller, batch)[0].fraud.tolist() == [True, True, False, False]
    evidence = labeller.label(labels((4, FRAUD), (1, LEGITIMATE), at=9 * DAY))
    assert (evidence.fraud.tolist(), evidence.legitimate.tolist()) == ([1, -1], [-1, 1])
    assert len(labeller.label(labels((3, FRAUD), at=18 * DAY))) == 0  # beyond the window, so an unknown id
    labeller.close(40 * DAY)
    assert +labeller.counts == {
        "read": 9,
        "early": 1,
        "on_time": 2,
        "duplicate": 1,
        "reversed": 2,
        "late": 1,
        "unclaimed": 2,
    }
    ledger = labeller.ledger
    assert (ledger.money("recovered"), ledger.money("reversed"), ledger.benefit) == (1500, 500, 1000 - 360)


def test_of_two_transactions_with_one_id_the_first_is_learned_and_the_last_is_booked(labeller):
    first, second = decided([1, 1], amount=[500, 900]), decided([1], amount=700)
    labeller.record(first, 90), labeller.record(second, 90)
    labeller.label(labels((1, FRAUD)))
    labeller.mature(first), labeller.mature(second)
    assert examples_of(labeller).amount.tolist() == [500]
    assert (labeller.ledger.benefit, labeller.counts["duplicate_transaction"]) == (700 - 3 * 90, 2)


@pytest.mark.parametrize(
    ("setting", "trained_on", "benefit"), [("legitimate", [1, 2, 3], -180), ("unknown", [2, 3], -90)]
)
def test_an_alert_with_no_verdict_is_counted_apart(setting, trained_on, benefit):
    labeller = Logging(SCHEMA, Settings(unverified_alerts=setting))
    labeller.record(batch := decided([1, 2, 3, 4], alert=[True, True, False, False]), 90)
    labeller.label(labels((2, LEGITIMATE), (4, UNKNOWN)))
    assert matured(labeller, batch)[0].numbers[:, 0].tolist() == trained_on
    assert (labeller.ledger.benefit, labeller.ledger.totals["unverified_alerts"]) == (benefit, 1)


def test_a_transaction_dated_2099_matures_in_its_turn_and_evicts_nothing(labeller):
    labeller.record(ordinary := decided([1]), 90)
    labeller.record(future := decided(range(2, 5000), time=47_000 * DAY), 90)
    labeller.label(labels((1, FRAUD)))
    assert matured(labeller, ordinary)[0].fraud.tolist() == [True]
    examples, evidence = matured(labeller, future)
    assert (examples.at.max(), evidence.time.max()) == (7 * DAY, DAY)


def test_memory_is_bounded_by_the_windows(labeller):
    for day in range(200):
        labeller.record(batch := decided(np.arange(100) + 100 * day + 1, at=day * DAY), 90)
        labeller.mature(batch), labeller.close(day * DAY)
    assert labeller.cases.recent.size < 2 * 18 * 100 and labeller.ledger.totals["transactions"] == 20_000


def test_the_fee_counts_for_frauds_but_not_for_refunds(labeller):
    labeller.record(
        batch := decided([1, 2, 3], amount=[80, 100, -50], alert=[True, False, False], fee=25), 90
    )
    labeller.label(labels((1, FRAUD), (2, FRAUD), (3, FRAUD)))
    labeller.mature(batch)
    assert [labeller.ledger.money(name) for name in ("recovered", "missed", "perfect")] == [105, 125, 50]


def test_the_ledger_does_not_overflow():
    ledger, yes, large = Ledger(), np.ones(100, bool), np.full(100, 9e11)
    ledger.post(Entries.with_hindsight(np.full(100, FRAUD), yes, large, large, Prices(0)))
    assert ledger.benefit == 9e13


@given(
    st.lists(st.tuples(st.integers(1, 100_000), st.booleans()), min_size=1, max_size=6),
    st.lists(st.tuples(st.integers(1, 7), st.sampled_from([FRAUD, LEGITIMATE])), max_size=14),
    st.randoms(use_true_random=False),
)
def test_in_any_interleaving_the_last_word_stands_and_money_counts_once(rows, words, random):
    cents, alert = map(np.array, zip(*rows, strict=True))
    batch, labeller = decided(range(1, len(rows) + 1), cents / 100, alert), Logging(SCHEMA, Settings())
    cuts = [0, *sorted(random.randint(0, len(words)) for _ in range(3)), len(words)]
    steps = (
        lambda: labeller.record(batch, 90),
        *random.sample([lambda: labeller.presume_legitimate(batch), lambda: labeller.mature(batch)], 2),
        lambda: labeller.label(labels((99, FRAUD))),
    )
    evidence = []
    for (start, end), step in zip(pairwise(cuts), steps, strict=True):
        evidence += [labeller.label(labels(*words[start:end]))] if end > start else []
        evidence.append(step())
    fraud = np.array([dict(words).get(id) == FRAUD for id in range(1, len(rows) + 1)])
    assert round(100 * labeller.ledger.benefit) == cents[fraud & alert].sum() - 9000 * alert.sum()
    assert round(100 * labeller.ledger.money("missed")) == cents[fraud & ~alert].sum()
    assert sum(int(some.fraud.sum()) for some in evidence) == fraud.sum()
    assert sum(int(some.legitimate.sum()) for some in evidence) == (~fraud).sum()


@pytest.mark.parametrize("batch", [1, 3])
def test_an_id_that_passes_and_is_then_alerted_on_is_one_catch_with_the_cost_of_each_alert(labeller, batch):
    attempts = decided([1] * 4, amount=[500, 600, 700, -700], alert=[False, True, True, False])
    for some in attempts.pieces(batch):
        labeller.record(some, 90)
    labeller.label(labels((1, FRAUD)))
    labeller.mature(attempts)
    assert [labeller.ledger.money(name) for name in ("recovered", "cost", "missed")] == [700, 180, 0]


def story(examples):
    columns = examples.numbers[:, 0], examples.kind, examples.fraud, examples.at // DAY
    return list(zip(*(column.tolist() for column in columns), strict=True))


def test_the_trainer_hears_of_a_decision_at_once_and_then_of_each_change(labeller):
    labeller.label(labels((1, FRAUD), time=2 * DAY))
    labeller.record(first := decided([1, 2]), 90, 0)
    labeller.record(second := decided([3, 4, 5], time=DAY), 90, 1)
    opened = [(2, Kind.OPEN, False, 0), *((id, Kind.OPEN, False, 1) for id in (3, 4, 5))]
    assert story(examples_of(labeller)) == [(1, Kind.OPEN, False, 0), (1, Kind.CORRECTION, True, 2), *opened]

    labeller.label(labels((2, FRAUD), (2, FRAUD), (3, LEGITIMATE), (4, UNKNOWN)))
    labeller.mature(first), labeller.mature(second)
    labeller.label(labels((1, LEGITIMATE), (5, FRAUD), at=9 * DAY, time=9 * DAY))
    assert story(examples_of(labeller)) == [
        (2, Kind.CORRECTION, True, 1),  # it gave no time, and the transactions had reached day 1
        (4, Kind.WITHDRAWAL, False, 1),
        (1, Kind.CORRECTION, False, 9),
        (5, Kind.CORRECTION, True, 9),
    ]


def test_a_label_for_a_decision_that_has_left_the_log_still_reaches_the_ledger(labeller):
    labeller.record(batch := decided([1]), 90, 0)
    labeller.log.clear()
    labeller.label(labels((1, FRAUD))), labeller.mature(batch)
    assert (examples_of(labeller).kind.tolist(), labeller.ledger.benefit) == ([Kind.OPEN], 410)


def test_an_unverified_alert_that_is_unknown_is_example_only_with_its_verdict():
    labeller = Logging(SCHEMA, Settings(unverified_alerts="unknown"))
    labeller.record(decided([1, 2, 3], alert=[True, True, False]), 90, 0)
    labeller.label(labels((2, LEGITIMATE)))
    assert story(examples_of(labeller)) == [(3, Kind.OPEN, False, 0), (2, Kind.CORRECTION, False, 0)]


def test_a_quiet_week_speaks_for_an_entity_until_a_report_takes_it_back():
    labeller = Logging(SCHEMA, Settings())
    labeller.record(batch := decided([1, 2, 3]), 90)
    labeller.label(labels((1, FRAUD)))
    presumed = labeller.presume_legitimate(batch)
    assert (presumed.legitimate.tolist(), set(presumed.at), labeller.ledger.benefit) == ([1, 1], {7 * DAY}, 0)
    reported = labeller.label(labels((2, FRAUD), at=9 * DAY))
    assert (reported.legitimate.tolist(), reported.fraud.tolist()) == ([-1], [1])
    assert len(labeller.presume_legitimate(batch)) == len(labeller.mature(batch)) == 0


def test_a_label_that_another_partition_claims_is_dropped_and_one_that_is_early_waits(labeller):
    owner = Logging(SCHEMA, Settings())
    owner.claimed = []
    owner.record(decided([1]), 90, 0)
    for one in (owner, labeller):
        one.label(labels((1, FRAUD), (2, FRAUD), (3, FRAUD)))
    owner.record(decided([2]), 90, 1)
    labeller.release(np.concatenate(owner.claimed))
    assert (labeller.waiting, labeller.counts["unclaimed"]) == (1, 2)
    assert labeller.cases.take_recent()[0].tolist() == [3]


def test_a_payment_that_was_held_out_stands_for_the_blocked_ones():
    schema, settings = SCHEMA, Settings(maturity="1d")
    decisions = decided([1, 2, 3, 4], alert=[True, True, False, True], chance=[0.25, 0.25, 0.25, 0])
    labeller = Labeller(schema, settings, lambda _: [decisions])
    labeller.record(decisions, Prices(90), 0), labeller.label(labels((1, FRAUD), (3, FRAUD)))
    (restored := Labeller(schema, settings, lambda _: [decisions])).load(labeller.arrays())
    assert [(some.id_hash.tolist(), some.chance.tolist()) for some in labeller.take_examples()] == [
        ([3], [0.25])
    ] * 2
    restored.mature(decisions)
    ledger = restored.ledger
    assert (ledger.benefit, ledger.money("hold_out_cost"), ledger.observed) == (3 * 500 - 2 * 90, 410, 2000)
    assert ledger.totals["unknown"] == 1 and ledger.uncertainty == pytest.approx(1.96 * 2000 * 0.75**0.5)
    restored.label(labels((3, LEGITIMATE)))
    assert (ledger.benefit, ledger.money("hold_out_cost"), ledger.uncertainty) == (-180, -90, 0)


@given(st.lists(st.sampled_from([FRAUD, LEGITIMATE, UNKNOWN]), min_size=1, max_size=6), st.integers(1, 6))
def test_only_a_label_that_says_legitimate_undoes_a_fraud(words, batch_size):
    labeller = Logging(SCHEMA, Settings())
    labeller.record(batch := decided([1]), 90)
    for some in labels(*((1, word) for word in words)).pieces(batch_size):
        labeller.label(some)
    labeller.mature(batch)
    is_fraud = [word for word in words if word != UNKNOWN][-1:] == [FRAUD]
    assert labeller.ledger.totals["frauds"] == is_fraud


def test_silence_is_never_confirmed_and_earlier_totals_are_split_alike(labeller):
    labeller.record(batch := decided([1, 2, 3, 4, 5], alert=[True, True, True, True, False]), 90)
    labeller.label(labels((1, FRAUD), (2, LEGITIMATE)))
    labeller.mature(batch)
    ledger, new_accounts = (
        labeller.ledger,
        ("review confirmed", "review unconfirmed_risk", "review unconfirmed_cost"),
    )
    assert [ledger.money(name) for name in new_accounts] == [500 - 180, 500, 180]
    assert (ledger.estimated_benefit({Action.REVIEW: 0}), ledger.estimated_benefit({})) == (
        ledger.benefit,
        320 + 500 - 180,
    )

    earlier = {name: total for name, total in ledger.totals.items() if not name.startswith("review ")}
    assert totals_by_action(earlier, Settings()) == ledger.totals
    labeller.label(labels((3, FRAUD), at=9 * DAY))
    assert [ledger.money(name) for name in new_accounts] == [1000 - 270, 250, 90]
