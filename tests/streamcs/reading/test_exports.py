"""What comes out of payment processors and change-data pipelines."""

import json
import logging
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamcs
from streamcs.records.transactions import INCUMBENT_MARKS, Mark
from streamcs.settings import Settings
from tests.samples import as_base64, parse, records_of

CLEAN = streamcs.simulate(days=10, per_day=20, seed=5)[["time", "amount", "card"]]
CLEAN = CLEAN.assign(
    id=4_000_000_000_000_001 + 13 * CLEAN.index,
    fraud=(CLEAN.index % 9 == 0).astype(int),
    time=CLEAN.time.dt.floor("s"),
)
PAYMENTS, FRAUDS, RECORDS = CLEAN.drop(columns="fraud"), CLEAN[CLEAN.fraud == 1], records_of(CLEAN)
OTHERS = CLEAN.id[CLEAN.fraud == 0][:7]
DISPUTES = pd.DataFrame(
    {"charge": [*FRAUDS.id, *OTHERS], "why": ["Fraud"] * len(FRAUDS) + ["Not received"] * 7}
)
DISPUTES["id"] = [f"dispute-{number}" for number in DISPUTES.index]
CURRENCIES = np.resize(["eur", "KRW", "414"], len(CLEAN))  # 414 is the Kuwaiti dinar, of 1,000 fils
IN_MINOR_UNITS = CLEAN.assign(amount=(CLEAN.amount * 100).round().astype(int), currency=CURRENCIES)
RATES = {"EUR": 1, "KRW": 0.01, "414": 10}
EVENTS = pd.concat(
    [
        CLEAN.assign(kind="auth", step=1),
        CLEAN.assign(kind="capture", step=2, time=CLEAN.time + pd.Timedelta("2h")),
    ]
)
DECIMAL = {"field": "amount", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "3"}}
ROW = {"fields": [DECIMAL, {"field": "time", "name": "io.debezium.time.MicroTimestamp"}]}


def saved(content, name="payments.csv"):
    if isinstance(content, pd.DataFrame):
        content.to_csv(name, index=False)
    else:
        Path(name).write_text("\n".join(map(json.dumps, content)))
    return name


def changes():
    for record in RECORDS:
        yield {"op": "r" if record["id"] % 2 else "c", "before": None, "after": record, "ts_ms": 5}
        yield {"op": "u", "before": record, "after": record | {"amount": 1}}
        yield from [{"op": "d", "before": record, "after": None}, None] * (record["id"] % 5 == 0)


def as_connect_writes(record):
    return record | {
        "amount": as_base64(record["amount"], 3),
        "time": pd.Timestamp(record["time"]).value // 1000,
    }


def timed(pattern, zone="UTC"):
    return saved(CLEAN.assign(time=CLEAN.time.dt.tz_localize("UTC").dt.tz_convert(zone).dt.strftime(pattern)))


def workbook():
    with pd.ExcelWriter("book.xlsx") as book:
        for name, rows in (("May", CLEAN[:50]), ("All", CLEAN)):
            rows.astype({"id": str}).to_excel(book, sheet_name=name, index=False)
    return "book.xlsx"


def zstd():
    with pa.output_stream("payments.csv.zst") as file:
        file.write(CLEAN.to_csv(index=False).encode())
    return "payments.csv.zst"


def page(indent):
    Path("page.json").write_text(
        json.dumps({"next": None, "links": [{"rel": "self"}], "result": {"items": RECORDS}}, indent=indent)
    )
    return "page.json"


def with_labels(labels, **more):
    return saved(PAYMENTS), {"labels": saved(labels, "labels.csv")} | more


def in_two_shops(ours, theirs, encoding):
    both = pd.concat([CLEAN.assign(shop=ours), CLEAN.assign(id=CLEAN.id + 1, shop=theirs)])
    both.to_csv("payments.csv", index=False, encoding=encoding)
    return "payments.csv"


def with_zone_column(zone, name):
    local = CLEAN.time.dt.tz_localize("UTC").dt.tz_convert(zone).dt
    when = {"Date": local.strftime("%m/%d/%Y"), "Time": local.strftime("%H:%M:%S"), "Time Zone": name}
    return saved(CLEAN.drop(columns="time").assign(**when))


def swapped_by_a_spreadsheet():
    """It took each day up to the 12th for a month, and left the others as text."""
    texts = CLEAN.time.dt.strftime("%d/%m/%Y %H:%M:%S")
    return saved(
        CLEAN.assign(time=texts.where(CLEAN.time.dt.day > 12, CLEAN.time.dt.strftime("%Y-%d-%m %T")))
    )


def orders(every):
    """With a shop's own names for the id and the amount."""
    items = [{"sku": number, "title": "A paperback, in its second edition"} for number in range(9)]
    for row, record in enumerate(records_of(CLEAN.rename(columns={"id": "order_id", "amount": "total"}))):
        yield record | ({"items": items} if row % every == 0 else {})


def with_a_row_for_each_item():
    first = CLEAN.astype({"id": str}).assign(order=CLEAN.index)
    return saved(pd.concat([first, first[::2][["order", "time"]]]).sort_index(kind="stable"))


def in_mongo(record):
    typed = {
        "id": {"$numberLong": str(record["id"])},
        "time": {"$date": pd.Timestamp(record["time"]).value // 10**6},
        "amount": {"$numberDecimal": str(record["amount"])},
    }
    return {"op": "c", "before": None, "after": json.dumps(record | typed)}


def with_scaled_amounts(write):
    return saved(record | {"amount": {"value": write(record["amount"]), "scale": 2}} for record in RECORDS)


REASON = {"label": "why", "fraud_value": "fraud"}
ALIKE = {
    "minor units": lambda: (saved(IN_MINOR_UNITS), {"minor_units": "currency", "rates": RATES}),
    "overlap": lambda: ([saved(CLEAN[:150], "a.csv"), saved(CLEAN[60:], "b.csv")], {}),
    "overlap in one file": lambda: (saved(pd.concat([CLEAN[:150], CLEAN[60:]])), {}),
    "overlap with no ids": lambda: (
        [saved(rows.drop(columns="id"), f"{len(rows)}.csv") for rows in (CLEAN[:150], CLEAN[90:])],
        {},
    ),
    "overlap with later labels": lambda: (
        [saved(CLEAN[:40].assign(fraud=0), "a.csv"), saved(CLEAN, "b.csv")],
        {"id": "id"},
    ),
    "disputes": lambda: with_labels(DISPUTES, label_id="Charge", **REASON),
    "guarded ids": lambda: with_labels(pd.DataFrame({"id": '="' + FRAUDS.id.astype(str) + '"'})),
    "ids after an apostrophe": lambda: with_labels(pd.DataFrame({"id": "'" + FRAUDS.id.astype(str)})),
    "events by name": lambda: (saved(EVENTS), {"where": "kind in ('auth', 'sale')"}),
    "events by number": lambda: (
        saved(EVENTS.astype({"step": float})),
        {"where": "step == 1 and card is not missing"},
    ),
    "change events": lambda: (saved(changes()), {}),
    "change events by path": lambda: (
        saved(changes()),
        {name: f"after.{name}" for name in ("id", "time", "amount")} | {"label": "after.fraud"},
    ),
    "flattened change events": lambda: (saved(one | {"__op": op} for one in RECORDS for op in "cud"), {}),
    "Connect": lambda: (saved({"schema": ROW, "payload": as_connect_writes(one)} for one in RECORDS), {}),
    "Debezium with a schema": lambda: (
        saved(
            {
                "schema": {"fields": [ROW | {"field": "after"}]},
                "payload": {"op": "c", "after": as_connect_writes(one)},
            }
            for one in RECORDS
        ),
        {},
    ),
    "labels as change events": lambda: (
        saved(PAYMENTS),
        {"labels": saved(({"op": "u", "after": {"id": id}} for id in FRAUDS.id), "labels")},
    ),
    "Java": lambda: (timed("%Y-%m-%dT%H:%M:%S+09:00[Asia/Tokyo]", "Asia/Tokyo"), {}),
    "Oracle": lambda: (timed("%d-%b-%y %I.%M.%S.000000000 %p"), {}),
    "Oracle with a region": lambda: (timed("%d-%b-%Y %H.%M.%S,000 EUROPE/OSLO", "Europe/Oslo"), {}),
    "Oracle with an offset": lambda: (timed("%d-%b-%y %I.%M.%S.000000 %p +09:00", "Asia/Tokyo"), {}),
    "Db2": lambda: (timed("%Y-%m-%d-%H.%M.%S.000000"), {}),
    "zstd": lambda: (zstd(), {}),
    "a page": lambda: (page(1), {}),
    "a page on one line": lambda: (page(None), {}),
    "pages": lambda: (
        saved({"data": RECORDS[at : at + 50], "more": True} for at in range(0, len(RECORDS), 50)),
        {},
    ),
    "records that hold a list": lambda: (
        saved(one | {"items": [{"name": "x" * 200}] * 2} for one in RECORDS),
        {},
    ),
    "an offset after UTC": lambda: (timed("%d %b %Y %H:%M:%S UTC+05:30", "Asia/Kolkata"), {}),
    "JavaScript": lambda: (timed("%a %b %d %Y %H:%M:%S GMT+0900 (Japan Standard Time)", "Asia/Tokyo"), {}),
    "PayPal's zone column": lambda: (with_zone_column("America/Los_Angeles", "PST"), {}),
    "Square's zone column": lambda: (with_zone_column("America/Chicago", "Central Time (US & Canada)"), {}),
    "a zone that is named": lambda: (
        with_zone_column("Asia/Shanghai", "CST"),
        {"time_zone": "Asia/Shanghai"},
    ),
    "the customer's zone": lambda: (
        saved(CLEAN.assign(time=CLEAN.time.astype(str) + "Z", timezone="JST")),
        {},
    ),
    "some orders list their items": lambda: (saved(orders(50)), {}),
    "every order lists its items": lambda: (saved(orders(1)), {}),
    "a row for each item, left out": lambda: (
        with_a_row_for_each_item(),
        {"where": "`amount` is not missing"},
    ),
    "Cyrillic": lambda: (
        in_two_shops("Книги", "Цветы", "cp1251"),
        {"where": "shop != 'Цветы'", "encoding": "cp1251"},
    ),
    "separate accents": lambda: (
        in_two_shops("Livres", unicodedata.normalize("NFD", "Café Noël"), "utf-8"),
        {"where": "shop != 'Café Noël'"},
    ),
    "debits": lambda: (
        saved(CLEAN.assign(amount=CLEAN.amount.map("{:,.2f} DR".format))),
        {"payment_sign": "negative"},
    ),
    "credits": lambda: (saved(CLEAN.assign(amount=CLEAN.amount.map("${:,.2f}Cr".format))), {}),
    "disputed twice": lambda: with_labels(
        pd.concat([DISPUTES, DISPUTES[:4].assign(why="Not received")]), label_id="charge", **REASON
    ),
    "a scale and a value in digits": lambda: (
        with_scaled_amounts(lambda amount: str(round(100 * amount))),
        {},
    ),
    "a scale and a value in base64": lambda: (with_scaled_amounts(lambda amount: as_base64(amount, 2)), {}),
    "a value that is named by its path": lambda: (
        with_scaled_amounts(lambda amount: round(100 * amount)),
        {"amount": "amount.value", "minor_units": 2},
    ),
    "MongoDB": lambda: (saved(map(in_mongo, RECORDS)), {}),
    "a sheet": lambda: (workbook(), {"sheet": "all"}),
}
REFUSED = {
    "The column 'charge' would match: name it with --label-id": lambda: with_labels(DISPUTES, **REASON),
    "with --label-id": lambda: with_labels(DISPUTES.drop(columns="id")),
    "spreadsheet has rounded": lambda: with_labels(pd.DataFrame({"id": FRAUDS.id // 10 * 10})),
    "spreadsheet drops": lambda: (
        saved(PAYMENTS.assign(id=[f"{n:06}" for n in PAYMENTS.index])),
        {"labels": pd.DataFrame({"id": FRAUDS.index[1:]})},
    ),
    "--max-bad-share 1": lambda: with_labels(pd.DataFrame({"id": [*FRAUDS.id[:3], *range(1, 9)]})),
    "fraud_value setting": lambda: with_labels(DISPUTES, label_id="charge", label="why"),
    "decimal.handling.mode": lambda: (saved(map(as_connect_writes, RECORDS)), {}),
    "Choose with --sheet": lambda: (workbook(), {}),
    "no sheet 'June'": lambda: (workbook(), {"sheet": "June"}),
    "No column holds times": lambda: (saved(CLEAN.drop(columns="time").assign(time_band="Evening")), {}),
    "Did you mean 'kind'": lambda: (saved(EVENTS), {"where": "knd == 'auth'"}),
    "does not meet the where": lambda: (saved(EVENTS), {"where": "kind == 'Auth'"}),
    "Only a rule can use a list": lambda: (saved(EVENTS), {"where": "kind in @kinds"}),
    "A spreadsheet has rounded them": lambda: with_labels(
        pd.DataFrame({"id": FRAUDS.id.map("{:.5E}".format)})
    ),
    "swapped their days and months": lambda: (swapped_by_a_spreadsheet(), {}),
    "A spreadsheet has done that": lambda: (swapped_by_a_spreadsheet(), {"time_format": "day-first"}),
    "'Time Zone' holds 'CST'": lambda: (with_zone_column("Asia/Shanghai", "CST"), {}),
    "--where '`amount` is not missing'": lambda: (with_a_row_for_each_item(), {}),
    "--encoding": lambda: (in_two_shops("Книги", "Цветы", "cp1251"), {}),
    "marked CR": lambda: (saved(CLEAN.assign(amount=["5.00 CR", *CLEAN.amount[1:]])), {}),
    "--currency": lambda: (saved(CLEAN), {"minor_units": "currency"}),
}
WARNED = {
    "'414' and 'KRW'": lambda: (saved(IN_MINOR_UNITS), {"minor_units": 2, "rates": RATES}),
    "--label why": lambda: with_labels(DISPUTES, label_id="charge"),
    "90 rows repeat earlier ones": ALIKE["overlap"],
    "a row for each 'kind'": lambda: (saved(EVENTS), {}),
    f"Left out {len(CLEAN)} rows, each of which is an update": ALIKE["change events"],
}


def backtest(make):
    data, settings = make()
    return streamcs.backtest(data, base_rate=0.9, cost=30, decisions="decisions.csv", **settings)


@pytest.mark.parametrize("make", ALIKE.values(), ids=ALIKE)
def test_it_gives_what_the_clean_file_gives(make):
    summary, decided = backtest(make), pd.read_csv("decisions.csv", parse_dates=["time"])
    assert (summary.transactions, summary.rejected, summary.frauds) == (len(CLEAN), 0, len(FRAUDS))
    assert summary.fraud_amount == pytest.approx(FRAUDS.amount.sum())
    assert decided.time.tolist() == CLEAN.time.tolist() and np.allclose(decided.amount, CLEAN.amount)


@pytest.mark.parametrize("cause", REFUSED)
def test_it_is_refused_with_its_cause(cause):
    with pytest.raises(streamcs.InputError, match=cause):
        backtest(REFUSED[cause])


@pytest.mark.parametrize("warning", WARNED)
def test_it_is_pointed_out(warning, caplog):
    with caplog.at_level(logging.INFO):
        backtest(WARNED[warning])
    assert warning in caplog.text


def test_true_twins_in_one_file_with_no_ids_both_count():
    assert streamcs.backtest(pd.concat([CLEAN, CLEAN[:1]]).drop(columns="id")).transactions == len(CLEAN) + 1


def test_stripes_outcomes_say_what_was_blocked_and_what_radar_flagged():
    outcomes = ["authorized", "manual_review", "blocked", "issuer_declined", "invalid", "failed"]
    rows = parse(CLEAN[:6].assign(outcome=outcomes), Settings(blocked="outcome", incumbent="outcome"))
    assert ((rows.marks & Mark.BLOCKED) != 0).tolist() == [0, 0, 1, 1, 1, 1]
    assert ((rows.marks & INCUMBENT_MARKS.alert) != 0).tolist() == [0, 1, 1, 0, 0, 0]
    assert streamcs.backtest(CLEAN[:6].assign(outcome=outcomes), blocked="outcome").rejected == 0
