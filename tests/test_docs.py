"""The manual's examples run, its links lead somewhere, and what it lists is what the code has."""

import json
import re
import runpy
import shlex
import subprocess
import threading
import time
import tomllib
from types import SimpleNamespace

import msgspec
import pytest
import stripe
import uvicorn

from streamcs.store.state_file import StateFile
from streamcs_workers.messages.alerts import Alert
from streamcs_workers.messages.list_changes import ListChange
from streamcs_workers.monitoring.server import PORTS
from streamcs_workers.settings import WorkerSettings
from tests.harness.console import RunningConsole
from tests.harness.deployment import TOKEN, Deployment, Site
from tests.harness.events import (
    STRIPE_SECRET,
    WEBHOOK_SECRET,
    Endpoint,
    deliver,
    signed_by_stripe,
    stripe_event,
)
from tests.harness.forked import launch
from tests.harness.processes import ROOT, environment, free_port
from tests.samples import metric_names

PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGES[page].read_text(), re.M | re.S)


def commands(page):
    """The arguments of each streamcs command. Lines that install or make are for other tests to cover."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("streamcs ")]


@pytest.mark.parametrize("page", ["getting-started.md", "actions.md", "papers.md", "payers.md"])
def test_the_examples_that_need_no_broker_run(page, capsys, tmp_path, few_trees):
    log = tmp_path / "log"
    for arguments in commands(page):
        if arguments[0] != "demo":  # which has tests of its own
            assert launch(arguments, tmp_path, {}, [log, log]).wait() == 0, log.read_text()
    for code in blocks(page, "python"):
        exec(code, {})
        assert capsys.readouterr().out


def test_the_readme_leads_from_an_export_to_an_answer_and_a_verdict_that_counts(tmp_path, capsys, few_trees):
    with Site(tmp_path) as site:
        (site.folder / "streamcs.toml").unlink()
        simulate, backtest, run, _demo = commands("README.md")
        site.run(*simulate), site.run(*backtest)
        console = site.enter_context(
            RunningConsole(site.folder, None, database=str(site.folder / "shop.state.console"))
        )
        server = site.start(
            *run, "--console-port", console.url.rpartition(":")[2], STREAMCS_GATEWAY_TOKEN=TOKEN
        ).ready()
        (calls,) = (block for block in blocks("README.md", "sh") if block.startswith("curl"))
        calls = calls.replace("8090", str(server.gateway_port)).replace("choose-a-secret", TOKEN)
        replies = subprocess.check_output(calls, shell=True, text=True)
        answer = json.loads(replies.removesuffix("{}"))
        assert answer["action"] == "review" and answer["reasons"] and "warnings" not in answer

        console.schema = StateFile(site.folder / "shop.state").load({}).schema
        server.until(lambda: "P1" in console.client("analyst").get(console.path_of("P1")).text, "the case")
        console.client("analyst").post("/verdicts", data=console.verdict_form(["P1"], "fraud"))
        server.reaches(2400, "ledger_money", account="pending_recovered")
        printed = "".join(site.run(*arguments).stdout for arguments in commands("one-machine.md"))
        assert all(part in printed for part in ("A server has it", "Its label is fraud", "@stolen: 1 added"))
        assert "Its label is fraud" in site.run("explain", "P1", "--state", "copy.state").stdout
    exec(*blocks("README.md", "python"), {})
    assert "benefit" in capsys.readouterr().out


def test_a_stripe_shop_gets_from_its_exports_to_labels_and_refunds(tmp_path, few_trees, monkeypatch):
    exports, shops_side = blocks("stripe.md", "python")
    backtest, run = commands("stripe.md")
    port = free_port()
    variables = {
        "STREAMCS_STRIPE_WEBHOOK_SECRET": STRIPE_SECRET,
        "STREAMCS_GATEWAY_TOKEN": TOKEN,
        "STREAMCS_WEBHOOK_URL": f"http://127.0.0.1:{port}/streamcs",
        "STREAMCS_WEBHOOK_SECRET": WEBHOOK_SECRET,
    }
    assert variables.keys() == set(re.findall(r"export (\w+)", "".join(blocks("stripe.md", "sh"))))
    with Site(tmp_path) as site, Endpoint() as stripes_api:
        (site.folder / "streamcs.toml").unlink(), monkeypatch.chdir(site.folder)
        exec(exports, {})
        site.run(*backtest)
        schema = StateFile(site.folder / "shop.state").load({}).schema
        console = site.enter_context(
            RunningConsole(site.folder, schema, database=str(site.folder / "shop.state.console"))
        )
        server = site.start(*run, "--console-port", console.url.rpartition(":")[2], **variables).ready()
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(stripe, "api_base", f"http://127.0.0.1:{stripes_api.port}")
        monkeypatch.setattr(stripe, "api_key", "sk_test_of_the_stand_in")
        exec(shops_side.replace("8090", str(server.gateway_port)), shop := {})
        http = uvicorn.Server(uvicorn.Config(shop["app"], port=port, log_level="warning"))
        threading.Thread(target=http.run, daemon=True).start()
        site.callback(setattr, http, "should_exit", True)

        def action_for(id, cents):
            intent = {
                "id": id,
                "created": int(time.time()),
                "amount": cents,
                "metadata": {"category": "electronics"},
            }
            return shop["action_for"](intent, {"fingerprint": f"card of {id}", "brand": "visa"})

        assert [
            action_for("pi_small", 500),
            action_for("pi_warned", 9_000_000),
            action_for("pi_judged", 8_000_000),
        ] == ["approve", "review", "review"]
        warning = stripe_event(
            "radar.early_fraud_warning.created", "issfr_1", charge="ch_1", payment_intent="pi_warned"
        )
        assert deliver(SimpleNamespace(gateway=server), "stripe", signed_by_stripe(warning)) == 200
        server.reaches(90_000, "ledger_money", account="pending_recovered")
        server.until(lambda: server.metric("network_ratio", programme="vamp") > 0, "the ratio")

        analyst = console.client("analyst")
        server.until(lambda: "pi_judged" in analyst.get(console.path_of("pi_judged")).text, "the case")
        analyst.post("/verdicts", data=console.verdict_form(["pi_judged"], "fraud"))
        server.until(lambda: stripes_api.taken, "the refund")
        assert [(path, body) for path, _, body in stripes_api.taken] == [
            ("/v1/refunds", b"payment_intent=pi_judged")
        ]


def test_the_daily_work_runs(capsys, tmp_path, few_trees):
    (files, detector), log = blocks("daily.md", "python"), tmp_path / "log"
    exec(files, {})
    for arguments in commands("daily.md"):
        assert launch(arguments, tmp_path, {}, [log, log]).wait() == 0, log.read_text()
    exec(detector, {})
    assert capsys.readouterr().out.startswith("0 ids")
    assert all(part in log.read_text() for part in ("Each further slot", "the riskiest first", "Share of P"))


def test_the_example_attack_is_one_incident(tmp_path, few_trees):
    exec(*blocks("incidents.md", "python"), {})
    log = tmp_path / "log"
    for arguments in commands("incidents.md"):
        assert launch(arguments, tmp_path, {}, [log, log]).wait() == 0, log.read_text()
    assert re.search("Incident 1, open: 60 payments where .*merchant is M-NEW", log.read_text())


@pytest.mark.kafka
def test_the_way_to_live_rules_works(brokers, tmp_path, few_trees):
    with Deployment(brokers, tmp_path, partitions=0) as site:
        (site.folder / "streamcs.toml").unlink()
        variables = {f"STREAMCS_{key.upper()}": value for key, value in site.values.items()}
        for name, language in (("rules.toml", "toml"), ("trusted.txt", "text")):
            (site.folder / name).write_text(*blocks("rules.md", language))
        printed = "".join(site.run(*arguments, **variables).stdout for arguments in commands("rules.md"))
    assert "'card-testing' would lose money" in printed and "'cash-out'" not in printed
    assert msgspec.json.decode(*blocks("rules.md", "json"), type=ListChange).add


@pytest.mark.kafka
def test_the_way_from_an_export_to_the_switch_works(brokers, tmp_path, few_trees, monkeypatch):
    with Deployment(brokers, tmp_path, partitions=0) as site:
        (site.folder / "streamcs.toml").unlink(), monkeypatch.chdir(site.folder)
        variables = {f"STREAMCS_{key.upper()}": value for key, value in site.values.items()}
        exec(*blocks("switching.md", "python"), {})
        (site.folder / "quick.toml").write_text(*blocks("switching.md", "toml"))
        workers, printed = {}, ""
        for line in "".join(blocks("switching.md", "sh")).replace("\\\n", "").splitlines():
            program, command, *rest = shlex.split(line.replace(" --metrics-port 9120", ""))
            if program == "curl":
                line = line.replace("8090", str(workers["gateway"].gateway_port))
                printed += subprocess.check_output(
                    line, shell=True, text=True, env=environment(STREAMCS_GATEWAY_TOKEN=TOKEN)
                )
            elif command in PORTS:
                workers[command] = site.start(command, *rest, **variables, STREAMCS_DEADLINE="30s").ready()
            else:
                printed += site.run(command, *rest, **variables).stdout
            if command == "replay":
                workers["labeller"].reaches_at_least(4000, "comparison_transactions", kind="transactions")
                workers["trainer"].reaches_at_least(1, "members_published_total")
    assert printed.count("than the incumbent") == 5 and "than the challenger" in printed
    assert "Alerts now come from 'quick'" in printed and '"fallback":false' in printed


def test_the_example_settings_and_the_example_alert_are_valid():
    for text in (text for page in PAGES.keys() - {"rules.md"} for text in blocks(page, "toml")):
        WorkerSettings.of({key: value for key, value in tomllib.loads(text).items() if key != "version"})
    (text,) = blocks("topics.md", "json")
    assert msgspec.to_builtins(msgspec.json.decode(text, type=Alert)) == json.loads(text)


def test_the_generated_files_are_current():
    for path, content in runpy.run_path(ROOT / "docs/generate.py")["generated"]().items():
        assert path.read_text() == content, "run python docs/generate.py"


def test_every_metric_is_in_the_manual():
    listed = set(re.findall(r"`(\w+)[`{]", PAGES["monitoring.md"].read_text()))
    assert {name.removeprefix("streamcs_") for name in metric_names()} <= listed


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
