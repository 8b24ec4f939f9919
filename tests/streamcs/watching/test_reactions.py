import numpy as np
import pyarrow as pa
import pytest

import streamcs
from streamcs.records.standing_label import Verdict
from tests.online_orders import SETTINGS, attack, backtest, day, in_order, orders, payments_of, reports

pytestmark = pytest.mark.usefixtures("few_trees")


class Live:
    """A detector whose shop has had three weeks of honest traffic, and then the first day of a surge."""

    def __init__(self, *surges, **settings):
        self.frame = in_order(orders(40, 300), *surges)
        self.detector = streamcs.Detector(**SETTINGS | settings, chunk_size=5_000)  # no member is due
        self._scored = 0
        self.score_until(day(21))

    def score_until(self, time):
        """The decisions on the surge's payments among the next ones."""
        rows = self.frame[self._scored : self.frame.time.searchsorted(time)]
        self._scored += len(rows)
        return self.detector.score(payments_of(rows))[rows.attack != ""]

    def first(self, count, skip=0):
        return self.frame.id[self.frame.attack != ""][skip : skip + count]

    def say(self, ids, verdict):
        state = self.detector._state
        hashes = state.schema.hasher(pa.array(list(ids)))
        state.receive(hashes, np.full(len(hashes), verdict, np.int8))


NEW_ISSUER = attack("it", 20, 10, 600, (200, 600), issuer=777)


def test_the_payment_after_the_tenth_verdict_is_alerted_on_and_the_reason_says_why():
    live = Live(NEW_ISSUER)
    assert not live.score_until(day(21.1)).alert.any()
    live.say(live.first(10), Verdict.FRAUD)
    decided = live.score_until(day(21.4))
    assert len(decided) and decided.alert.all() and (decided.probability > 0.8).all()
    assert decided.reasons.str.contains(r"10 of the last \d+ payments with this issuer.* were reported").all()


def test_it_fades_when_the_verdicts_are_undone():
    live = Live(NEW_ISSUER)
    live.say(live.first(10), Verdict.FRAUD)
    assert live.score_until(day(21.3)).alert.all()
    live.say(live.first(10), Verdict.NONE)
    assert not live.score_until(day(21.6)).alert.any()


def test_it_fades_when_verdicts_clear_the_segment():
    live = Live(NEW_ISSUER)
    live.say(live.first(10), Verdict.FRAUD)
    assert live.score_until(day(21.3)).alert.all()
    live.say(live.first(10, skip=30), Verdict.LEGITIMATE)
    assert not live.score_until(day(21.6)).alert.any()


def test_p_is_the_share_of_the_verdicts_that_are_fraud():
    live = Live(NEW_ISSUER)
    live.say(live.first(24)[::2], Verdict.LEGITIMATE)
    live.say(live.first(24)[1::2], Verdict.FRAUD)
    assert live.score_until(day(21.3)).probability.between(0.4, 0.55).all()


@pytest.mark.parametrize(
    ("surge", "reported"),
    [
        (attack("one card's burst", 20, 3, 200, (200, 600), issuer=777, card="c1"), 30),
        (attack("an analyst's slip in a launch", 20, 3, 300, (399, 399), product="new"), 2),
    ],
    ids=lambda value: getattr(value, "attack", [""])[0],
)
def test_these_do_not_set_it_off(surge, reported):
    live = Live(surge)
    live.say(live.first(reported), Verdict.FRAUD)
    assert not live.score_until(day(22)).reasons.str.contains("were reported as fraud").any()


def test_reports_alone_find_a_ring_that_is_too_small_to_surge():
    live = Live(attack("it", 16, 10, 25, (300, 600), issuer=777))
    assert not live.detector.incidents
    live.say(live.first(10), Verdict.FRAUD)
    assert live.detector.incidents[0]["segment"]["issuer"] == "777"
    assert live.score_until(day(23)).alert.all()


def test_it_fades_when_the_members_have_learned_the_attack(tmp_path):
    frame = in_order(orders(75, 150), attack("it", 20, 55, 1_100, (200, 600), issuer=777))
    _, decided = backtest(frame, tmp_path)
    own = decided[decided.attack == "it"]
    is_lifted = own.reasons.str.contains("were reported as fraud")
    assert is_lifted[own.time < day(23)].any()
    assert own.alert[own.time > day(21.1)].mean() > 0.95 and not is_lifted[own.time > day(65)].any()


def test_honest_payments_in_the_segment_are_left_alone_once_the_attack_is_over(tmp_path):
    frame = in_order(orders(32, 300), attack("it", 20, 3, 450, (200, 600), country="DE", product="games"))
    _, decided = backtest(frame, tmp_path)
    assert decided.alert[(decided.attack == "it") & (decided.time > day(21.1))].mean() > 0.95
    assert not decided.reasons[decided.time > day(24.5)].str.contains("were reported as fraud").any()


def test_a_storm_is_declined_after_its_first_50_reports():
    live = Live(attack("it", 20.9, 0.5, 5_000, (1, 1), issuer=777), actions=("review", "decline"), margin=0.3)
    live.say(live.first(50), Verdict.FRAUD)
    assert (live.score_until(day(22)).action == "decline").all()


def test_the_papers_recipe_keeps_its_p(tmp_path):
    frame = in_order(orders(26, 300), NEW_ISSUER[:300])
    summary, decided = backtest(frame, tmp_path, reports(frame), preset="paper", entity=())
    assert summary.incidents and decided.probability.nunique() == 1
