"""No option that is given twice loses one of its values."""

import json
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import streamcs
from streamcs_workers.cli import main
from streamcs_workers.settings.loading import load_settings

PAYMENTS = streamcs.simulate(days=6, per_day=30, seed=1).drop(columns="is_fraud")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["streamcs", *line.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        printed = capsys.readouterr()
        assert (exit.value.code or 0) == status, printed.err
        return printed.out + printed.err if status or "--json" not in line else json.loads(printed.out)

    PAYMENTS.to_csv("payments.csv", index=False)
    PAYMENTS[["id"]][:3].to_csv("a.csv", index=False)
    PAYMENTS[["id"]][3:7].to_csv("b.csv", index=False)
    return run


def test_every_file_of_labels_and_of_a_list_is_read(run):
    Path("rules.toml").write_text('[[rule]]\nname = "r"\nwhen = "id in @odd"\naction = "alert"')
    summary = run(
        "backtest payments.csv --labels a.csv --labels b.csv --rules rules.toml "
        "--list odd=a.csv --list odd=b.csv --state state --json"
    )
    assert (summary["frauds"], summary["alerts"]) == (7, 7)
    assert "Read 7 labels" in run("score --state state --labels a.csv --labels b.csv")


@pytest.mark.parametrize(
    "line",
    [
        "backtest payments.csv --where amount>1 --where amount<9",
        "backtest payments.csv --rules a.toml --rules b.toml",
        "backtest payments.csv --config a.toml --config b.toml",
        "backtest payments.csv --rates USD=1 --rates USD=2",
        "score payments.csv --state one --state other",
        "replay payments.csv --rate 1 --rate 2",
    ],
)
def test_an_option_of_one_value_refuses_two(run, line):
    assert "one value" in run(line, status=2)


def test_a_flag_adds_to_the_files_sensitive_columns():
    Path("streamcs.toml").write_text('sensitive = ["email"]')
    assert load_settings({"sensitive": ["phone"]}, None).sensitive == ("email", "phone")


def test_init_finds_the_columns_of_a_processors_disputes(run):
    disputed = PAYMENTS[:12]
    disputes = {
        "id": [f"dp_{number}" for number in range(12)],
        "Charge ID": disputed.id,
        "Reason": ["fraudulent", "duplicate", "not_fraud"] * 4,
        "Created (UTC)": disputed.time + pd.Timedelta("2D"),
        "Due By": disputed.time + pd.Timedelta("9D"),
    }
    pd.DataFrame(disputes).to_csv("disputes.csv", index=False)
    run("init payments.csv --labels disputes.csv")
    written = tomllib.loads(Path("streamcs.toml").read_text())
    found = [written[name] for name in ("label_id", "label", "fraud_value", "label_time")]
    assert found == ["Charge ID", "Reason", ["fraudulent"], "Created (UTC)"]
    assert run("backtest payments.csv --labels disputes.csv --json")["frauds"] == 4
