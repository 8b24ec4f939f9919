"""How the labeller books step-ups and declines, whose labels are mostly hidden."""

from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest

import streamcs
from streamcs.columns.units import DAY
from streamcs.intake.intake import Intake
from streamcs.labelling.labeller import Labeller
from streamcs.policy.prices import Prices
from streamcs.records.actions import Action
from streamcs.records.labels import Label, StepUp
from streamcs.settings import Settings
from tests.samples import decided
from tests.streamcs.labelling.test_labeller import SCHEMA, labels

PRICES = Prices(90, 0, 0.2, 2, 0.8, 0.2, may_review=False, may_step_up=False, may_decline=True)


def labeller_of(decisions):
    return Labeller(SCHEMA, Settings(maturity="1d"), lambda _: [decisions])


def test_a_silent_decline_is_an_estimate_and_no_evidence_and_keeps_the_prices_of_its_time():
    decisions = decided([1, 2, 3], alert=Action.DECLINE)
    labeller = labeller_of(decisions)
    labeller.record(decisions[:2], PRICES, 0)
    labeller.record(decisions[2:], PRICES._replace(margin=0.4), 0)
    (restored := labeller_of(decisions)).load(labeller.arrays())
    assert not len(restored.mature(decisions))
    ledger = restored.ledger
    assert (ledger.benefit, ledger.confirmed_benefit, ledger.totals["unknown"]) == (0, 0, 3)
    assert ledger.estimated_benefit({}) == pytest.approx(2 * (250 - 50) + (250 - 100))

    assert restored.label(labels((1, Label.FRAUD), (3, Label.LEGITIMATE))).legitimate.sum() == 1
    assert ledger.benefit == ledger.confirmed_benefit == 500 - 200


@pytest.mark.parametrize(
    ("result", "label", "gain", "legitimate"),
    [
        (StepUp.PASSED, Label.FRAUD, -2, 0),
        (StepUp.PASSED, Label.NONE, -2, 1),
        (StepUp.FAILED, Label.FRAUD, 498, 0),
        (StepUp.ABANDONED, Label.LEGITIMATE, -102, 1),
    ],
)
def test_a_result_counts_alike_whenever_it_comes(result, label, gain, legitimate):
    decision = decided([1], alert=Action.STEP_UP)
    for order in permutations(("record", "result", "label", "mature")):
        if order.index("record") < order.index("mature"):
            labeller = labeller_of(decision)
            steps = {
                "record": lambda it: it.record(decision, PRICES, 0),
                "result": lambda it: it.label(labels((1, StepUp.FAILED), (1, result), at=DAY // 2)),
                "label": lambda it: it.label(labels((1, label or result), at=DAY // 2)),
                "mature": lambda it: it.mature(decision),
            }
            evidence = [steps[step](labeller) for step in order]
            ledger = labeller.ledger
            assert ledger.benefit == ledger.confirmed_benefit == ledger.estimated_benefit({}) == gain
            assert sum(some.legitimate.sum() for some in evidence) == legitimate
            assert getattr(ledger.step_up_rates, result.word) == sum(ledger.step_up_rates[:3]) == 1
            assert labeller.waiting == 0


def test_a_chargeback_does_not_confirm_that_a_step_up_saved_anything():
    decisions = decided([1, 2], alert=Action.STEP_UP)
    labeller = labeller_of(decisions)
    labeller.record(decisions, PRICES, 0)
    labeller.label(labels((1, Label.FRAUD), (2, StepUp.FAILED)))
    labeller.mature(decisions)
    by_the_rates = 0.8 * 250 - 0.2 * 50 - 2
    once_failed = 0.8 * 500 - 0.2 * 100 - 2  # four in five of those that fail are frauds
    assert labeller.ledger.confirmed_benefit == 0
    assert labeller.ledger.estimated_benefit({}) == pytest.approx(by_the_rates + once_failed)


def test_payments_that_were_held_out_stand_for_the_declined_ones():
    """Of each half, a quarter is let through: one fraud, and one honest payment."""
    decisions = decided(range(1, 9), alert=np.array([0, 3, 3, 3] * 2), chance=0.25)
    labeller = labeller_of(decisions)
    labeller.record(decisions, PRICES, 0)
    labeller.label(labels((1, Label.FRAUD)))
    labeller.mature(decisions)
    assert labeller.ledger.benefit == 3 * 500 - 3 * 100
    assert labeller.ledger.money("hold_out_cost") == 500 - 100


def test_a_detector_takes_results_too():
    costs = {"margin": 0.1, "step_up_fee": 0, "step_up_stops": 1, "step_up_abandons": 0}
    detector = streamcs.Detector(actions="step_up", **costs)
    scored = detector.score(streamcs.simulate(days=1, per_day=20))
    assert detector.step_up_result([*scored.id[:3], "unheard of"], "passed") == 1
    assert detector._state.engine.labeller.ledger.step_up_rates[:3] == (3, 0, 0)
    with pytest.raises(streamcs.InputError, match="passed, failed or abandoned"):
        detector.step_up_result(scored.id[0], "ok")


def test_a_record_may_have_a_result_and_a_label_and_a_result_is_never_a_fraud():
    columns = {"id": ["a", "b", "c"], "step_up_result": ["Passed", "failed", "ok"], "is_fraud": ["1", "", ""]}
    fields = {name: pa.array(values) for name, values in columns.items()}
    read, rejects, ids = Intake(SCHEMA, Settings()).labels(fields, None, 3)
    assert (ids.to_pylist(), read.label.tolist()) == (
        ["a", "a", "b"],
        [StepUp.PASSED, Label.FRAUD, StepUp.FAILED],
    )
    assert [reject.detail for reject in rejects] == ["step_up_result is not passed, failed or abandoned"]
