"""A state's database: what a save writes, what `undo` brings back, and what earlier releases left."""

import json
import pickle
import shutil
import signal
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import streamcs
from streamcs.records.standing_label import Verdict
from streamcs.store.inbox import Inbox
from streamcs.store.journal import Journal
from streamcs.store.run import Shelf
from streamcs.store.state_file import StateFile
from streamcs_workers.rules.state_editor import StateEditor
from tests.harness.forked import launch
from tests.samples import read_list
from tests.states import contents, logged, verdicts_in

GOLDEN = Path(__file__).parents[2] / "golden"
SETTINGS = {"entity": "card", "base_rate": 0.2, "maturity": "9d", "label_window": "5d", "hash_key": "k"}


def day(number, rows=30, amount=None):
    """Several share each moment, as in an export with coarse times."""
    random = np.random.default_rng(number)
    return pd.DataFrame(
        {
            "id": [f"{number}-{row}" for row in range(rows)],
            "time": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(number * 24 + np.arange(rows) * 4 // rows, "h"),
            "card": random.integers(20, size=rows).astype(str),
            "amount": amount or random.integers(1, 900, rows).astype(float),
        }
    )


def load(path="state", **options):
    return streamcs.Detector.load(path, hash_key="k", **options)


def run(frame, path="state", **options):
    detector = load(path, **options) if Path(path).exists() else streamcs.Detector(**SETTINGS | options)
    decided = detector.score(frame)
    detector.save(path)
    return decided


def judge(ids, amounts):
    state = StateFile("state").load({"hash_key": "k"})
    hashes = state.schema.hasher(pa.array(list(ids))).astype(np.int64).tolist()
    Inbox(state.run.database).give_verdicts(
        (id, Verdict.FRAUD, amount) for id, amount in zip(hashes, amounts, strict=True)
    )


def reported_money():
    return load()._state.engine.labeller.ledger.money("pending_recovered")


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.sampled_from(["stay", "save", "load", "copy", "pickle", "undo a slip"]), min_size=18, max_size=18
    )
)
def test_saving_loading_and_undoing_change_no_decision_and_no_total(few_trees, steps):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "state")
        steady, restless = (streamcs.Detector(**SETTINGS, chunk_size=200) for _ in range(2))
        for number, step in enumerate(steps):
            frame = pd.concat(
                [day(number), day(max(0, number - 2))[:2].assign(amount=5.0)], ignore_index=True
            )
            pd.testing.assert_frame_equal(restless.score(frame), steady.score(frame))
            for detector in (steady, restless):
                detector.label([f"{number - ago}-{ago}" for ago in (0, 8, 12, 15) if number >= ago])
            if step == "pickle":
                restless = pickle.loads(pickle.dumps(restless))
            elif step != "stay":
                path = Path(folder, str(number)) if step == "copy" else path
                restless.save(path)
            if step == "undo a slip":
                run(day(number + 6, amount=1.0), path)
                StateFile(path).undo()
            if step in ("load", "undo a slip"):
                restless = load(path)
        totals = [+detector._state.engine.labeller.ledger.totals for detector in (steady, restless)]
        assert totals[0] == totals[1] and totals[0]["transactions"] > 200


def test_a_run_reads_only_the_days_that_it_needs(monkeypatch):
    for number in range(13):
        run(day(number))
    fetched = []
    fetch = Shelf.fetch
    monkeypatch.setattr(Shelf, "fetch", lambda shelf: fetched.append(shelf.first // 30) or fetch(shelf))
    detector = load()
    detector.score(day(13))
    detector.label("1-1")
    detector.save("state")
    assert set(fetched) <= {1, 3, 4, 5, 6} and {1, 4, 6} <= set(fetched)  # the label's, and those that age


def test_old_decisions_leave_so_the_file_stops_growing():
    sizes = []
    for number in range(100):
        run(day(number, rows=150), preset="paper", chunk_size=500)
        sizes.append(Path("state").stat().st_size)
    assert sizes[-1] < 1.1 * sizes[49] and len(logged("state", hash_key="k")) <= 15 * 150


def test_with_no_ids_a_verdict_stays_with_its_payment_through_undo_and_a_corrected_file():
    run(day(0).drop(columns="id"))
    wrong = day(1, amount=500.0).drop(columns="id").assign(amount=np.arange(500.0, 530.0))
    first = run(wrong)
    judge(first.id[[3, 20]], [None, None])
    assert reported_money() == 503 + 520

    StateFile("state").undo()
    corrected = run(wrong.drop([0, 1, 3]))
    assert corrected.id[20] == first.id[20] and first.id[3] not in set(corrected.id)
    assert reported_money() == 520


def test_with_no_ids_a_verdict_does_not_pass_to_another_payment_in_a_new_state():
    rows = day(0).drop(columns="id").assign(amount=np.arange(500.0, 530.0))
    judge(run(rows).id[[3]], [503.0])
    assert reported_money() == 503
    another = streamcs.Detector(**SETTINGS)
    another.score(rows[1:])
    another.save("state")
    assert reported_money() == 0


def test_each_run_with_rules_adds_a_version_and_undo_takes_back_only_its_own():
    for name, least in (("first", 100), ("second", 200)):
        Path(name).write_text(
            f'[[rule]]\nname = "a"\nwhen = "amount > {least} or card in @bad"\naction = "review"'
        )
    run(day(0), rules="first", lists={"bad": ["1"]})
    run(day(1), rules="second", lists={"bad": ["1", "2"]})
    with closing(StateFile("state").open()) as database:
        editor = StateEditor(database, "k")
        editor.change("bad", read_list(["3"], editor.settings))
        for text, held in (("100", "13"), ("200", "123")):
            StateFile("state").undo()
            editor.refresh()
            assert text in editor.published.text
            assert "".join(card for card in "123" if editor.held_until("bad", card)) == held
        assert "100" in editor.as_of(2).text and "200" in editor.as_of(4).text


def test_a_detector_goes_on_when_its_file_is_deleted_and_says_so_when_it_is_overwritten():
    run(day(0))
    detector = load()
    Path("state").unlink()
    assert detector.label("0-1") == 0
    detector.save("state")
    for _ in range(2):
        (other := streamcs.Detector(**SETTINGS)).score(day(1)), other.save("state")
    with pytest.raises(streamcs.InputError, match="Load it again"):
        detector.label("0-2")


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5_000]), "damaged"),
        (lambda path: path.write_text("id,time\n" * 100), "not a streamcs state"),
        (lambda path: path.write_bytes(b""), "not a streamcs state"),
        (lambda path: sqlite3.connect(path).execute("PRAGMA user_version = 9"), "upgrade streamcs"),
        (
            lambda path: sqlite3.connect(path, isolation_level=None).execute(
                "UPDATE snapshots SET data = CAST(data || 'x' AS BLOB)"
            ),
            "corrupt",
        ),
    ],
)
def test_a_state_that_cannot_be_used_is_refused_with_the_cause(spoil, why):
    run(day(0))
    spoil(Path("state"))
    with pytest.raises(streamcs.InputError, match=why):
        load()


@pytest.mark.parametrize("step", ["add_run", "_books", "Path.replace", "Path.unlink"])
def test_a_migration_that_is_killed_half_way_loses_nothing(step, tmp_path):
    for file in (GOLDEN / "0.3").glob("console.state*"):
        shutil.copy(file, tmp_path)
    shutil.copy(GOLDEN / "0.3/console.state", "console.state.previous")
    _, *expected = contents("console.state", hash_key="golden")
    kill = (
        "import os; from streamcs.store import migration; from streamcs.store.migration import Path\n"
        f"real = migration.{step}\n"
        f"migration.{step} = lambda *given, **named: (real(*given, **named), os.kill(os.getpid(), 9))\n"
    )
    command = ["rules", "history", "--state", "console.state"]
    for patch, status in ((kill, -signal.SIGKILL), ("", 0)):
        process = launch(command, tmp_path, {"STREAMCS_HASH_KEY": "golden"}, [tmp_path / "log"] * 2, patch)
        assert process.wait(60) == status
    assert "Stolen." in Path("log").read_text() and list(verdicts_in("console.state").values()) == [
        Verdict.FRAUD
    ]
    assert Path("console.state").read_bytes().startswith(b"SQLite")
    assert list(contents("console.state", hash_key="golden")[1:]) == expected
    StateFile("console.state").undo()


@pytest.mark.parametrize("golden", sorted(GOLDEN.glob("*/served.state")), ids=lambda path: path.parent.name)
def test_a_served_states_journal_and_answers_open_whole(golden):
    state = StateFile(shutil.copy(golden, "state")).load({"hash_key": "golden"})
    (decisions,) = state.engine.log.batches
    assert decisions.id.to_pylist() == ["a", "b"]
    assert state.engine.labeller.ledger.money("pending_recovered") == 400
    stored = [
        Journal(state.run.database).answers_to(id) for id in decisions.id_hash.astype(np.int64).tolist()
    ]
    assert [json.loads(one.reply) for (one,) in stored] == json.loads(
        golden.with_name("served-answers.json").read_text()
    )


def test_a_detector_on_an_earlier_releases_state_keeps_what_was_published_after_its_migration():
    shutil.copy(GOLDEN / "0.3/console.state", "state")
    detector = streamcs.Detector.load("state", hash_key="golden")
    with closing(StateFile("state").open(to_write=True)) as database:
        editor = StateEditor(database, "golden")
        editor.change("new", read_list(["3"], editor.settings))
        detector.save("state")
        editor.refresh()
        assert editor.held_until("new", "3")
