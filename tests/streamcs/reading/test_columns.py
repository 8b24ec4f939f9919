"""Which column is which, and which rows are the table. Each export is read right, or the user is asked."""

import json
import logging
import re
import shlex
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamcs
from streamcs.columns.units import iso
from streamcs.intake.history import History
from streamcs.intake.label_settings import with_label_settings
from streamcs.progress import Progress
from streamcs.records.transactions import INCUMBENT_MARKS, Mark
from streamcs.settings import Settings
from tests.samples import parse

pytestmark = pytest.mark.usefixtures("few_trees")
ROW = np.arange(120)
CLEAN = pd.DataFrame(
    {
        "id": 7000 + ROW,
        "time": pd.Timestamp("2024-10-28 00:20:11") + pd.to_timedelta(4 * ROW, "h"),
        "amount": 100.25 + 7 * ROW,
        "is_fraud": (ROW % 8 == 3).astype(int),
    }
)
PAYMENTS, FRAUDS = CLEAN.drop(columns="is_fraud"), CLEAN[CLEAN.is_fraud == 1]
RIGHT = {
    "transactions": len(CLEAN),
    "rejected": 0,
    "unlabelled": 0,
    "fraud_amount": FRAUDS.amount.sum(),
    "dates": ["2024-10-28T00:20:11Z", "2024-11-16T20:20:11Z"],
}
LATER = CLEAN.time.dt.floor("D") + pd.Timedelta("2D")


def saved(content, name="payments.csv"):
    Path(name).write_text(content if isinstance(content, str) else content.to_csv(index=False))
    return name


def figures(data, names=RIGHT, **settings):
    """What a backtest gives, or else what it says when it stops."""
    try:
        summary = streamcs.backtest(saved(data) if isinstance(data, str) else data, **settings)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    found = pd.json_normalize(json.loads(json.dumps(vars(summary), default=str))).iloc[0]
    return {name: found.get(name) for name in names}


def assert_asks(words, data, **settings):
    said = str(figures(data, **settings))
    assert re.match(f"InputError: .*{words}", said), said
    return said


def named(**names):
    return CLEAN.rename(columns=names)


def in_zone(zone, name):
    local = CLEAN.time.dt.tz_localize("UTC").dt.tz_convert(zone).dt.strftime("%Y-%m-%d %H:%M:%S")
    return CLEAN.assign(time=local).rename(columns={"time": name})


def text(frame=CLEAN):
    return frame.to_csv(index=False)


READ = {
    "Stripe's time": named(time="Created (UTC)"),
    "beside a payout's date": named(time="Created (UTC)").assign(**{"Transfer Date (UTC)": LATER}),
    "beside a dispute's date": named(time="Created (UTC)").assign(**{"Dispute Date (UTC)": LATER}),
    "a local time beside UTC": in_zone("Asia/Tokyo", "created").assign(created_utc=CLEAN.time),
    "a time beside its date": named(time="Created").assign(Date=CLEAN.time.dt.date),
    "an offset in the name": in_zone("Asia/Singapore", "Transaction Time(UTC+8)"),
    "an offset behind UTC": in_zone("America/Bogota", "Date (GMT-05:00)"),
    "a region in the name": in_zone("America/Los_Angeles", "Created (America/Los_Angeles)"),
    "a zone on the clock's column": CLEAN.drop(columns="time").assign(
        Date=(CLEAN.time + pd.Timedelta("8h")).dt.date,
        **{"Time UTC+8": (CLEAN.time + pd.Timedelta("8h")).dt.time},
    ),
    "quoted times": text(CLEAN.assign(time="'" + CLEAN.time.astype(str) + "'")),
    "backticks": text("`" + CLEAN.astype(str)),
    "apostrophes": text("'" + CLEAN.astype(str)),
    "guards in JSON": CLEAN.assign(amount="'" + CLEAN.amount.astype(str)).to_json(
        orient="records", lines=True, date_format="iso"
    ),
    "descriptions above": "Number of the payment,When it was made,What was paid,1 for a fraud\n" + text(),
    "descriptions in Russian": "Выписка\nНомер,Дата,Сумма,Мошенничество\n" + text(),
    "a total": text() + "Total,,62010.00,15\n",
    "a total with no caption": text() + "\n,,62010.00,\n",
    "footers": text() + "SF,120\nRC,120\n\nGenerated on 2024-11-17 by ana\n",
    "a footer that a spreadsheet padded": text() + "Printed on 17 November,,,\n",
    "a second table of sums": text() + "Payments,Sum\n120,62010.00\n",
}


@pytest.mark.parametrize("data", READ.values(), ids=READ)
def test_each_export_gives_the_clean_figures(data):
    assert figures(data) == RIGHT


DOUBTFUL = {
    "'gross' or 'customer_facing_amount'.*--amount": named(amount="gross").assign(customer_facing_amount=9),
    "'Gross' or 'Shipping Amount'.*--amount": named(amount="Gross").assign(**{"Shipping Amount": 4.99}),
    "'Tip Amount', or another.*--amount": named(amount="Collected").assign(**{"Tip Amount": 2}),
    "'Payout Date', or another.*--time": named(time="When").assign(**{"Payout Date": LATER}),
    "'transaction_date' or 'created_at'.*--time": named(time="transaction_date").assign(created_at=LATER),
    "is in PST.*--time-zone": in_zone("America/Los_Angeles", "Transaction Date (PST)"),
    "is in cet.*--time-zone": in_zone("Europe/Oslo", "time_cet"),
}


@pytest.mark.parametrize("words", DOUBTFUL)
def test_a_doubt_about_a_column_stops_the_run(words):
    assert_asks(words, DOUBTFUL[words])


@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        (in_zone("America/Los_Angeles", "Date (PST)"), {"time_zone": "America/Los_Angeles"}),
        (in_zone("Asia/Singapore", "Time(UTC+8)"), {"time": "time(utc+8)", "time_zone": "Asia/Singapore"}),
        (named(time="paid_utc"), {"time": "paid_utc", "time_zone": "Europe/Oslo"}),
        (named(time="Day+Hour"), {"time": "Day+Hour"}),
        (CLEAN.assign(**{"Name+Zip": ROW % 9}), {"entity": "Name+Zip"}),
    ],
)
def test_a_name_is_looked_up_whole_and_its_zone_comes_first(frame, settings):
    assert figures(frame, **settings) == RIGHT


def test_a_record_of_a_topic_is_in_the_zone_of_its_fields_name():
    rows = parse(in_zone("America/Bogota", "at (UTC-5)")[:1], Settings(time="at (UTC-5)"))
    assert iso(rows.time[0]) == RIGHT["dates"][0]


def test_no_dispute_is_legitimate_though_some_disputes_are_no_fraud():
    reasons = np.select([CLEAN.is_fraud == 1, ROW == 8], ["fraudulent", "duplicate"], "")
    assert figures(PAYMENTS.assign(Reason=reasons), label="Reason", fraud_value="fraudulent") == RIGHT
    assert_asks("--blank-labels", PAYMENTS.assign(Note=reasons), label="Note", fraud_value="fraudulent")


IS_DECLINED = (CLEAN.is_fraud == 1) | (ROW % 15 == 0)
TRUSTED = CLEAN.assign(score=np.where(IS_DECLINED, 0.4, 0.99))


@pytest.mark.parametrize("threshold", [0.86, None])
@pytest.mark.parametrize("labels", [None, FRAUDS[["id"]]], ids=["beside", "apart"])
def test_a_score_that_is_high_for_good_payments_is_noticed_and_can_be_turned_round(threshold, labels):
    data = TRUSTED if labels is None else TRUSTED.drop(columns="is_fraud")
    settings = {"incumbent": "score", "labels": labels, "base_rate": 0.1, "entity": "none"}
    assert_asks("'score'.*--incumbent-alerts-at low", data, incumbent_threshold=threshold, **settings)
    benefit = ["incumbent_benefit"]
    turned = figures(data, benefit, incumbent_threshold=threshold, incumbent_alerts_at="low", **settings)
    as_risk = data.assign(score=1 - data.score)
    assert turned == figures(as_risk, benefit, incumbent_threshold=threshold and 1 - threshold, **settings)
    if threshold:
        assert turned == {"incumbent_benefit": (CLEAN.amount * CLEAN.is_fraud - 90)[IS_DECLINED].sum()}


def with_refunds(name, payment, refund, sign=1):
    refunds = CLEAN[:20].assign(id=CLEAN.id + 500, amount=sign * CLEAN.amount, is_fraud=0, **{name: refund})
    return pd.concat([CLEAN.assign(**{name: payment}), refunds])


@pytest.mark.parametrize(
    ("name", "payment", "refund"),
    [
        ("Transaction Debit or Credit", "CR", "DR"),
        ("Direction", "Debit", "Credit"),
        ("TransactionType", "D", "C"),
        ("reporting_category", "charge", "refund"),
        ("Record Type", "Settled", "Refunded"),
        ("is_refund", "", "yes"),
    ],
)
def test_refunds_that_look_like_payments_stop_the_run_with_a_where_that_works(name, payment, refund):
    data = with_refunds(name, payment, refund)
    said = assert_asks(f"'{name}' is '{refund}'.*--where", data)
    (where,) = shlex.split(said.partition("--where")[2])
    assert figures(data, where=where) == RIGHT


@pytest.mark.parametrize(
    "data",
    [
        with_refunds("type", "charge", "refund", sign=-1),
        with_refunds("Status", "Paid", "Refunded"),
        with_refunds("card_funding", "debit", "credit"),
    ],
)
def test_rows_that_only_resemble_such_refunds_are_read(data):
    assert figures(data, ["transactions"]) == {"transactions": len(data)}


def test_a_guard_comes_off_a_refund_but_not_off_a_dutch_town():
    rows = CLEAN.assign(amount=["'-5.50", *CLEAN.amount[1:]], town="'s-Hertogenbosch", shop="'=cmd")
    assert figures(text(rows), where='town == "\'s-Hertogenbosch" and shop == "=cmd"') == RIGHT


@pytest.mark.parametrize("last", ["7120,2024-11-1", "7120,2024-11-17,lots,0\n", ",2024-11-17,5,0\n", "T"])
def test_a_damaged_last_row_is_no_footer(last):
    assert figures(text() + last) == RIGHT | {"rejected": 1}


def test_a_total_under_a_few_labels_is_left_out_and_counted(caplog):
    labels = saved(text(FRAUDS[["id", "amount"]]) + ",7751.25\n", "disputes.csv")
    with caplog.at_level(logging.INFO):
        assert figures(PAYMENTS, labels=labels) == RIGHT
    assert "Left out 1 rows, each of which is a total or a footer" in caplog.text


def test_a_first_label_in_words_is_not_taken_for_the_header():
    labels = FRAUDS[["id"]].astype(str).radd("ch_").assign(state="paid", check="valid")
    payments = PAYMENTS.assign(id="ch_" + CLEAN.id.astype(str))
    assert figures(payments, labels=saved(labels, "labels.csv")) == RIGHT


@pytest.mark.parametrize(
    ("when", "hits"),
    [('email == "b3@shop3.org"', 10), ('E_Mail:domain == "shop3.org"', 10), ("email@count_7d >= 0", 120)],
)
def test_a_rule_finds_a_column_in_any_case(when, hits):
    rules = saved(f"[[rule]]\nname = 'r'\nwhen = '{when}'\naction = 'review'\n", "rules.toml")
    data = CLEAN.assign(EMAIL=[f"b{row % 12}@shop{row % 12}.org" for row in ROW])
    assert figures(data, ["rules.r.hits"], rules=rules, entity="EMAIL") == {"rules.r.hits": hits}


def test_where_finds_a_column_in_any_case():
    data = with_refunds("Record Type", "Settled", "Refunded")
    assert figures(data, where="record_type == 'Settled'") == RIGHT


def test_a_status_may_name_the_step_or_who_acted():
    statuses = [
        "capture_succeeded",
        "Completed",
        "authorization_declined",
        "Gateway Rejected",
        "blocked_by_rule",
    ]
    rows = parse(CLEAN[:5].assign(status=statuses), Settings(blocked="status", incumbent="status"))
    assert ((rows.marks & Mark.BLOCKED) != 0).tolist() == [0, 0, 1, 1, 1]
    assert ((rows.marks & INCUMBENT_MARKS.alert) != 0).tolist() == [0, 0, 0, 1, 1]
    assert_asks("'not_approved'", CLEAN.assign(status="not_approved"), blocked="status")


DISPUTES = pd.DataFrame(
    {"Charge ID": [*FRAUDS.id[:9], 7000], "Reason": ["fraudulent"] * 9 + ["duplicate"], "id": "dp_1"}
)
WARNINGS = pd.DataFrame({"id": "issfr_1", "charge": FRAUDS.id[7:], "fraud_type": "unauthorized_use_of_card"})
REASONS = {"label_id": "Charge ID", "label": "Reason", "fraud_value": "fraudulent"}


def test_disputes_and_early_fraud_warnings_are_given_together(caplog):
    files = [saved(WARNINGS, "warnings.csv"), saved(DISPUTES, "disputes.csv")]
    assert figures(PAYMENTS, labels=files, **REASONS) == RIGHT
    assert figures(PAYMENTS, ["frauds"], labels=files[0], **REASONS) == {"frauds": len(WARNINGS)}
    assert "Every label" not in caplog.text
    with History(PAYMENTS, Settings(), Progress(), labelled=False) as history:
        found = with_label_settings(history.load(), files, Progress())
    assert (found.label, found.fraud_value) == ("Reason", ("fraudulent",))


def test_disputes_whose_reasons_have_another_name_are_not_all_taken_for_frauds():
    files = [saved(DISPUTES, "a.csv"), saved(DISPUTES.rename(columns={"Reason": "Why"}), "b.csv")]
    assert_asks("b.csv has no column 'Reason'.*'Why'", PAYMENTS, labels=files, **REASONS)


def test_what_a_checkout_cannot_know_is_no_feature_unless_it_is_named():
    later = [
        "Amount Refunded",
        "Fee",
        "Status",
        "Decline Reason",
        "Refunded date (UTC)",
        "captured",
        "netAmount",
    ]
    known = ["marital_status", "refunds_30d", "shipping_fee", "CVC Check", "State"]
    data = CLEAN.assign(**dict.fromkeys(later + known, "x"))
    with History(data, Settings(), Progress()) as history:
        assert sorted(history.schema.categories) == sorted(known)
    with History(data, Settings(categories="status"), Progress()) as history:
        assert sorted(history.schema.categories) == sorted([*known, "Status"])


@pytest.mark.parametrize("start", ["# exported on Monday\n", "// payments\n\n", "```json\n"])
def test_json_below_a_comment_or_a_fence_is_refused_for_that(start):
    assert_asks(
        "a comment or a Markdown fence", start + CLEAN.astype(str).to_json(orient="records", lines=True)
    )


def test_an_endless_line_is_refused_before_it_is_unpacked():
    with zipfile.ZipFile("payments.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("payments.csv", text() + "x" * (32 << 20))
    tracemalloc.start()
    said = figures(["payments.zip"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 << 20 and "a line of over 2 MiB" in said


def test_a_json_array_may_be_on_one_long_line_up_to_a_limit(monkeypatch):
    array = CLEAN.assign(note="x" * 20_000).to_json(orient="records", date_format="iso")
    assert figures(array) == RIGHT
    monkeypatch.setattr("streamcs.limits.DOCUMENT_BYTES", 1 << 20, raising=False)
    assert_asks("over 1 MiB", array)
    assert_asks("over 1 MiB.*JSON Lines", array.replace("},", "},\n"))


@pytest.mark.parametrize("form", ["csv", "parquet", "json"])
def test_too_many_columns_are_refused_before_their_rows_are_read(form, monkeypatch):
    wide = pd.DataFrame(np.eye(2, 2009)).add_prefix("v").replace(0, None)
    if form == "json":
        saved("\n".join(json.dumps({f"v{at}": 1}) for at in range(2009)), "wide")
    else:
        wide.to_parquet("wide") if form == "parquet" else saved(wide, "wide")
    monkeypatch.setattr("streamcs.reading.inference.sample.as_text", None)
    assert_asks("2,009 columns.*the limit is 2,000", ["wide"])
