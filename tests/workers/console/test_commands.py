"""The ways to start a console, and the manual's way to a first verdict."""

import os
import re
import signal
import subprocess
import sys

import httpx2

from tests.harness.forked import launch
from tests.harness.processes import free_port, get, is_running, wait_for
from tests.test_docs import blocks, commands

PASSWORD = "a long enough password"
SMALL_DEMO = """
from streamcs_workers.console import demo
vars(demo).update(_PER_DAY=500, _DAYS_BEFORE_NOW=23, _SECONDS_BETWEEN_PAYMENTS=0.02)
"""


class Started:
    """A command that serves a console, and a client of it."""

    def __init__(self, arguments, folder, closing, patch="", **variables):
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        self._log = folder / "console.log"
        self.process = launch([*arguments, "--console-port", port], folder, variables, [self._log] * 2, patch)
        options = {"headers": {"Origin": url}, "follow_redirects": True, "trust_env": False, "timeout": 60}
        self.client = closing(httpx2.Client(base_url=url, **options))
        wait_for(
            lambda: self.process.poll() is not None or get(f"{url}/healthz")[0] == 200, "the console", 180
        )
        assert self.process.poll() is None, self._log.read_text()

    def said(self, pattern):
        return re.search(pattern, self._log.read_text())[1]

    def judge_the_next_case(self):
        wait_for(
            lambda: (
                "data-row" in self.client.get("/").text and "catching up" not in self.client.get("/").text
            ),
            "a case",
        )
        case = self.client.post("/queue/next").text
        form = {
            "token": re.search(r'name="token" value="(\w+)"', case)[1],
            "verdicts_seen": re.search(r'name="verdicts_seen" value="(\d+)"', case)[1],
            "payment": re.findall(r'value="(-?\d+)"[^>]*checked', case),
        }
        assert "as fraud" in self.client.post("/verdicts", data=form | {"verdict": "fraud"}).text
        wait_for(lambda: "0 verdicts are waiting" in self.client.get("/people").text, "the delivery")

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(30) == 0 and "Traceback" not in self._log.read_text()


def test_the_manual_leads_from_files_to_a_verdict_that_is_taken_up(tmp_path, closing, few_trees):
    log = tmp_path / "log"
    exec(*blocks("console.md", "python"), {})
    for arguments in commands("console.md"):
        if arguments[0] == "console" and "--state" in arguments and "--invite" not in arguments:
            console = Started(arguments, tmp_path, closing)
            console.client.post(console.said(r"(/invitation/\S+)"), data={"password": PASSWORD})
            console.judge_the_next_case()
        elif "--console" not in arguments and arguments != ["console"]:  # which have tests of their own
            assert launch(arguments, tmp_path, {}, [log, log]).wait() == 0, log.read_text()
    assert re.search(r"Took up \d+ verdict", log.read_text())
    link = re.search(r"/invitation/\S+", log.read_text())[0]
    assert "Audit" in console.client.post(link, data={"password": PASSWORD}).text
    console.stop()


def test_the_demo_serves_live_traffic_under_a_password_of_its_own(tmp_path, closing, few_trees):
    foreign = tmp_path / "not-the-demos.db"
    demo = Started(
        ["demo", "--console"], tmp_path, closing, SMALL_DEMO, STREAMCS_CONSOLE_DATABASE=str(foreign)
    )
    assert demo.client.get("/").url.path == "/sign-in"
    demo.client.post("/sign-in", data={"name": "demo", "password": demo.said(r"the password (\S+)")})

    wait_for(
        lambda: "merchant is M-NEW" in demo.client.get("/incidents").text, "the attack to be noticed", 40
    )
    demo.judge_the_next_case()
    demo.stop()
    assert not foreign.exists()


def test_run_starts_the_console_and_scores_on_without_it(deploy):
    port = free_port()
    site = deploy(base_rate=0.5)
    run = site.start("run", "--console", "--console-port", port).ready()
    run.until(lambda: get(f"http://127.0.0.1:{port}/healthz")[0] == 200, "the console")
    assert f"http://127.0.0.1:{port}/invitation/" in run.log

    def console_pid():
        return int(re.findall(r"The console is process (\d+)", run.log)[-1])

    first = console_pid()
    os.kill(first, signal.SIGKILL)
    site.send(site.topics.transactions, [{"id": 1, "time": 1_700_000_000, "amount": 500}])
    assert run.reaches(1, "alerts_total").status("/healthz") == 200
    run.until(lambda: console_pid() != first, "a new console")
    run.kill()
    wait_for(lambda: not is_running(console_pid()), "the console to end with its parent")


def test_without_the_extra_the_command_says_how_to_get_it_and_the_others_need_none_of_it():
    without = "import sys; sys.modules.update(alembic=None, argon2=None, authlib=None, sqlalchemy=None)\n"
    imports = "streamcs.daily, streamcs_workers.services.run.together, streamcs_workers.cli as cli"
    code = f"import {imports}; cli.main()"
    done = subprocess.run([sys.executable, "-c", without + code, "console"], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install '.[console]'" in done.stderr
