"""The trainer, with labels as they really come."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.random import default_rng

from streamcs.columns.container import Format
from streamcs.columns.units import DAY, HOUR
from streamcs.learning import memory as memories
from streamcs.learning.trainer import Trainer
from streamcs.records.examples import Examples, Kind
from streamcs.settings import Settings
from streamcs.simulator import report_delays
from tests.samples import LAYOUT, examples, in_time

FRESH = examples(30_000, seed=9)


def chargebacks(rows):
    return report_delays(rows, 14 * DAY, np.random.default_rng(2))


def trained_on(arriving, chunk_size=10_000):
    trainer = Trainer(LAYOUT, Settings(chunk_size=chunk_size))
    trainer.chunks = 1  # no provisional members
    return trainer, trainer.add(arriving)


def calibration(trainer, rows=FRESH):
    return trainer.ensemble.probability(rows).mean() / rows.fraud.mean()


def test_p_is_calibrated_when_most_of_the_memorys_frauds_are_yet_to_be_reported(monkeypatch):
    monkeypatch.setattr(memories, "HORIZON", 1)
    trainer, _ = trained_on(in_time(examples(100_000), chargebacks(100_000)))
    assert trainer.memory.fraud.sum() / (1 / trainer.memory.inclusion).sum() < 0.6 * FRESH.fraud.mean()
    assert calibration(trainer) == pytest.approx(1, abs=0.12)


def test_quick_verdicts_on_alerts_alone_bias_neither_the_alerted_nor_the_rest():
    def is_alerted(rows):
        return rows.numbers[:, 1] > 1.3

    rows = examples(60_000)
    delay = np.where(is_alerted(rows), 4 * HOUR, chargebacks(len(rows)))
    trainer, _ = trained_on(in_time(rows.having(action=is_alerted(rows).astype(np.uint8)), delay, days=70))
    with_every_label, _ = trained_on(rows)
    for some in (FRESH[is_alerted(FRESH)], FRESH[~is_alerted(FRESH)]):
        assert calibration(trainer, some) == pytest.approx(calibration(with_every_label, some), rel=0.08)


def test_a_fraud_whose_row_was_not_kept_teaches_and_one_taken_back_does_not(monkeypatch):
    monkeypatch.setattr(memories, "MOST_LEGITIMATE", 500)
    arriving = in_time(examples(6000), 3 * DAY, days=60)
    early = arriving[arriving.fraud & (arriving.at < 30 * DAY)]
    reversals = early[:20].having(fraud=np.zeros(20, bool), at=np.full(20, 40 * DAY))
    withdrawals = early[20:30].having(kind=np.full(10, Kind.WITHDRAWAL, np.int8), fraud=np.zeros(10, bool))
    arriving = Examples.concat([arriving, reversals, withdrawals.having(at=np.full(10, 40 * DAY))])
    trainer, _ = trained_on(arriving[np.argsort(arriving.at, kind="stable")], 1000)
    due = arriving[arriving.fraud & (arriving.at <= trainer.delays.now)]
    assert set(trainer.memory.id_hash[trainer.memory.fraud]) == set(due.id_hash) - set(early.id_hash[:30])
    assert not np.isin(withdrawals.id_hash, trainer.memory.id_hash).any()
    assert len(trainer.delays.reports) == len(due) - 30


def test_there_is_no_member_until_a_label_can_be_known():
    _, trainings = trained_on(in_time(examples(10_000), 7 * DAY, days=10), 1000)
    assert [round(trained.at / DAY) for trained in trainings] == [8, 9, 10]


@pytest.mark.parametrize("cut", [700, 5300])
def test_early_reports_batches_and_restarts_change_no_member(cut, few_trees):
    arriving, state = in_time(examples(8000), chargebacks(8000)), Format("state", 1, str)
    hasty = arriving[np.argsort(arriving.time, kind="stable")]  # each report comes right behind its row
    before, after = trained_on(arriving[:0], 2000)[0], Trainer(LAYOUT, Settings(chunk_size=2000))
    for piece in hasty[:cut].pieces(7):
        before.add(piece)
    after.load(state.unpack(state.pack("", before.arrays()))[1], before.members)
    after.add(hasty[cut:])
    expected = trained_on(arriving, 2000)[0].members.values()
    assert [member.packed for member in after.members.values()] == [member.packed for member in expected]


def test_memory_does_not_grow_with_the_immature_rows_and_keeps_reported_ones(monkeypatch):
    monkeypatch.setattr(memories, "MOST_LEGITIMATE", 2000)
    monkeypatch.setattr("streamcs.learning.boosting.TREES", 1)
    sizes = []
    for rows in (10_000, 100_000):  # a third of them are immature
        trainer, _ = trained_on(in_time(examples(rows, fraud_rate=30 / rows), 7 * DAY, days=21), 500)
        sizes.append(sum(array.nbytes for array in trainer.arrays().values()))
        assert (trainer.memory.completeness > 0.9).mean() > 0.3
    assert sizes[1] < 1.2 * sizes[0]


def test_settled_rows_show_how_much_a_young_curve_is_missing():
    settled = examples(20_000, seed=4)
    arriving = in_time(examples(60_000), chargebacks(60_000), days=10)
    trainer, _ = trained_on(Examples.concat([settled, arriving]))
    assert calibration(trainer) == pytest.approx(1, abs=0.15)


def test_reports_that_come_once_a_month_hold_nothing_back():
    rows = examples(40_000)
    time = np.arange(len(rows)) * (160 * DAY // len(rows))
    _, trainings = trained_on(in_time(rows, (time // (30 * DAY) + 1) * 30 * DAY - time, days=160), 2500)
    assert len(trainings) > 10 and not any(trained.held_back for trained in trainings)


def test_a_member_that_saw_few_frauds_still_predicts_the_fraud_to_come(monkeypatch):
    def with_noise(rows, seed):
        some = examples(rows, seed, fraud_rate=0.012)
        return some.having(
            numbers=np.column_stack([some.numbers, default_rng(seed + 50).random((rows, 12), "f")])
        )

    def mean_calibration():
        layout, fresh = replace(LAYOUT, numbers=(*LAYOUT.numbers, *"abcdefghijkl")), with_noise(60_000, 9)
        trainers = [Trainer(layout, Settings(chunk_size=10_000)) for _ in range(3)]
        for seed, trainer in enumerate(trainers):
            trainer.chunks = 1
            trainer.add(with_noise(10_000, seed))
        return np.mean([calibration(trainer, fresh) for trainer in trainers])

    assert (checked := mean_calibration()) == pytest.approx(1, abs=0.12)
    monkeypatch.setattr("streamcs.learning.boosting.FEW_FRAUDS", 0)
    assert mean_calibration() < checked - 0.05
