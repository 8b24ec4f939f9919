import contextlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.tree import DecisionTreeClassifier

from streamcs import limits
from streamcs.backtesting.replay import Replay
from streamcs.columns.container import Format
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import _ARRAYS, _FORMAT, LEAF, Member
from streamcs.ensemble.reasons import _numbers_as_shown
from streamcs.errors import FormatError
from streamcs.features.featuriser import layout_of
from streamcs.features.velocity import Velocity
from streamcs.learning import boosting, encoding
from streamcs.learning.flattening import Tree, flatten
from streamcs.learning.memory import Memory
from streamcs.learning.single_tree import train_tree
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Features
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.simulator import COLUMNS
from tests.harness.lightgbm_form import as_booster
from tests.samples import LAYOUT, examples, parse

NUMBERS_ONLY = replace(LAYOUT, categories=())


def alone(member, layout=LAYOUT):
    return Ensemble({"only": member}, layout, "only")


def without_categories(rows):
    return Features(rows.numbers.copy(), rows.categories[:, :0])


@pytest.fixture(scope="module")
def memory():
    rows = examples(6000)
    return Memory.of_chunk(rows, np.full(len(rows), 0.05), np.random.default_rng(0))


@pytest.fixture(scope="module")
def boosted(memory):
    return boosting.train_boosted(memory, LAYOUT, 0)


@pytest.fixture(scope="module")
def tree():
    rows = examples(600)
    return train_tree(rows, rows.fraud, LAYOUT, "curtailed", 0)


def awkward_rows(member, rows):
    """Fresh rows with values on each threshold, on either side of it, and missing."""
    rows, random = without_categories(rows), np.random.default_rng(0)
    splits = random.permutation(np.flatnonzero(member.input >= 0))[: len(rows) // 4]
    for at, node in enumerate(splits):
        column, threshold = (
            LAYOUT.numbers.index(member.header.inputs[member.input[node]].feature),
            member.threshold[node],
        )
        beside = np.nextafter(threshold.clip(-1e38, 1e38), np.float32([-np.inf, np.inf]))
        rows.numbers[4 * at : 4 * at + 4, column] = [threshold, *beside, np.nan]
    return rows


@pytest.mark.parametrize("batch", [1, 7, 8, 257, 4000])
def test_the_kernel_equals_lightgbm_on_ties_and_missing_values(memory, batch):
    memory = memory.having(categories=memory.categories[:, :0])
    encoded = boosting.encode(memory, NUMBERS_ONLY)
    trees = boosting.fit(encoded, memory, 0)
    member = flatten(trees, encoded, NUMBERS_ONLY, memory.fraud, "logistic", boosting.bias_of(memory))
    rows = awkward_rows(member, examples(4000, seed=1))
    theirs = as_booster(trees, len(encoded)).predict(
        rows.numbers[:, [LAYOUT.numbers.index(column.input.feature) for column in encoded]]
    )
    ensemble = alone(member, NUMBERS_ONLY)
    assert np.concatenate([ensemble.probability(piece) for piece in rows.pieces(batch)]) == pytest.approx(
        expit(theirs + boosting.bias_of(memory)), abs=1e-9
    )


@pytest.mark.parametrize(("estimate", "smallest"), [("raw", 2), ("curtailed", 100)])
def test_the_kernel_equals_scikit_learn_on_ties_and_missing_values(estimate, smallest):
    rows = examples(6000)
    member = train_tree(without_categories(rows), rows.fraud, NUMBERS_ONLY, estimate, 0)
    model = DecisionTreeClassifier(criterion="entropy", min_samples_split=smallest, random_state=0).fit(
        rows.numbers, rows.fraud
    )
    fresh = awkward_rows(member, examples(4000, seed=1))
    fresh.numbers[np.abs(fresh.numbers) > 1e30] = 0
    assert alone(member, NUMBERS_ONLY).probability(fresh) == pytest.approx(
        model.predict_proba(fresh.numbers)[:, 1], abs=1e-12
    )


def staircases(splits, trees):
    """Each tree's value is the number of its thresholds that x is above, over 1,000. A blank is above all."""
    nodes = np.arange(2 * splits + 1)
    is_split = (nodes % 2 == 0) & (nodes < nodes[-1])
    one = Tree(
        column=np.where(is_split, 0, LEAF),
        threshold=nodes // 2 * 1.0,
        missing_left=np.zeros(len(nodes), bool),
        left=nodes + 1,
        right=nodes + 2,
        value=nodes // 2 / 1000,
        rows=np.ones(len(nodes), int),
    )
    shifted = [one.having(threshold=one.threshold + splits * tree) for tree in range(trees)]
    x = encoding.numbers(without_categories(examples(1)), NUMBERS_ONLY)[LAYOUT.numbers.index("x")]
    return flatten(shifted, [x], NUMBERS_ONLY, np.zeros(1, bool), "identity")


@pytest.mark.parametrize("splits", [85, 127, 128])
def test_the_kernel_takes_the_largest_swept_trees_and_more_thresholds_than_a_byte_can_rank(splits):
    x = np.append(np.arange(-1, 5 * splits + 1, 0.5), np.nan)
    rows = without_categories(examples(len(x)))
    rows.numbers[:, LAYOUT.numbers.index("x")] = x
    ensemble = alone(staircases(splits, trees=5), NUMBERS_ONLY)
    expected = np.ceil(np.nan_to_num(x, nan=np.inf)).clip(0, 5 * splits) / 1000
    assert ensemble.probability(rows) == pytest.approx(expected, abs=1e-12)
    assert ensemble.contributions(rows)[1].sum(axis=1) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("batch", [1, 5, 33])
def test_p_and_contributions_are_the_same_bits_in_any_batch(boosted, tree, batch):
    ensemble = Ensemble({"a": boosted, "b": tree}, LAYOUT, "")
    rows = examples(300, seed=3)
    pieces = list(rows.pieces(batch))
    assert np.array_equal(np.concatenate([*map(ensemble.probability, pieces)]), ensemble.probability(rows))
    shares = [ensemble.contributions(piece)[1] for piece in pieces]
    assert np.array_equal(np.concatenate(shares), ensemble.contributions(rows)[1])


@given(st.lists(st.floats(2.0**-16, 2.0**70, width=32) | st.sampled_from([0, -2.5, np.nan]), min_size=1))
def test_a_reason_shows_seven_digits_of_its_number(numbers):
    numbers = np.float32(numbers)
    decisions = SimpleNamespace(numbers=np.column_stack([numbers, numbers]), amount=numbers)
    shown = _numbers_as_shown(decisions, np.arange(len(numbers)), np.ones(len(numbers), int))
    assert np.array_equal(shown, [float(f"{number:.7g}") for number in numbers.tolist()], equal_nan=True)


def test_categories_are_scored_as_they_were_encoded(memory, boosted):
    encoded = boosting.encode(memory, LAYOUT)
    theirs = as_booster(boosting.fit(encoded, memory, 0), len(encoded)).predict(encoding.matrix(encoded))
    assert alone(boosted).probability(memory) == pytest.approx(expit(theirs + boosted.header.bias), abs=1e-9)


def test_p_is_the_plain_average(boosted, tree):
    rows = examples(300, seed=2)
    both = Ensemble({"a": boosted, "b": tree}, LAYOUT, "").probability(rows)
    assert both == pytest.approx((alone(boosted).probability(rows) + alone(tree).probability(rows)) / 2)


def test_unseen_missing_and_infinite_values_give_a_finite_p_and_are_counted(boosted):
    rows = Features(np.float32([[np.nan] * 3, [np.inf] * 3, [-np.inf, 0, 0]]), np.uint64([[0], [999], [1]]))
    probability = alone(boosted).probability(rows)
    assert ((probability > 0) & (probability < 1)).all()
    assert alone(boosted).unseen(rows.categories).tolist() == [1]


def test_contributions_add_up_to_p_and_credit_the_cause(boosted, tree):
    ensemble, rows = Ensemble({"a": boosted, "b": tree}, LAYOUT, ""), examples(500, seed=3)
    baseline, shares = ensemble.contributions(rows)
    assert baseline + shares.sum(axis=1) == pytest.approx(ensemble.probability(rows))
    assert np.abs(shares).mean(axis=0).argmax() == LAYOUT.numbers.index("x")


def test_a_member_is_never_applied_to_other_columns(tree):
    for layout in (replace(LAYOUT, fingerprint="other"), replace(LAYOUT, numbers=("amount",))):
        with pytest.raises(FormatError, match="other features"):
            alone(tree, layout)
    with pytest.raises(FormatError, match="columns"):
        alone(tree).probability(without_categories(examples(3)))


def test_each_kind_of_bad_member_is_refused_by_name(tree):
    assert Member.unpack(tree.packed).packed == tree.packed
    for data, cause in (
        (b"\x80\x04a pickle, perhaps", "not a streamcs member"),
        (tree.packed[:-1], "checksum"),
        (Format("member", 2, str).pack(""), "upgrade"),
        (Format("manifest", 1, str).pack(""), "not a streamcs member"),
        (bytes(limits.MEMBER_BYTES + 1), "larger"),
    ):
        with pytest.raises(FormatError, match=cause):
            Member.unpack(data)
    with pytest.raises(FormatError, match="do not form trees"):
        replace(tree, right=np.zeros_like(tree.right))  # a cycle


@settings(max_examples=400)
@given(st.data())
def test_a_tampered_member_is_refused_or_scores_within_bounds(tree, data):
    """The checksum is made anew, so that the tampering reaches the checks behind it."""
    arrays = {name: getattr(tree, name).copy() for name in _ARRAYS}
    array = arrays[name := data.draw(st.sampled_from(sorted(arrays)))]
    if len(array) and data.draw(st.booleans()):
        raw = array.view(np.uint8)
        raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(
            st.integers(0, 1 if array.dtype == bool else 255)
        )
    else:
        arrays[name] = np.resize(array, data.draw(st.integers(0, 2 * len(array))))
    with contextlib.suppress(FormatError):
        ensemble = alone(Member.unpack(_FORMAT.pack(tree.header, arrays)))
        for rows in (examples(3), examples(40)):
            assert (np.abs(ensemble.probability(rows) - 0.5) <= 0.5).all()
            assert np.isfinite(ensemble.contributions(rows)[1]).all()


@settings(max_examples=400)
@given(st.data())
def test_a_tampered_header_raises_nothing_but_a_format_error(tree, data):
    from crc32c import crc32c

    body = bytearray(tree.packed[8:])
    body[data.draw(st.integers(0, int.from_bytes(body[:4], "little")))] = data.draw(
        st.sampled_from(b'019-e."[]{}\xff')
    )
    with contextlib.suppress(FormatError):
        member = Member.unpack(tree.packed[:4] + crc32c(body).to_bytes(4, "little") + body)
        assert np.isfinite(alone(member).probability(examples(20))).all()


def test_members_with_different_inputs_are_bound_by_name_and_averaged(payments, monkeypatch):
    def learned(**changes):
        settings = Settings(**COLUMNS | changes, label_delay="1d")
        replay = Replay(settings)
        engine = replay.engine
        decided = Decisions.concat(
            [scored.decisions for scored in replay.run(parse(payments[:5000], settings))]
        )
        *_, newest = engine.ensemble.members.values()
        return newest, engine.ensemble.layout, decided

    (few, narrow, few_rows), (many, wide, rows) = learned(entity=(), categories=("channel",)), learned()
    expected = (alone(few, narrow).probability(few_rows) + alone(many, wide).probability(rows)) / 2
    assert Ensemble({"few": few, "many": many}, wide, "").probability(rows) == pytest.approx(expected)
    with pytest.raises(FormatError, match="needs other features: 'card@"):
        alone(many, narrow)
    with pytest.raises(FormatError, match="hash_key"):
        alone(few, layout_of(Schema.of(Settings(**COLUMNS, hash_key="another"))))
    monkeypatch.setattr(Velocity, "version", 2)
    with pytest.raises(FormatError, match="other features"):
        alone(many, layout_of(Schema.of(Settings(**COLUMNS))))
