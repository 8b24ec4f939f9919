"""Small inputs that several tests share."""

import base64
import json
import re
import tempfile
from contextlib import closing

import jsonschema
import numpy as np
import pyarrow as pa

from streamcs.columns.hashing import Hasher
from streamcs.columns.units import DAY, NEVER
from streamcs.intake.intake import Intake
from streamcs.policy.prices import Prices
from streamcs.reading.files.tables import flat_fields, table_of
from streamcs.records.decisions import RAW_FIELDS, Decisions
from streamcs.records.examples import Examples, Kind
from streamcs.records.rule_hits import HITS
from streamcs.records.transactions import SIDE_VALUES
from streamcs.rules.list_file import read_values
from streamcs.schema import Layout, Schema
from streamcs.simulator import COLUMNS
from streamcs_workers.console.metrics import ConsoleMetrics
from streamcs_workers.console.storage.database import Database
from streamcs_workers.monitoring.ledger_metrics import LabellerMetrics
from streamcs_workers.monitoring.metrics import GatewayMetrics, ScorerMetrics, TrainerMetrics
from streamcs_workers.monitoring.watcher_metrics import WatcherMetrics
from tests.harness.processes import ROOT

NO_ENTITIES = COLUMNS | {"entity": ()}
LAYOUT = Layout(("amount", "x", "y"), ("shop",), fields=3, fingerprint="test")


def parse(frame, settings, raw_fields=()):
    fields = flat_fields(table_of(frame).combine_chunks().to_batches()[0])
    intake = Intake(Schema.of(settings), settings, raw_fields=raw_fields)
    transactions, rejects = intake.transactions(fields, np.arange(len(frame)), labelled=True)
    assert not rejects
    return transactions


def decided(ids, amount=500.0, alert=True, at=0, time=0, fee=0.0, chance=1.0):
    """Decisions on one card, each with a P of a half."""
    ids, rows = np.array(ids, np.uint64), len(ids)
    amount = np.broadcast_to(amount, rows).astype(float)
    return Decisions(
        numbers=ids[:, None].astype(np.float32),
        categories=np.empty((rows, 0), np.uint64),
        id=pa.array(map(str, ids), pa.string()),
        id_hash=ids,
        offset=np.arange(rows),
        time=np.full(rows, time),
        amount=amount,
        entities=np.full((rows, 1), 7, np.uint64),
        scored_at=np.full(rows, at),
        probability=np.full(rows, 0.5),
        exposure=Prices(90, fee).exposure(amount),
        threshold=np.full(rows, 90.0),
        action=np.broadcast_to(alert, rows).astype(np.uint8),
        reason=np.zeros(rows, np.uint8),
        hits=pa.nulls(rows, HITS),
        marks=np.zeros(rows, np.uint16),
        chance=np.full(rows, chance),
        comparison=pa.nulls(rows, pa.string()),
        shown=pa.nulls(rows, RAW_FIELDS),
        side_values=pa.nulls(rows, SIDE_VALUES),
        incident=np.zeros(rows, np.uint32),
        lift=np.zeros(rows),
        lift_reason=pa.nulls(rows, pa.string()),
    )


def records_of(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso"))


def examples(rows, seed=0, fraud_rate=0.05):
    """Fraud is likelier with a high x and at shop 1. A tenth of y is missing."""
    random = np.random.default_rng(seed)
    amount, x, y = (
        random.lognormal(4, 1, rows).round(2),
        random.normal(size=rows),
        random.normal(size=rows).round(1),
    )
    y[random.random(rows) < 0.1] = np.nan
    shop = random.integers(1, 9, (rows, 1)).astype(np.uint64)
    odds = np.exp(1.5 * x + 2 * (shop[:, 0] == 1) + np.isnan(y))
    fraud = random.random(rows) < fraud_rate * odds / odds.mean()
    return Examples.settled(
        np.column_stack([amount, x, y]).astype(np.float32), shop, amount, fraud, np.arange(rows)
    )


def in_time(rows, delay, days=100):
    """Settled examples, as a labeller would send them: each row at once, and each fraud `delay` later."""
    time = np.arange(len(rows)) * (days * DAY // len(rows))
    ids = np.random.default_rng(1).integers(1, 2**64, len(rows), np.uint64)
    rows = rows.having(id_hash=ids, time=time)
    opened = rows.having(kind=rows.kind + Kind.OPEN, fraud=rows.fraud & False, at=time)
    reports = rows.having(kind=rows.kind + Kind.CORRECTION, at=time + delay)[rows.fraud]
    arriving = Examples.concat([opened, reports[reports.at <= time[-1]]])
    return arriving[np.argsort(arriving.at, kind="stable")]


def metric_names():
    workers = (
        ScorerMetrics(LAYOUT, Prices(90)),
        LabellerMetrics(),
        TrainerMetrics(),
        GatewayMetrics(),
        WatcherMetrics(),
    )
    families = [family for metrics in workers for family in metrics.registry.collect()]
    with tempfile.TemporaryDirectory() as folder, closing(Database(f"{folder}/console.db")) as database:
        families += ConsoleMetrics(database, None).collect()
    return {family.name + "_total" * (family.type == "counter") for family in families}


def assert_fits_schema(name, messages):
    validator = jsonschema.Draft202012Validator(json.loads((ROOT / f"docs/schemas/{name}.json").read_text()))
    assert messages
    for message in messages[:200]:
        validator.validate(message)


def mutated(data, draw, pieces):
    """With a few stretches replaced, dropped or added."""
    for _ in range(draw.randint(1, 2)):
        at = draw.randrange(len(data) + 1)
        data = data[:at] + draw.choice([b"", *pieces]) + data[at + draw.choice([0, 1, 1, 2, 9]) :]
    return data


def as_base64(amount, scale):
    """A decimal as Kafka Connect writes it."""
    units = round(amount * 10**scale)
    return base64.b64encode(units.to_bytes(units.bit_length() // 8 + 1, signed=True)).decode()


def with_check_digit(digits):
    """The digits and one more, with which they pass Luhn's check."""
    total = sum(sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(reversed(digits)))
    return f"{digits}{-total % 10}"


def with_card_numbers(payments):
    """Simulated payments whose cards are valid numbers of three schemes, and whose ids have 16 digits."""
    starts = ("492181", "535522", "37828")
    numbers = {
        card: with_check_digit(f"{starts[at % 3]}{at * 7_654_321 % 10**9:09}")
        for at, card in enumerate(payments.card.unique())
    }
    ids = [str(4_000_000_000_000_000 + 7 * row) for row in range(len(payments))]
    return payments.assign(id=ids, card=payments.card.map(numbers))


def traces_of(cards, content):
    """The card numbers whose digits, or whose unkeyed hash, are somewhere in these bytes."""
    cards = sorted(set(cards))
    hashes = Hasher()(pa.array(cards))
    windows = (np.frombuffer(content, "<u8", (len(content) - start) // 8, start) for start in range(8))
    is_hashed = np.zeros(len(cards), bool)
    for window in windows if len(content) >= 16 else ():
        is_hashed |= np.isin(hashes, window)
    words = {word.decode() for word in re.findall(rb"\d{15,20}|[0-9a-f]{16}", content)}
    return [
        card
        for card, unkeyed, is_there in zip(cards, hashes.tolist(), is_hashed, strict=True)
        if is_there or words & {str(unkeyed), f"{unkeyed:016x}"} or card.encode() in content
    ]


def read_list(data, settings, until=NEVER):
    return read_values(data, settings).hashed(Hasher(settings.hash_key), until)
