"""Features are added and dropped while state, members and the trainer's memory carry on."""

from dataclasses import replace

import numpy as np
import pytest

from streamcs.backtesting.replay import Replay
from streamcs.columns import absent
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import LEAF
from streamcs.ensemble.pruning import pruned
from streamcs.features.change import carried_over
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.learning.filling import filled
from streamcs.learning.trainer import Trainer
from streamcs.records.transactions import Features
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings
from streamcs.simulator import COLUMNS
from tests.samples import LAYOUT, examples, parse

BEFORE = Settings(**COLUMNS, chunk_size=3000, label_delay="1d")
# Every entity but the first moves, and so do the numbers' and the categories' columns.
AFTER = replace(
    BEFORE, entity=("card", "card+channel", "merchant"), amount="total", numbers=("age", "distance_km")
)


def test_what_both_sets_of_features_have_is_the_same_after_the_change(payments):
    payments = payments.assign(total=payments.amount, age=1)
    former = Schema.of(BEFORE)
    schema, replay = replace(Schema.of(AFTER), signed=former.signed), Replay(BEFORE, schema=former)
    engine = replay.engine
    list(replay.run(parse(payments[:8000], BEFORE)))
    scorer, risk = Scorer(schema, AFTER), EntityRisk(schema)
    scorer.load(carried_over(engine.scorer.arrays(), former, schema))
    risk.load(carried_over(engine.entity_risk.arrays(), former, schema))

    old, new = (parse(payments[8000:9000], settings) for settings in (BEFORE, AFTER))
    was = engine.scorer.score(old, Ensemble({}, layout_of(former), ""), engine.entity_risk, old.time)
    now = scorer.score(new, Ensemble({}, layout_of(schema), ""), risk, new.time)
    np.testing.assert_array_equal(carried_over(now.arrays(), schema, former)["numbers"], was.numbers)
    lacking = absent.is_absent(carried_over(was.arrays(), former, schema)["numbers"])
    is_new = [name == "age" or name.startswith("card+channel") for name in layout_of(schema).numbers]
    assert (lacking == is_new).all() and not absent.is_absent(now.numbers).any()

    members = {
        name: pruned(one, layout_of(former), layout_of(schema))
        for name, one in engine.ensemble.members.items()
    }
    assert (
        Ensemble(members, layout_of(schema), "").probability(now) == engine.ensemble.probability(was)
    ).all()


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("dropped", [{"x"}, {"shop"}, {"x", "y", "shop"}])
def test_a_member_takes_its_commoner_branch_where_an_input_is_gone(preset, dropped):
    trainer, rows = Trainer(LAYOUT, Settings(chunk_size=4000, preset=preset)), examples(50, seed=1)
    (member,) = trainer.add(examples(4000, fraud_rate=0.2))[-1].ensemble.members.values()
    kept = [
        [at for at, name in enumerate(names) if name not in dropped]
        for names in (LAYOUT.numbers, LAYOUT.categories)
    ]
    names = [
        tuple(name for name in names if name not in dropped) for names in (LAYOUT.numbers, LAYOUT.categories)
    ]
    layout = replace(LAYOUT, numbers=names[0], categories=names[1], fingerprint="other")

    # The same, by making each such split send every row one way.
    is_gone = np.array([item.feature in dropped for item in member.header.inputs] + [False])[member.input]
    goes_left = np.roll(member.count, -1) >= member.count[np.where(member.input == LEAF, 0, member.right)]
    forced = replace(
        member,
        threshold=np.where(is_gone, np.where(goes_left, np.inf, -np.inf), member.threshold).astype("f4"),
        missing_left=np.where(is_gone, goes_left, member.missing_left),
    )
    fewer = Features(rows.numbers[:, kept[0]], rows.categories[:, kept[1]])
    assert is_gone.any()
    np.testing.assert_allclose(
        Ensemble({"": pruned(member, LAYOUT, layout)}, layout, "").probability(fewer),
        Ensemble({"": forced}, LAYOUT, "").probability(rows),
    )


def without(rows, count):
    """The first rows are older than y and the shop."""
    rows.numbers[:count, 2], rows.categories[:count] = absent.NUMBER, absent.CATEGORY
    return rows


def test_a_new_feature_does_not_tell_old_rows_from_new():
    old, new = examples(12_000, fraud_rate=0.1), examples(4000, seed=1, fraud_rate=0.04)
    trainer = Trainer(LAYOUT, Settings(chunk_size=4000, ensemble_size=1))
    assert not any(
        trained.held_back for rows in (without(old, len(old)), new) for trained in trainer.add(rows)
    )
    # Were the old rows blank in y, a blank would now mean their higher rate, and a value the lower.
    fresh = examples(4000, seed=2)
    blank = fresh.having(numbers=fresh.numbers * np.float32([1, 1, np.nan]), categories=fresh.categories * 0)
    assert trainer.ensemble.probability(blank).mean() < 1.5 * trainer.ensemble.probability(fresh).mean()

    mixed = without(examples(8000), 6000)
    done = filled(mixed, np.ones(8000), np.random.default_rng(0))
    assert not any(absent.is_absent(columns).any() for columns in (done.numbers, done.categories))
    assert np.isnan(done.numbers[:6000, 2]).mean() == pytest.approx(0.1, abs=0.03)
    np.testing.assert_array_equal(done.numbers[6000:], mixed.numbers[6000:])
