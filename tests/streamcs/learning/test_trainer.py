import numpy as np
import pytest

from streamcs.columns import absent
from streamcs.columns.container import Format
from streamcs.columns.units import DAY
from streamcs.learning import memory as memories
from streamcs.learning.delay import Delays
from streamcs.learning.memory import Memory
from streamcs.learning.trainer import Trainer
from streamcs.settings import Settings
from tests.samples import LAYOUT, examples

CHUNK = 2000


def trainer_after(chunks, **settings):
    trainer = Trainer(LAYOUT, Settings(chunk_size=CHUNK, **settings))
    trainer.add(examples(chunks * CHUNK))
    return trainer


def packed(trainer):
    return [member.packed for member in trainer.members.values()]


def test_each_full_chunk_replaces_the_oldest_member():
    trainer = trainer_after(3, preset="paper", ensemble_size=3)
    assert trainer.add(examples(CHUNK - 1)) == []
    (trained,) = trainer.add(examples(11))
    assert list(trained.ensemble.members) == ["local-2", "local-3", "local-4"]
    assert ({member.header.rows for member in trainer.members.values()}, trainer.fill) == ({CHUNK}, 10)


def test_the_first_full_chunk_replaces_the_provisional_member():
    trainer = Trainer(LAYOUT, Settings(chunk_size=CHUNK))
    *early, full = trainer.add(examples(CHUNK))
    assert early[0].at < 500 and all(
        trained.is_provisional and len(trained.ensemble.members) == 1 for trained in early
    )
    assert [member.header.rows for member in full.ensemble.members.values()] == [CHUNK]


@pytest.mark.parametrize("cut", [50, 700, CHUNK, 2 * CHUNK + 300])
def test_batches_and_restarts_change_no_member(cut, monkeypatch, few_trees):
    monkeypatch.setattr(memories, "MOST_LEGITIMATE", 3000)
    monkeypatch.setattr(memories, "LEGITIMATE_PER_MEMBER", 1000)
    rows, state = examples(4 * CHUNK), Format("state", 1, str)
    before, after = Trainer(LAYOUT, Settings(chunk_size=CHUNK)), Trainer(LAYOUT, Settings(chunk_size=CHUNK))
    for piece in rows[:cut].pieces(7):
        before.add(piece)
    after.load(state.unpack(state.pack("", before.arrays()))[1], before.members)
    after.add(rows[cut:])
    assert packed(after) == packed(trainer_after(4)) != packed(trainer_after(4, seed=1))


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("is_fraud", [False, True])
def test_a_chunk_of_one_class_gives_an_honest_p(preset, is_fraud):
    trainer = Trainer(LAYOUT, Settings(chunk_size=CHUNK, preset=preset))
    trainer.add(examples(CHUNK).having(fraud=np.full(CHUNK, is_fraud)))
    assert trainer.ensemble.probability(examples(20)) == pytest.approx(float(is_fraud), abs=1 / CHUNK)


def test_undersampling_leaves_mean_p_at_the_fraud_rate(monkeypatch):
    monkeypatch.setattr(memories, "LEGITIMATE_PER_MEMBER", 6000)
    trainer, fresh = Trainer(LAYOUT, Settings(chunk_size=20_000)), examples(50_000, seed=9)
    trainer.add(examples(100_000))
    assert max(member.header.frauds / member.header.rows for member in trainer.members.values()) > 0.3
    assert trainer.ensemble.probability(fresh).mean() == pytest.approx(fresh.fraud.mean(), rel=0.15)


def test_memory_is_bounded_and_its_weights_undo_the_sampling(monkeypatch):
    monkeypatch.setattr(memories, "MOST_LEGITIMATE", 4000)
    monkeypatch.setattr(memories, "MOST_FRAUDS", 1000)
    chunks, kept = [examples(5000, seed) for seed in range(8)], None
    for seed, chunk in enumerate(chunks):
        newest = Memory.of_chunk(
            chunk, 1 / (1 + np.exp(3 - chunk.numbers[:, 1])), np.random.default_rng(seed + 100)
        )
        kept = (Memory.concat([kept, newest]) if seed else newest).aged(Delays(0, 0), 0).thinned()
    assert len(kept) == 5000
    assert (1 / kept.inclusion).sum() == pytest.approx(40_000, rel=0.06)
    assert (kept.fraud / kept.inclusion).sum() == pytest.approx(
        sum(chunk.fraud.sum() for chunk in chunks), rel=0.08
    )


def test_members_draw_different_rows_and_each_draw_stands_for_the_whole(monkeypatch):
    monkeypatch.setattr(memories, "MOST_LEGITIMATE", 8000)
    monkeypatch.setattr(memories, "LEGITIMATE_PER_MEMBER", 2000)
    chunk, random = examples(30_000), np.random.default_rng(0)
    kept = Memory.of_chunk(chunk, np.ones(len(chunk)), random).thinned()
    draws = [kept.sample(random) for _ in range(2)]
    for drawn in draws:
        assert (drawn.fraud.sum(), (~drawn.fraud).sum()) == (chunk.fraud.sum(), 2000)
        assert (1 / drawn.inclusion).sum() == pytest.approx(len(chunk), rel=0.06)
    assert np.isin(*(drawn.numbers[~drawn.fraud, 1] for drawn in draws)).mean() < 0.4


@pytest.mark.parametrize(("rows", "leaves"), [(4000, 8), (40_000, 34), (120_000, 40)])
def test_trees_grow_with_the_number_of_frauds(rows, leaves):
    trainer = Trainer(LAYOUT, Settings(chunk_size=rows))
    trainer.chunks = 1  # no provisional members
    trainer.add(examples(rows))
    (member,) = trainer.members.values()
    assert (np.diff(member.roots).max() + 1) / 2 == leaves


def test_frauds_that_begin_at_a_rare_amount_are_told_from_those_just_below():
    def with_a_limit(rows):
        return rows.having(fraud=rows.amount > 700)

    trainer, fresh = Trainer(LAYOUT, Settings(chunk_size=50_000)), with_a_limit(examples(100_000, seed=1))
    trainer.add(with_a_limit(examples(50_000)))
    wrong = (trainer.ensemble.probability(fresh) > 0.5) != fresh.fraud
    assert wrong.sum() < 0.02 * fresh.fraud.sum()


BREAKAGES = {
    "labels flipped": ("labels", lambda rows: rows.having(fraud=~rows.fraud)),
    "labels stopped": ("labels", lambda rows: rows.having(fraud=np.zeros(len(rows), bool))),
    "in cents": (
        "amounts",
        lambda rows: rows.having(numbers=rows.numbers * np.float32([100, 1, 1]), amount=rows.amount * 100),
    ),
    "values shifted": ("column", lambda rows: rows.having(numbers=rows.numbers + np.float32([0, 3, 0]))),
    "columns shifted": ("column", lambda rows: rows.having(numbers=rows.numbers[:, [0, 0, 1]])),
    "categories recoded": ("column", lambda rows: rows.having(categories=rows.categories + np.uint64(100))),
}


def on_days(rows, first, days=2):
    return rows.having(at=first * DAY + np.arange(len(rows)) * (days * DAY // len(rows)))


def trainer_after_four_days():
    trainer = Trainer(LAYOUT, Settings(chunk_size=CHUNK))
    trainer.add(on_days(examples(2 * CHUNK), 0, days=4))
    return trainer


@pytest.mark.parametrize(("reason", "broken"), BREAKAGES.values(), ids=BREAKAGES)
def test_a_broken_chunk_is_held_back_and_what_was_broken_leaves_no_trace(reason, broken):
    trainer = trainer_after_four_days()
    before = packed(trainer)
    chunk = on_days(examples(CHUNK, seed=5), 4)
    (trained,) = trainer.add(broken(chunk))
    assert trained.held_back.reason == reason and packed(trainer) == before
    assert trainer.add(on_days(examples(CHUNK, seed=6), 6))[0].held_back is None
    kept = trainer.memory[2 * CHUNK : -CHUNK]
    if reason == "column":  # the rows stay with their frauds, and only the broken values go
        assert kept.fraud.tolist() == chunk.fraud.tolist()
        is_wrong = ~absent.is_absent(kept.numbers) & ~np.isclose(kept.numbers, chunk.numbers, equal_nan=True)
        is_recoded = ~absent.is_absent(kept.categories) & (kept.categories != chunk.categories)
        assert (is_wrong[:, 1] | is_recoded[:, 0]).sum() <= 5
    else:
        assert len(trainer.memory) == pytest.approx(
            3 * CHUNK, rel=0.02
        )  # a spell ends near, not at, its last row


def test_a_lasting_shift_gets_through_the_gate():
    trainer, (_, in_cents) = trainer_after_four_days(), BREAKAGES["in cents"]
    trainings = trainer.add(in_cents(on_days(examples(6 * CHUNK, seed=5), 4, days=12)))
    assert [trained.held_back is not None for trained in trainings] == [True] * 3 + [False] * 3


def test_a_column_that_only_ever_grows_holds_nothing_back():
    rows = examples(6 * CHUNK)
    rows.numbers[:, 2] = np.arange(len(rows))
    assert not any(trained.held_back for trained in Trainer(LAYOUT, Settings(chunk_size=CHUNK)).add(rows))


def test_a_deep_tree_needs_no_recursion():
    rows = examples(3000)
    rows.numbers[:] = np.arange(3000)[:, None]
    trainer = Trainer(LAYOUT, Settings(chunk_size=3000, preset="paper", leaf_estimate="raw"))
    rows = rows.having(fraud=np.arange(3000) % 2 == 0, categories=rows.categories * np.uint64(0))
    trainer.add(rows)
    assert (trainer.ensemble.probability(rows) == rows.fraud).all()


def test_cards_that_come_and_go_hold_nothing_back_but_cards_that_turn_blank_do():
    rows = examples(4 * CHUNK)
    cards = rows.categories + (np.arange(len(rows)) // 250).astype(np.uint64)[:, None]
    trainer = Trainer(LAYOUT, Settings(chunk_size=CHUNK))
    assert not any(trained.held_back for trained in trainer.add(rows.having(categories=cards)))
    assert trainer.add(rows[:CHUNK].having(categories=0 * cards[:CHUNK]))[0].held_back.reason == "column"


def test_a_card_that_was_a_victim_once_is_not_taken_for_a_fraud():
    rows, random = examples(20_000, fraud_rate=0), np.random.default_rng(0)
    cards = random.integers(1, 300, len(rows)).astype(np.uint64)
    victims = np.arange(len(rows)) // 400 + 1  # each for a few rows in a row
    fraud = (np.arange(len(rows)) % 400 < 8) & (random.random(len(rows)) < 0.9)
    rows = rows.having(categories=np.where(fraud, victims, cards).astype(np.uint64)[:, None], fraud=fraud)
    trainer = Trainer(LAYOUT, Settings(chunk_size=5000))
    trainer.add(rows)
    probability = trainer.ensemble.probability(examples(20_000, seed=1).having(categories=cards[:, None]))
    assert probability[cards <= 50].mean() < 1.5 * probability[cards > 50].mean()
