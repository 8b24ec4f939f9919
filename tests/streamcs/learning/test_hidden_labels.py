"""Alerts that stop their payments bring no chargebacks, and nobody says which do."""

import numpy as np
import pandas as pd
import pytest

from streamcs.backtesting.replay import Replay
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.settings import Settings
from tests.samples import parse

ROWS, SECONDS_APART = 16_000, 600
BLOCKING = {
    "never": (lambda rows: np.zeros(len(rows), bool), 1),
    "always": (lambda rows: np.ones(len(rows), bool), 0),
    "half": (lambda rows: rows.id_hash % 2 == 0, 0.5),
    "from midway": (lambda rows: rows.offset > ROWS / 2, 0),
    "until midway": (lambda rows: rows.offset < ROWS / 2, 1),
}


def payments():
    """With each one's true P."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(ROWS), "time": 10**9 + np.arange(ROWS) * SECONDS_APART})
    frame = frame.assign(amount=random.lognormal(5.3, 0.6, ROWS), x=random.random(ROWS))
    true_p = np.where(frame.x > 0.85, 0.6, 0.01)
    frame["label"] = (random.random(ROWS) < true_p) * 1
    return frame, true_p


@pytest.mark.parametrize(
    ("action", "is_acted_on", "rate"), [("decline", True, 0), ("decline", False, 1), ("step_up", True, 0.2)]
)
def test_members_keep_learning_under_other_actions_and_notice_a_run_in_shadow(action, is_acted_on, rate):
    frame, true_p = payments()
    costs = {"margin": 0.5, "step_up_fee": 1, "step_up_stops": 0.8, "step_up_abandons": 0.2}
    settings = Settings(numbers=("x",), label_delay="3d", chunk_size=2000, actions=action, **costs)
    replay = Replay(settings)
    engine = replay.engine
    if not is_acted_on:
        replay.simulated.labels = lambda rows, decided: rows.label
    decided = Decisions.concat([scored.decisions for scored in replay.run(parse(frame, settings))])

    late = slice(-ROWS // 4, None)
    assert engine.trainer.alert_reports[Action[action.upper()]].rate == pytest.approx(rate, abs=0.01)
    assert 0.8 < decided.risk[late].sum() / (true_p * frame.amount)[late].sum() < 1.2
    assert decided.alert[late][true_p[late] > 0.5].mean() > 0.95


@pytest.mark.parametrize(("blocks", "last_rate"), BLOCKING.values(), ids=BLOCKING)
def test_the_report_rate_is_found_and_p_stays_calibrated(blocks, last_rate):
    frame, true_p = payments()
    settings = Settings(numbers=("x",), label_delay="3d", chunk_size=2000)
    replay = Replay(settings)
    engine = replay.engine
    replay.simulated.labels = lambda rows, decided: np.where(
        decided.alert & blocks(decided), np.int8(Label.NONE), rows.label
    )
    decided = Decisions.concat([scored.decisions for scored in replay.run(parse(frame, settings))])

    late = slice(-ROWS // 4, None)
    assert engine.trainer.alert_reports[Action.REVIEW].rate == pytest.approx(last_rate, abs=0.01)
    calibration = decided.risk[late].sum() / (true_p * frame.amount)[late].sum()
    assert 0.7 < calibration < 1.2  # where all block from the start, no large fraud is ever seen


def test_a_base_rate_that_is_too_high_is_not_taken_for_blocking():
    frame = pd.DataFrame({"id": range(4000), "time": 10**9 + np.arange(4000) * SECONDS_APART})
    frame = frame.assign(amount=1000, label=(frame.id % 100 == 0) * 1)
    settings = Settings(label_delay="3d", base_rate=0.5, chunk_size=1000)
    replay = Replay(settings)
    engine = replay.engine
    *_, last = replay.run(parse(frame, settings))
    assert engine.trainer.alert_reports[Action.REVIEW].rate == 1 and not last.decisions.alert.any()
