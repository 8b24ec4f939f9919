"""Writes a served state, with its journal, into a folder: python -m tests.golden.write_served FOLDER"""

import json
import sys
import tempfile
from pathlib import Path

from tests.harness.live import OnOneMachine, local_site


def write(folder, scratch):
    with local_site(scratch, entity=["card"], base_rate=0.5, hash_key="golden", deadline="30s") as site:
        shop = OnOneMachine(site).start()
        payments = [{"id": id, "time": "2024-05-01T10:00:00Z", "amount": 400, "card": "c"} for id in "ab"]
        answers = list(map(shop.pay, payments))
        shop.label({"id": "a", "label": 1})
        shop.run("backup", folder.resolve() / "served.state")
    (folder / "served-answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(sys.argv[1]), Path(scratch))
