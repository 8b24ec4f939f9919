"""The engine knows only what it is told, and its stages can work apart."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcs.columns.units import DAY, NEVER
from streamcs.engine.decision_log import DecisionLog
from streamcs.engine.engine import Engine
from streamcs.records.decisions import Decisions
from streamcs.records.examples import Examples
from streamcs.records.labels import Label, Labels
from streamcs.settings import Settings
from streamcs.simulator import COLUMNS
from tests.samples import decided, parse

SETTINGS = Settings(**COLUMNS, chunk_size=2000, maturity="10d", base_rate=0.5)


@pytest.fixture
def rows(payments):
    return parse(payments[:6000], SETTINGS)


def frauds_of(rows, at):
    frauds = rows[rows.label == Label.FRAUD]
    at = np.broadcast_to(at, len(frauds))
    return Labels(frauds.id_hash, frauds.label, at=at, time=at)


def test_a_label_in_a_row_is_nothing_to_it_and_one_that_is_expected_comes_at_its_time(rows):
    engine, end = Engine(SETTINGS), int(rows.time[-1])
    list(engine.run(rows, rows.time, np.full(len(rows), NEVER)))
    frauds = frauds_of(rows, end + 20 * DAY)
    engine.expect(frauds)
    totals = engine.labeller.ledger.totals

    engine.advance(end + 10 * DAY)
    assert (totals["transactions"], totals["pending_transactions"]) == (len(rows) - 1, 1)
    engine.advance(end + 20 * DAY)
    assert engine.labeller.ledger.observed == 0 < len(frauds)
    engine.advance(end + 20 * DAY + 1)
    assert engine.labeller.ledger.observed == pytest.approx(rows.amount[rows.label == Label.FRAUD].sum())
    engine.advance(end + 71 * DAY)
    assert len(engine.log) == 0


def test_a_backlog_of_examples_is_taken_in_parts_and_the_rest_is_saved(rows):
    engine = Engine(SETTINGS)
    for piece in rows.pieces(700):
        engine.score(piece, piece.time)
    first = Examples.concat(engine.take_examples(most=2500))
    successor = Engine(SETTINGS)
    successor.load(engine.arrays(), {}, engine.log)
    rest = Examples.concat(successor.take_examples(most=len(rows)))
    assert len(first) == 2500 and [*first.id_hash, *rest.id_hash] == rows.id_hash.tolist()
    assert not successor.take_examples()


def test_scoring_goes_on_while_another_thread_trains(rows, few_trees):
    engine = Engine(SETTINGS)
    past, present, later = rows[:3000], rows[3000:5000], rows[5000:]
    engine.score(past, past.time)
    engine.receive(frauds_of(past, past.time[0]))
    assert not engine.trainer.members

    examples = engine.labeller.take_examples()
    examples.append(examples.pop(0))  # the reports first, so that the chunk has them
    with ThreadPoolExecutor(1) as thread:
        trainings = thread.submit(lambda: [one for some in examples for one in engine.trainer.add(some)])
        meanwhile = engine.score(present, present.time)
    engine.adopt(trainings.result()[-1])
    assert set(meanwhile.decisions.probability) == {0.5}
    assert engine.score(later, later.time).decisions.probability.mean() < 0.1


def test_a_log_of_one_row_batches_is_held_in_few():
    log, decisions = DecisionLog(), decided(np.arange(5000) + 1, at=np.arange(5000))
    for row in decisions.pieces(1):
        log.append(row)
    assert len(log) == 5000 and len(log.batches) < 40
    assert Decisions.concat(log.batches).id_hash.tolist() == decisions.id_hash.tolist()


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 20)), max_size=50))
def test_a_log_gives_up_exactly_what_is_old_enough(steps):
    log, kept, now = DecisionLog(), [], 0
    for rows, age in steps:
        times = now + np.arange(rows) // 2
        log.append(decided(times + 1, at=times))
        kept += times.tolist()
        now = kept[-1]
        taken = [time for batch in log.take(now - age) for time in batch.scored_at.tolist()]
        assert taken == [time for time in kept if time <= now - age]
        kept = kept[len(taken) :]
        assert len(log) == len(kept)
