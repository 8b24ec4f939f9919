"""A real table of orders reaches the alerts through the real Debezium, which is set up as the manual says."""

import tomllib
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest

from tests.harness.debezium import Debezium
from tests.harness.postgres import Postgres
from tests.test_docs import blocks

TABLES = """
CREATE TABLE orders (
    id bigint PRIMARY KEY, card text, amount numeric(12, 2), total numeric,
    placed_at timestamp, paid_at timestamptz, due date, is_fraud boolean
);
CREATE TABLE disputes (id serial PRIMARY KEY, order_id bigint, reason text)
"""
NO_SCHEMAS = {
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
}
FLATTENED = {
    "decimal.handling.mode": "string",
    "transforms": "flatten",
    "transforms.flatten.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.flatten.add.fields": "op",
}
ONLY_UPDATES = {"snapshot.mode": "no_data", "skipped.operations": "c,d,t"}
START = datetime(2024, 3, 1, 12, tzinfo=UTC)


class Order(NamedTuple):
    id: int
    card: str
    amount: Decimal
    total: Decimal
    placed_at: datetime  # by the shop's clock, with no zone
    paid_at: datetime  # the same moment
    due: date


def order(number, amount):
    moment = START + timedelta(seconds=number, microseconds=number)
    on_the_clock = moment.astimezone(ZoneInfo("Europe/Oslo")).replace(tzinfo=None)
    total = Decimal(amount) + Decimal("0.125")
    return Order(
        2**53 + number, f"C{number}", Decimal(amount), total, on_the_clock, moment, date(2024, 3, number)
    )


# With no member, P is the base rate, so each order above 180 gets an alert. In base64, 821.69 is AUD5.
OLD = [order(1, "1999.99"), order(2, "12.50")]
NEW = [order(3, "821.69"), order(4, "250"), order(5, "-26297.63"), order(6, "1234567.89")]
LAST = order(7, "640.50")
ORDERS = [*OLD, *NEW, LAST]
DISPUTED, REVERSED, MARKED, DELETED = OLD[0], NEW[0], NEW[1], OLD[1]
SKIPPED = {"update": 2, "delete": 1, "tombstone": 1}


def manuals_connector(prefix):
    (text,) = blocks("topics.md", "properties")
    return dict(line.split("=", 1) for line in text.splitlines()) | {"topic.prefix": prefix}


def manuals_settings(prefix):
    (text,) = (block for block in blocks("topics.md", "toml") if "shop.public" in block)
    return tomllib.loads(text.replace("shop.", f"{prefix}."))


def routed_to(topic):
    return {
        "table.include.list": "public.orders",
        "transforms": "route",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": ".*",
        "transforms.route.replacement": topic,
    }


def insert(database, orders):
    for one in orders:
        database.execute("INSERT INTO orders VALUES (%s, %s, %s, %s, %s, %s, %s)", one)


def assert_scored_as_inserted(site, scorer, amount, skipped=SKIPPED):
    """Each order has one decision, and each large one has one alert. `amount` names their column."""
    scorer.reaches(len(ORDERS), "transactions_total")
    for reason, count in skipped.items():
        scorer.reaches(count, "skipped_records_total", reason=reason)
    inserted = [(str(one.id), float(getattr(one, amount)), one.paid_at) for one in ORDERS]
    alerts = [
        (alert["id"], alert["amount"], datetime.fromisoformat(alert["time"]))
        for alert in site.messages(site.topics.alerts)
    ]
    assert sorted(alerts) == [one for one in inserted if one[1] > 180]
    assert sorted(site.decisions().amount) == sorted(one[1] for one in inserted)
    assert not site.read(site.topics.dead_letters)


def wait_for_the_books(labeller, account, orders):
    money = pytest.approx(float(sum(one.amount for one in orders)))
    labeller.until(lambda: labeller.metric("ledger_money", account=account) == money, f"the money {account}")


def test_a_table_of_orders_leads_to_alerts_and_its_disputes_to_labels(brokers, deploy, tmp_path):
    prefix = f"test-{uuid.uuid4().hex[:8]}"
    shop = deploy(
        prefix=prefix, **manuals_settings(prefix), base_rate=0.5, pass_through=["due"], maturity="1s"
    )

    def beside_it(name, amount):
        own = f"{prefix}-{name}"
        columns = {"id": "id", "time": "paid_at", "amount": amount}
        return deploy(
            partitions=1, prefix=own, transactions_topic=f"{own}.public.orders", base_rate=0.5, **columns
        )

    def connector_of(site):
        return manuals_connector(site.settings.prefix) | {"table.include.list": "public.orders"}

    other_columns = beside_it("other", "total")
    flattened = beside_it("flattened", "amount")
    without_scales = beside_it("bare", "amount")
    connectors = {
        "shop": manuals_connector(prefix),
        "verdicts": manuals_connector(f"{prefix}-verdicts") | ONLY_UPDATES | routed_to(shop.topics.labels),
        "other": connector_of(other_columns),
        "flattened": connector_of(flattened) | NO_SCHEMAS | FLATTENED,
        "bare": connector_of(without_scales) | NO_SCHEMAS,
    }
    with Postgres(wal_level="logical") as postgres, postgres.connect() as database:
        database.execute(TABLES)
        insert(database, OLD)
        debezium = postgres.enter_context(Debezium(brokers, postgres, tmp_path, connectors))
        shop.start("rekeyer")
        labeller = shop.start("labeller")
        scorers = {site: site.start("scorer") for site in (shop, other_columns, flattened, without_scales)}
        debezium.streaming()

        insert(database, NEW)
        database.execute("UPDATE orders SET amount = 9000, total = 9000 WHERE id = %s", [DISPUTED.id])
        database.execute("UPDATE orders SET is_fraud = true WHERE id = %s", [MARKED.id])
        database.execute("DELETE FROM orders WHERE id = %s", [DELETED.id])
        insert(database, [LAST])

        assert_scored_as_inserted(shop, scorers[shop], "amount")
        assert_scored_as_inserted(other_columns, scorers[other_columns], "total")
        # Flattening leaves only the tombstone of a delete.
        assert_scored_as_inserted(flattened, scorers[flattened], "amount", SKIPPED | {"delete": 0})
        due = {alert["id"]: alert["fields"]["due"] for alert in shop.messages(shop.topics.alerts)}
        assert due[str(LAST.id)] == f"{LAST.due}T00:00:00"

        scorers[without_scales].reaches(len(ORDERS), "dead_letters_total", reason="bad_amount")
        letters = without_scales.messages(without_scales.topics.dead_letters)
        assert all("decimal.handling.mode" in letter["detail"] for letter in letters)
        assert not without_scales.read(without_scales.topics.alerts)

        disputes = [(DISPUTED.id, "fraudulent"), (REVERSED.id, "fraudulent"), (LAST.id, "duplicate")]
        database.cursor().executemany("INSERT INTO disputes (order_id, reason) VALUES (%s, %s)", disputes)
        wait_for_the_books(labeller, "recovered", [MARKED, DISPUTED, REVERSED])
        database.execute("UPDATE disputes SET reason = 'legitimate' WHERE order_id = %s", [REVERSED.id])
        wait_for_the_books(labeller, "reversed", [REVERSED])
        # The dispute that is no fraud, and the update of an order that has no verdict yet.
        labeller.reaches(2, "skipped_records_total", reason="other_reason")
        assert not shop.read(shop.topics.dead_letters)
