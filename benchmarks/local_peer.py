"""What a good engineer would write for one machine: python -m benchmarks.local_peer PORT, or "train".

FastAPI, LightGBM, and decaying counters in SQLite. Like ours, an answer is on disk before it is given, and a
retry gets it again. It gives no reasons, keeps no ledger and watches for nothing. It runs in a folder with
job.json, model.txt and, to train, rows.npz.
"""

import json
import math
import os
import sqlite3
import sys
import time
from datetime import datetime
from pathlib import Path
from zlib import crc32

import lightgbm
import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response

from tests.harness.deployment import TOKEN

WINDOWS = (3_600, 86_400, 7 * 86_400, 30 * 86_400)
TREES = {"objective": "binary", "num_leaves": 40, "num_threads": 1, "verbose": -1}
SECONDS_BETWEEN_TRAININGS = 3


def open_store(path):
    store = sqlite3.connect(path, isolation_level=None)
    store.executescript(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
        CREATE TABLE IF NOT EXISTS decisions (id TEXT PRIMARY KEY, features BLOB, answer TEXT);
        CREATE TABLE IF NOT EXISTS counters (entity TEXT PRIMARY KEY, last REAL, totals BLOB);"""
    )
    return store


def features_of(record, job, store):
    """It also counts the payment in its entities' totals."""
    when, amount = record[job["time"]], record[job["amount"]]
    now = datetime.fromisoformat(when).timestamp() if isinstance(when, str) else when
    row = [amount, now // 3600 % 24, *(record.get(name, math.nan) for name in job["numbers"])]
    row += [crc32(str(record.get(name)).encode()) % 1000 for name in job["categories"]]
    for entity in job["entity"]:
        key = entity + str([record.get(name) for name in entity.split("+")])
        found = store.execute("SELECT last, totals FROM counters WHERE entity = ?", [key]).fetchone()
        last, totals = (found[0], json.loads(found[1])) if found else (now, [[0, 0]] * len(WINDOWS))
        fading = [math.exp(-max(0, now - last) / window) for window in WINDOWS]
        totals = [[n * its + 1, spent * its + amount] for (n, spent), its in zip(totals, fading, strict=True)]
        store.execute("INSERT OR REPLACE INTO counters VALUES (?, ?, ?)", [key, now, json.dumps(totals)])
        row += [value for n, spent in totals for value in (n, amount * n / (spent or 1))]
    return np.array([row], float)


def serve(port):
    job = json.loads(Path("job.json").read_text())
    model = lightgbm.Booster(model_file="model.txt")
    store = open_store("peer.db")
    app = FastAPI()

    @app.post("/v1/transactions")
    async def decide(request: Request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise HTTPException(401)
        record = json.loads(await request.body())
        id = str(record[job["id"]])
        found = store.execute("SELECT answer FROM decisions WHERE id = ?", [id]).fetchone()
        if found:
            return Response(found[0], media_type="application/json")
        with store:
            store.execute("BEGIN IMMEDIATE")
            features = features_of(record, job, store)
            probability = float(model.predict(features, num_threads=1)[0])
            alert = probability * record[job["amount"]] > 90
            answer = json.dumps({"id": id, "probability": probability, "alert": alert, "fallback": False})
            store.execute("INSERT INTO decisions VALUES (?, ?, ?)", [id, features.tobytes(), answer])
        return Response(answer, media_type="application/json")

    # The callers keep their connections, so it does so for as long as our gateway.
    uvicorn.run(app, port=port, access_log=False, log_level="warning", timeout_keep_alive=75)


def trained(features, is_fraud, trees):
    return lightgbm.train(TREES, lightgbm.Dataset(features, is_fraud), trees)


def keep_training():
    """In a process of its own, as often as ours is asked to."""
    os.nice(5)
    rows = np.load("rows.npz")
    while True:
        started = time.monotonic()
        trained(rows["features"][-12_000:], rows["is_fraud"][-12_000:], trees=220)
        time.sleep(max(0, started + SECONDS_BETWEEN_TRAININGS - time.monotonic()))


if __name__ == "__main__":
    keep_training() if sys.argv[1] == "train" else serve(int(sys.argv[1]))
