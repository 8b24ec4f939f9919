import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import streamcs
from streamcs.simulator import COLUMNS
from streamcs_workers.cli import main
from streamcs_workers.kafka.cluster import Cluster
from streamcs_workers.monitoring.log_lines import printable
from streamcs_workers.settings.loading import load_settings
from tests.harness import processes
from tests.harness.processes import STREAMCS, environment, free_port


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["streamcs", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        printed = capsys.readouterr()
        assert (exit.value.code or 0) == status, printed.err
        return printed

    return run


def test_help_does_not_import_the_numerical_stack():
    command = [sys.executable, "-X", "importtime", *STREAMCS[1:], "backtest", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.M))
    assert "typer" in imported and not imported & {"numpy", "pandas", "pyarrow", "numba", "sklearn", "kafka"}


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    Path("streamcs.toml").write_text('cost = 1\nseed = 1\nfraud_fee = 1\nentity = ["a", "a+b"]')
    Path("key").write_text("hush\n")
    for name, value in {
        "COST": "2",
        "SEED": "2",
        "HASH_KEY_FILE": "key",
        "SERVICE_HOST": "from Kubernetes",
    }.items():
        monkeypatch.setenv(f"STREAMCS_{name}", value)
    settings = load_settings({"cost": "3", "seed": None}, None)
    assert (settings.cost, settings.seed, settings.fraud_fee, settings.entity) == (3, 2, 1, ("a", "a+b"))
    assert settings.hash_key == "hush" and "hush" not in repr(settings)
    monkeypatch.setenv("STREAMCS_CHUNKSIZE", "5")
    with pytest.raises(streamcs.InputError, match="CHUNK_SIZE"):
        load_settings({}, None)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("chunksize = 5", "Did you mean 'chunk_size'"),
        ("label_delay = 7", "such as 90s"),
        ("cost = nan", "a number from 0"),
        ("budget = '5/week'", "200/day"),
        ("version = 3", "Upgrade"),
        ("cost = ", "not valid TOML"),
        ("leaf_estimate = 'raw'", "preset"),
        ("amount = 'amuont'", "Did you mean 'amount'"),
        ("sensitive = ['id']", "cannot be sensitive"),
    ],
)
def test_a_bad_setting_is_named_and_exits_with_2(run, payments, toml, message):
    payments[:20].to_csv("data.csv", index=False)
    Path("streamcs.toml").write_text(toml)
    printed = run("backtest", "data.csv", status=2)
    assert message in printed.err and not printed.out


@pytest.mark.parametrize(("passed", "message"), [("acks=0", "set by streamcs"), ("linger=1", "linger_ms")])
def test_client_settings_that_are_unknown_or_unsafe_are_refused(passed, message):
    with pytest.raises(streamcs.InputError, match=message):
        Cluster(load_settings({"kafka": passed}, None))


def test_an_unreachable_broker_is_one_line(run):
    (line,) = run("topics", "create", "--brokers", f"127.0.0.1:{free_port()}", status=1).err.splitlines()
    assert "Cannot connect to Kafka at 127.0.0.1" in line


def test_init_writes_settings_that_the_backtest_takes(run, payments, few_trees):
    odd = {"card_number": "4111111111111111", "fraud_kind": payments.is_fraud * 2, 'a "quoted" name': 1}
    payments.assign(**odd).to_csv("data.csv", index=False, sep=";", decimal=",")
    assert "fraud_kind" in run("init", "data.csv").err
    written = tomllib.loads(Path("streamcs.toml").read_text())
    assert {
        key: written[key] for key in ("label", "entity", "sensitive", "ignore", "numbers", "decimal")
    } == {
        "label": "is_fraud",
        "entity": ["card", "merchant"],
        "sensitive": ["card_number"],
        "ignore": ["fraud_kind"],
        "numbers": ['a "quoted" name', "distance_km"],
        "decimal": ",",
    }
    assert "chunk_size" not in written  # which would turn refreshes off
    assert "--force" in run("init", "data.csv", status=2).err
    first, second = run("backtest", "data.csv", "--json"), run("backtest", "data.csv", "--json")
    assert first == second and json.loads(first.out)["benefit"] > 0
    assert first.err.endswith("With --maturity 7d they agree.\n") and first.err.count("\n") == 1
    assert all(
        policy in run("backtest", "data.csv").out
        for policy in ("Alert on nothing", "everything above 90", "Perfect")
    )


def test_init_makes_no_feature_of_what_a_checkout_cannot_know(run, payments):
    later = {"Amount Refunded": 0.0, "Fee": 0.3, "Status": "Paid", "Decline Reason": "none"}
    payments[:500].assign(**later).to_csv("data.csv", index=False)
    run("init", "data.csv")
    written = tomllib.loads(Path("streamcs.toml").read_text())
    assert written["ignore"] == list(later)
    assert later.keys().isdisjoint(written["numbers"] + written["categories"])


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_the_simulator_writes_the_same_payments_in_each_format(run, name):
    run("simulate", name, "--days", 4, "--per-day", 300)
    assert streamcs.backtest(name, **COLUMNS) == streamcs.backtest(streamcs.simulate(4, 300), **COLUMNS)


def test_a_study_of_each_benefit_model(run, payments):
    rows = payments[:6000].assign(gift=lambda rows: (rows.amount / 2).where(rows.is_fraud == 1))
    rows.to_csv("data.csv", index=False)
    common = ("study", "data.csv", "--partitions", "2,4", "--label", "is_fraud")
    gifts = json.loads(run(*common, "--gift", "gift", "--true-rate", 0.005, "--cost", 1, "--json").out)
    assert len(gifts) == 4 * 7 + 2 and gifts["curtailed_combiner_regression"].keys() == {"1", "2", "4"}
    assert "Scaled speed-up" in run(*common, "--ignore", "gift", "--report", "study.html").out
    assert Path("study.html").read_text().count("<svg") == 5
    classes = json.loads(run(*common, "--class-benefits", "2,1", "--json").out)
    assert (
        classes["raw_averaging"]["1"] == classes["act_on_none"] + classes["act_on_all"]
    )  # the gift gives it away


def test_the_demo_shows_the_ensemble_ahead_of_a_frozen_model(few_trees):
    command = processes.streamcs("demo", "--metrics-port", free_port())
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment())
    rolling, frozen = (
        float(re.search(rf"{name}  +(-?[\d,.]+)", done.stdout)[1].replace(",", ""))
        for name in ("streamcs", "the shift")
    )
    assert "SIMULATED" in done.stdout and "alert on" in done.stderr and "held back" not in done.stderr
    assert (
        re.search(r"card-testing +decline +15\d +100.0% +[1-9]", done.stdout)
        and "the rule 'card-testing'" in done.stderr
    )
    assert rolling > 1.2 * frozen > 0 and Path("streamcs-demo.html").exists()


def test_users_text_cannot_forge_a_log_line():
    assert printable("a\nERROR \x1b[31mé") == "a\\nERROR \\x1b[31mé"
