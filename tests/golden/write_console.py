"""Writes the console's golden files into a folder: python -m tests.golden.write_console FOLDER"""

import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

import streamcs
from streamcs_workers.console.accounts import people
from tests.harness.console import LocalConsole


def write(folder, scratch):
    payments = streamcs.simulate(days=1, per_day=30, seed=2).drop(columns="is_fraud")[:10]
    (scratch / "rules.toml").write_text('[[rule]]\nname = "large"\nwhen = "amount > 30"\naction = "review"\n')
    detector = streamcs.Detector(
        rules=scratch / "rules.toml", entity="card", pass_through="card", hash_key="golden"
    )
    first, second, *_ = payments.id[detector.score(payments).alert]
    detector.save(scratch / "console.state")

    with LocalConsole(scratch / "console.state", hash_key="golden") as console:
        console.catch_up().cookie("ana", "admin")
        with console.database.writing() as connection:
            people.set_password(connection, "ana", people.hashed_password("a golden password"))
        ana = console.client("admin", "ana")
        ana.post("/lists/change", data={"name": "stolen", "values": "C1", "how": "add", "reason": "Stolen."})
        ana.post("/verdicts", data=console.verdict_form([first], "fraud", note="Confirmed by phone."))
        console.catch_up()
        slip = console.verdict_form([second], "legitimate", note="A slip.")
        ana.post("/verdicts", data=slip)
        ana.post("/verdicts/undo", data={"token": slip["token"]})

    dump = sqlite3.connect(scratch / "console.state.console").iterdump()
    (folder / "console.sql").write_text("".join(f"{line}\n" for line in dump))
    shutil.copy(scratch / "console.state", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(sys.argv[1]), Path(scratch))
