"""One small clean file, in every form that people save. Each gives the same result, or names its cause."""

import bz2
import csv
import gzip
import io
import json
import logging
import lzma
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import streamcs
from streamcs.schema import plain

CLEAN = streamcs.simulate(days=28, per_day=12, seed=2).drop(columns=["card", "merchant"])
CLEAN["amount"] = (CLEAN.amount * 9 * (1 - 2 * (CLEAN.index % 40 == 7))).round(2)
CLEAN["is_fraud"] = (
    (CLEAN.category == "groceries") & (CLEAN.index % 3 > 0) | (CLEAN.index % 17 == 0)
).astype(int)
CLEAN["category"] = CLEAN.category.replace("restaurants", 'café, "bar"; grill')
SETTINGS = {"label_delay": "1d", "chunk_size": 150}
pytestmark = pytest.mark.usefixtures("few_trees")
SECONDS = CLEAN.time.dt.as_unit("s").astype("int64")


def text(frame=CLEAN, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def amounts(write):
    return text(CLEAN.assign(amount=CLEAN.amount.map(write)))


def labelled(fraud, legitimate):
    return text(CLEAN.assign(is_fraud=CLEAN.is_fraud.map({1: fraud, 0: legitimate})))


def timed(pattern, frame=CLEAN):
    return text(frame.assign(time=frame.time.dt.strftime(pattern)))


def spread(**patterns):
    return text(
        CLEAN.assign(**{name: CLEAN.time.dt.strftime(pattern) for name, pattern in patterns.items()}).drop(
            columns="time"
        )
    )


def binary(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def nested():
    records = json.loads(CLEAN.to_json(orient="records", date_format="iso"))
    return "\n".join(
        json.dumps({"payment": {"amount": record.pop("amount")}, **record}) for record in records
    )


def european(value):
    return f"{value:,.2f} €".translate(str.maketrans(",.", ".,"))


FORMS = {
    "semicolon, decimal comma": text(sep=";", decimal=","),
    "tab": text(sep="\t"),
    "pipe": text(sep="|"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "byte-order mark": text().encode("utf-8-sig"),
    "utf-16": text().encode("utf-16"),
    "utf-16 with no mark": text().encode("utf-16-le"),
    "windows-1252": (text().encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16, big end first": text().encode("utf-16-be"),
    "a named encoding": (text().encode("mac-roman"), {"encoding": "mac-roman"}),
    "crlf": text(lineterminator="\r\n"),
    "title": "Payments export\nPrinted 2020-02-03, page 1\n\n" + text(),
    "padded title": "Payments export,,,,,,\n,,,,,,\n" + text(),
    "empty rows": text().replace("\n", "\n\n,,,,,,\n", 5) + "\n\n",
    "other headers": text(CLEAN.rename(columns=lambda name: f" {name.upper().replace('_', ' ')} ")),
    "other order, with an index": text(CLEAN[CLEAN.columns[::-1]], index=True),
    "not in time order": text(CLEAN.sample(frac=1, random_state=0)),
    "gzip": gzip.compress(text().encode()),
    **{f"bzip2 -{level}": bz2.compress(text().encode(), level) for level in (1, 9)},
    "xz": lzma.compress(text().encode("utf-16")),
    "xlsx": binary(lambda file: CLEAN.to_excel(file, index=False, startrow=2)),
    "parquet": binary(CLEAN.astype({"category": "category"}).to_parquet),
    "json lines": CLEAN.to_json(orient="records", lines=True, date_format="iso"),
    "json array": CLEAN.to_json(orient="records", date_format="iso", indent=1),
    "nested": (nested(), {"amount": "payment.amount"}),
    "dollars and thousands": amounts(lambda value: f"${value:,.2f}"),
    "euros": amounts(european),
    "brackets": amounts(lambda value: f"({-value:,.2f})" if value < 0 else f"{value:,.2f}"),
    "spaces and a trailing minus": amounts(
        lambda value: f"{abs(value):,.2f}{'-' * (value < 0)}".replace(",", "\u202f")
    ),
    "minor units": (amounts(lambda value: round(100 * value)), {"minor_units": 2}),
    "yes/no": labelled("Yes", "no"),
    "full-width words with a full stop": labelled("Ｙｅｓ.", "No."),
    "Y/N": labelled("Y", "N"),
    "true/false": labelled("TRUE", "False"),
    "fraud/legit": labelled("fraud", "legit"),
    "1.0/0.0": labelled(1.0, 0.0),
    "a configured value": (labelled("CB", "settled"), {"fraud_value": "cb"}),
    "several configured values": (
        text(
            CLEAN.assign(
                is_fraud=[
                    ("ok", "CB", "stolen")[fraud * (1 + at % 2)] for at, fraud in CLEAN.is_fraud.items()
                ]
            )
        ),
        {"fraud_value": ["cb", "stolen"]},
    ),
    "marked or blank": labelled("Y", ""),
    "negative payments": amounts(lambda value: -value),
    "iso with Z": timed("%Y-%m-%dT%H:%M:%SZ"),
    "iso with a zone": timed(
        "%Y-%m-%dT%H:%M:%S+05:30", CLEAN.assign(time=CLEAN.time + pd.Timedelta("330min"))
    ),
    **{f"epoch × {scale}": text(CLEAN.assign(time=SECONDS * scale)) for scale in (1, 10**3, 10**6, 10**9)},
    "day first": timed("%d/%m/%Y %H:%M:%S"),
    "day first with dots": timed("%d.%m.%y %H:%M:%S"),
    "month first, twelve hours": timed("%m/%d/%Y %I:%M:%S %p"),
    "month names": timed("%d %b %Y, %H:%M:%S"),
    "compact": timed("%Y%m%d%H%M%S"),
    "spreadsheet days": (text(CLEAN.assign(time=SECONDS / 86_400 + 25_569)), {"time_format": "spreadsheet"}),
    "two time columns": (spread(on="%d/%m/%Y", at="%H:%M:%S"), {"time": "on+at"}),
    "four time columns": spread(Year="%Y", Month="%-m", Day="%-d", Time="%H:%M:%S"),
}
REFUSED = {
    "day or month": (timed("%d/%m/%Y %H:%M", CLEAN[:40]), r"'time', 06/01/2020.*time_format"),
    "thousands or decimals": (
        amounts(lambda value: f"{round(abs(value)):,}"),
        r"'amount', \d,\d{3} could.*decimal",
    ),
    "dots alike": (
        amounts(lambda value: f"{round(abs(value)):,}".replace(",", ".")),
        r"'amount', \d\.\d{3} could.*decimal",
    ),
    "days or seconds": (text(CLEAN.assign(time=SECONDS / 86_400 + 25_569)), r"'time', 43836.*time_format"),
    "a currency column": (
        text(CLEAN.assign(ccy=["USD"] + ["JPY"] * (len(CLEAN) - 1))),
        "mixed currencies.*JPY, USD.*--rates",
    ),
    "currency signs": (amounts(lambda value: f"{'€$'[value > 0]}{value}"), "mixed currencies"),
    "unknown labels": (labelled("CB", "settled"), "'is_fraud' holds .*'CB'.*--fraud-value"),
    "an unknown word for fraud": (labelled("stolen", "legit"), "'stolen'.*--fraud-value"),
    "two amounts": (text(CLEAN.rename(columns={"amount": "net_amount"}).assign(fee_amount=1)), "--amount"),
    "no label": (text(CLEAN.drop(columns="is_fraud")), "--label"),
    "a repeated column": (text().replace("channel", "category", 1), "two columns are named 'category'"),
    "an open quote": (text(CLEAN.drop(columns="category")).replace("T000000009", '"T9'), "line 10: a quote"),
    "no header": (text(header=False), "no header"),
    "only a header": (text(CLEAN[:0]), "no transactions"),
    "empty": ("", "empty"),
    "an encoding that is not named": (text().encode("cp1252"), "--encoding cp1252"),
    "binary": (bytes(range(256)), "not CSV"),
    "cut short": (gzip.compress(text().encode())[:-50], "Cannot read"),
}


DOUBTFUL = {
    "--minor-units 2": text(CLEAN.assign(amount=(100 * CLEAN.amount).round().astype(int), currency="usd")),
    "--time-format hours": text(CLEAN.assign(time=(SECONDS - SECONDS[0]) // 3600)),
}


def run(content, **settings):
    Path("data").write_bytes(content.encode() if isinstance(content, str) else content)
    return result_of("data", **settings)


def result_of(data, **settings):
    """Reasons use the file's own names for its columns."""
    summary = streamcs.backtest(data, decisions="decisions.csv", **SETTINGS | settings)
    decisions = pd.read_csv("decisions.csv", dtype=str).fillna("")
    return summary, decisions.assign(
        reasons=decisions.reasons.str.replace("payment.", "").map(plain)
    ).to_csv()


@cache
def clean_result():
    return run(text())


@pytest.fixture
def clean(few_trees):
    result = clean_result()
    assert result[0].members_trained > 1 and result[0].fraud_amount == round(CLEAN.amount @ CLEAN.is_fraud, 2)
    return result


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_clean_files_result(form, clean):
    content, settings = form if isinstance(form, tuple) else (form, {})
    assert run(content, **settings) == clean


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_each_ambiguous_or_broken_form_is_refused_with_its_cause(content, message):
    with pytest.raises(streamcs.InputError, match=message):
        run(content)


@pytest.mark.parametrize(("advice", "content"), DOUBTFUL.items(), ids=DOUBTFUL)
def test_each_doubtful_form_gets_a_warning_whose_advice_reads_it_right(advice, content, clean, caplog):
    run(text())
    assert not caplog.text
    run(content)
    assert advice in caplog.text
    caplog.clear()
    name, value = advice.removeprefix("--").split()
    summary, _ = run(content, **{name.replace("-", "_"): value})
    assert not caplog.text
    for field in ("fraud_amount", "alert_all_benefit", "members_trained"):
        assert getattr(summary, field) == getattr(clean[0], field)


def test_a_sign_or_a_meaning_of_blanks_that_the_user_sets_stands(caplog):
    assert run(labelled("Y", ""), blank_labels="unknown")[0].unlabelled == (CLEAN.is_fraud == 0).sum()
    assert run(amounts(lambda value: -value), payment_sign="positive")[0].fraud_amount < 0
    assert "--payment-sign negative" in caplog.text


def test_a_currency_nested_in_the_amount_is_not_taken_for_it(clean):
    renamed = CLEAN.rename(columns={"amount": "amount.value"}).assign(**{"amount.currency": "EUR"})
    assert run(text(renamed))[0].fraud_amount == clean[0].fraud_amount


def test_several_files_a_folder_standard_input_and_a_dataframe_agree(clean, monkeypatch):
    Path("days").mkdir()
    Path("days/1.csv").write_text(text(CLEAN[:100]))
    Path("days/2.csv").write_text(text(CLEAN[100:].rename(columns=str.upper), sep=";"))
    Path("days/notes.md").write_text("not data")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text().encode())))
    assert (
        result_of("days")
        == result_of(["days/2.csv", "days/1.csv"])
        == result_of("-")
        == result_of(CLEAN)
        == clean
    )


def test_long_ids_and_leading_zeros_are_kept_exactly():
    ids = [f"{n:05}" if n % 2 else str(3527213246127876953 + n) for n in range(len(CLEAN))]
    decisions = run(text(CLEAN.assign(id=ids)))[1]
    assert [row["id"] for row in csv.DictReader(io.StringIO(decisions))] == ids


def test_bad_rows_are_counted_with_their_lines_and_the_rest_runs(caplog):
    lines = text(CLEAN.assign(category="x")).splitlines()
    lines[1] = lines[1].replace(",x,", ',"two\nlines",')
    lines[3:3] = [
        "",
        "a,2020-02-30 10:00:00,5,x,chip,1,0",
        "too,few",
        "=b,2020-01-07 10:00:00,lots,x,chip,1,0",
    ]
    assert run("\n".join(lines), rejects="rejects.csv")[0].rejected == 3
    rejects = pd.read_csv("rejects.csv")
    assert rejects.line.tolist() == [6, 7, 8]
    assert [reason.split()[0] for reason in rejects.reason] == ["time", "the", "amount"]
    assert (
        "line 8: amount is not an amount" in caplog.text
        and "lots" not in caplog.text
        and "lots" in rejects.record[2]
    )
    with pytest.raises(streamcs.InputError, match="max_bad_share"):
        run("\n".join(lines), max_bad_share=0.001)


def test_amounts_are_converted_by_the_rates_and_an_unknown_currency_is_rejected():
    rows = CLEAN[:40].assign(amount=1000, is_fraud=1, ccy=["usd"] * 10 + ["JPY"] * 29 + ["XXX"])
    summary = run(text(rows), rates={"USD": 1, "jpy": 0.007})[0]
    assert (summary.fraud_amount, summary.rejected) == (10 * 1000 + 29 * 7, 1)


def test_leaks_and_mangled_ids_are_warned_of_and_honest_columns_are_not(caplog):
    leaks = {
        "scenario": CLEAN.is_fraud * (CLEAN.index % 3 + 1),
        "case": CLEAN.id.where(CLEAN.is_fraud == 1),
        "shop": "3.52721E+18",
    }
    with caplog.at_level(logging.WARNING):
        run(text(CLEAN.assign(**leaks, reference=CLEAN.id + "x")))
    assert sorted(message.split("'")[1] for message in caplog.messages) == ["case", "scenario", "shop"]


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("tabformer_user0.csv", {}, {"transactions": 19_963, "frauds": 27, "fraud_amount": 2617.28}),
        ("upi_bool.csv", {}, {"transactions": 1000, "frauds": 69}),
        ("nested.jsonl", {}, {"transactions": 2323, "frauds": 377}),
        (
            "multi_currency_yn.csv",
            {"rates": "BRL=.2,CNY=.14,EUR=1.1,GBP=1.3,HKD=.13,INR=.012,JPY=.007,SGD=.75,USD=1"},
            {"transactions": 5302, "frauds": 91},
        ),
    ],
)
def test_files_as_they_were_found(public_data, name, settings, expected, few_trees):
    unrefreshed = {"chunk_size": 5_000}  # since one file spans 18 years
    summary = streamcs.backtest(public_data / "as-found" / name, **unrefreshed | settings)
    assert expected.items() <= vars(summary).items()


def test_a_file_that_a_browser_unpacked_but_did_not_rename_opens(clean):
    Path("data.csv.gz").write_text(text())
    assert result_of("data.csv.gz") == clean


def test_a_number_among_text_amounts_takes_no_decimal_mark():
    records = [{"time": at, "amount": amount, "label": 1} for at, amount in enumerate([12.345, "1.000,50"])]
    Path("data").write_text("\n".join(map(json.dumps, records)))
    for data in ("data", pd.DataFrame(records)):
        decisions = pd.read_csv(io.StringIO(result_of(data, decimal=",")[1]))
        assert decisions.amount.tolist() == [12.345, 1000.5]
