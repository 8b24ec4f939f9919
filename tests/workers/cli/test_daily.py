"""A day at a time, from the command line, with a new process each day."""

import json
import shutil
import signal
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

import streamcs
from streamcs.simulator import chargebacks
from tests import online_orders
from tests.harness.forked import launch
from tests.harness.processes import wait_for
from tests.online_orders import attack, day, in_order, orders, payments_of
from tests.states import contents

FLAGS = [
    "--entity",
    "card",
    "--entity",
    "merchant",
    "--chunk-size",
    700,
    "--label-time",
    "reported_at",
    "--maturity",
    "9d",
    "--cost",
    15,
    "--fraud-fee",
    10,
    "--budget",
    "3/day",
]
PAYMENTS = streamcs.simulate(days=45, per_day=150, seed=3)
PAYMENTS["is_fraud"] |= PAYMENTS.amount > 300
REPORTS, PAYMENTS = chargebacks(PAYMENTS), PAYMENTS.drop(columns="is_fraud")
CUTS = [*PAYMENTS.time.dt.floor("D").unique()[-6::2], pd.Timestamp.max]
pytestmark = pytest.mark.usefixtures("few_trees")


def start(*arguments, patch=""):
    logs = [Path("out"), Path("errors")]
    for log in logs:
        log.unlink(missing_ok=True)
    return launch(arguments, Path.cwd(), {}, logs, patch)


def run(*arguments, status=0, patch=""):
    assert start(*arguments, patch=patch).wait(200) == status, Path("errors").read_text()
    return Path("out").read_text(), Path("errors").read_text()


def files(name, since, until):
    PAYMENTS[PAYMENTS.time.between(since, until, "left")].to_csv(f"{name}.csv", index=False)
    REPORTS[REPORTS.reported_at.between(since, until, "left")].to_csv(f"{name}-labels.csv", index=False)
    return f"{name}.csv", "--labels", f"{name}-labels.csv"


def first_state():
    run("backtest", *files("past", pd.Timestamp.min, CUTS[0]), *FLAGS, "--state", "state")
    return Path("state")


@pytest.fixture
def state():
    return first_state()


def test_day_by_day_it_decides_as_the_backtest_does_and_explains_alike():
    Path("streamcs.toml").write_text('hash_key = "the same for both"')
    state = first_state()
    whole = (*files("all", pd.Timestamp.min, CUTS[-1]), *FLAGS)
    run("backtest", *whole, "--decisions", "expected.csv")
    days, alerts = [], []
    for since, until in pairwise(CUTS):
        printed, _ = run(
            "score", *files("day", since, until), "--state", state, "--decisions", "day.out", "--json"
        )
        days.append(pd.read_csv("day.out")), alerts.extend(map(json.loads, printed.splitlines()))
    decided, expected = pd.concat(days, ignore_index=True), pd.read_csv("expected.csv")
    expected = expected[-len(decided) :].reset_index(drop=True)
    pd.testing.assert_frame_equal(
        decided.drop(columns="reasons"), expected.drop(columns="reasons"), check_exact=True
    )
    assert decided.ensemble.nunique() > 1 and len(alerts) > 5
    assert {(one["id"], one["reasons"]) for one in alerts} == {
        *expected[expected.alert == 1][["id", "reasons"]].itertuples(False)
    }

    missed = expected[(expected.outcome == "passed") & (expected.amount > 50)].iloc[0]
    kept, again = (
        json.loads(run("explain", missed.id, *source, "--json")[0]) for source in (("--state", state), whole)
    )
    assert kept["members"] == again["members"] and kept["probability"] == pytest.approx(missed.probability)
    assert "Held down by" in run("explain", missed.id, "--state", state)[0]


def test_a_file_given_twice_is_noticed_and_an_overlap_is_scored_once(state):
    assert "Raised by" in run("score", *files("day", *CUTS[:2]), "--state", state)[0]
    saved = contents(state)
    assert (
        "scored already" in run("score", "day.csv", "--state", state, status=2)[1]
        and contents(state) == saved
    )
    Path("none.csv").write_text("id,reported_at\n")
    printed, warned = run("score", files("both", *CUTS[:3:2])[0], "--labels", "none.csv", "--state", state)
    assert (
        f" on {PAYMENTS.time.between(*CUTS[1:3]).sum()} transactions" in printed and "are left out" in warned
    )


def test_a_kill_during_the_save_leaves_the_old_state_and_the_day_can_be_run_again(state):
    saved, day = contents(state), ("score", *files("day", *CUTS[:2]), "--state", state)
    half_way = (
        "import os; from streamcs.store import state_file\n"
        "state_file.tidy = lambda database: (database.rows('PRAGMA shrink_memory'), "
        "database.set_fact('spills the cache', 'x' * 9_000_000), os.kill(os.getpid(), 9))\n"
    )
    size = state.stat().st_size
    printed, _ = run(*day, patch=half_way, status=-signal.SIGKILL)
    assert state.stat().st_size > size and Path("state-journal").exists()
    assert contents(state) == saved
    assert run(*day)[0] == printed and contents(state) != saved and not Path("state-journal").exists()


def test_ctrl_c_leaves_the_earlier_output_and_says_so():
    Path("decisions.csv").write_text("earlier")
    stall = (
        "import time, pathlib, signal; from streamcs_workers.cli.terminal import TerminalProgress\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job inherits it ignored
        "TerminalProgress.advance = lambda _, task, done, total: task == 'Scoring' and done > 2000 and "
        "(pathlib.Path('stalled').touch(), time.sleep(99))\n"
    )
    process = start(
        "backtest",
        *files("all", pd.Timestamp.min, CUTS[-1]),
        *FLAGS,
        "--decisions",
        "decisions.csv",
        patch=stall,
    )
    wait_for(Path("stalled").exists, "the middle of the run")
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130 and "Interrupted" in Path("errors").read_text()
    assert Path("decisions.csv").read_text() == "earlier" and not list(Path().glob("*.partial"))


def test_a_state_seeds_the_workers(state, deploy):
    run("score", *files("day", *CUTS[:2]), "--state", state)
    site = deploy()
    assert "init --state" in site.run("seed", "--state", state.resolve(), status=2).stderr
    site.run("init", "--state", state.resolve(), "--force"), site.run("seed", "--state", state.resolve())
    scorer, later = site.start("scorer").ready(), PAYMENTS[PAYMENTS.time >= CUTS[1]][:1]
    site.send(
        site.topics.transactions,
        json.loads(later.to_json(orient="records", date_format="iso", date_unit="us")),
        "card",
    )
    scorer.reaches(1, "transactions_total")
    live = json.loads(site.run("explain", later.id.item(), "--json").stdout)
    detector = streamcs.Detector.load(state)
    assert tuple(live["members"]) == detector.members and live["features"]["card@count_30d"] > 1


def test_a_file_dated_a_year_ahead_is_refused_and_if_forced_can_be_undone(state):
    saved, day = contents(state), files("day", *CUTS[:2])
    rows = pd.read_csv("day.csv", parse_dates=["time"])
    rows.assign(time=rows.time + pd.Timedelta(days=365)).to_csv("ahead.csv", index=False)
    assert "leap 365 days ahead" in run("score", "ahead.csv", "--state", state, status=2)[1]
    assert contents(state) == saved

    run("score", "ahead.csv", "--state", state, "--force")
    forced = contents(state)
    assert "streamcs undo" in run("score", *day, "--state", state, status=2)[1]
    for expected in (saved, forced, saved):
        run("undo", "--state", state)
        assert contents(state) == expected
    run("score", *day, "--state", state)


def test_a_second_run_is_refused_also_through_a_symbolic_link(state):
    Path("link").symlink_to(state)
    stall = (
        "import time, pathlib; from streamcs.store.state import State\n"
        "State.to_save = lambda self: (pathlib.Path('stalled').touch(), time.sleep(99))\n"
    )
    first = start("score", *files("day", *CUTS[:2]), "--state", state, patch=stall)
    try:
        wait_for(Path("stalled").exists, "the first run's end")
        for command in (
            ("score", *files("next", *CUTS[1:3])),
            ("undo",),
            ("backtest", "past.csv", *FLAGS, "--labels", "past-labels.csv"),
        ):
            assert "Another run is using link" in run(*command, "--state", "link", status=2)[1]
    finally:
        first.kill()


def test_a_backtest_does_not_replace_a_state_that_has_later_days(state):
    run("score", *files("day", *CUTS[:2]), "--state", state)
    saved, again = (
        contents(state),
        ("backtest", "past.csv", "--labels", "past-labels.csv", *FLAGS, "--state"),
    )
    assert "would be lost" in run(*again, state, status=2)[1] and contents(state) == saved
    assert "cannot be read" in run(*again, "day.csv", status=2)[1]
    run(*again, state, "--force"), run("undo", "--state", state)
    assert contents(state) == saved


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_reader_that_stops_early_does_not_lose_the_day(state, flags):
    closed = "import os; reading, writing = os.pipe(); os.close(reading)\n"
    closed += "os.dup2(writing, 1); os.dup2(writing, 2)\n"
    day = ("score", *files("day", *CUTS[:2]), "--state", state, "--decisions", "day.out", *flags)
    run(*day, patch=closed)
    assert len(pd.read_csv("day.out")) == len(pd.read_csv("day.csv"))
    assert "scored already" in run(*day, status=2)[1]


def test_labels_alone_are_learned_as_if_they_had_come_with_the_next_day(state):
    day, *labels = files("day", *CUTS[:2])
    earlier = pd.read_csv(labels[1]).query("id not in @PAYMENTS.id[@PAYMENTS.time >= @CUTS[0]]")
    earlier.to_csv(labels[1], index=False)
    shutil.copy(state, "copy")
    run("score", day, *labels, "--state", "copy", "--decisions", "together.csv")
    run("score", *labels, "--state", state), run("score", day, "--state", state, "--decisions", "apart.csv")
    assert len(earlier) and Path("apart.csv").read_text() == Path("together.csv").read_text()


def test_score_and_incidents_tell_of_a_surge_until_it_is_said_to_be_expected():
    frame = in_order(orders(10, 200), attack("it", 9, 1, 60, (200, 600), issuer=777))
    past = frame[frame.time < day(9)]
    online_orders.backtest(past, Path.cwd(), state="state", hash_key=None)
    payments_of(frame[len(past) :]).to_csv("today.csv", index=False)

    _, errors = run("score", "today.csv", "--state", "state")
    assert "Incident 1, open: 60 payments where issuer is 777" in errors
    assert "Drafted rule: issuer == 777" in run("incidents", "--state", "state")[0]
    run("incidents", "--state", "state", "--expected", 1)
    (incident,) = json.loads(run("incidents", "--state", "state", "--json")[0])
    assert incident["expected"] and incident["closed"]
