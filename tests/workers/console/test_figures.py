"""The money page and a draft's price, against sums that are worked out from the input."""

import io
import re
import shutil
import time

import numpy as np
import pandas as pd
import pytest

import streamcs
from tests.harness.console import LocalConsole
from tests.harness.processes import ROOT
from tests.harness.shop import KEY, score

COST = 15
ZONE = "Asia/Tokyo"


def figure(page, name):
    return float(
        re.search(rf'(?:id="{name}">|<dt>{name}</dt><dd>)([^<]+)', page)[1].replace(",", "").replace("−", "-")
    )


def test_any_period_adds_up_with_late_labels_undone_verdicts_and_a_console_that_was_stopped(either_driver):
    random = np.random.default_rng(0)
    times = time.time() - np.sort(random.uniform(0, 20 * 86_400, 120))[::-1]
    paid = pd.DataFrame({"id": [f"T{n}" for n in range(120)], "time": times.round()})
    paid["amount"] = random.uniform(1, 100, len(paid)).round(2)
    shop = either_driver(base_rate=0.5, cost=COST, maturity="1s", time_zone=ZONE).start("--deadline", "30s")
    console = shop.console()
    labels = {}

    def pay(rows):
        for record in rows.to_dict("records"):
            shop.pay(record)

    pay(paid[:60])
    analyst = console.has_indexed(60).client("analyst")
    for id in random.choice(paid.id[:60], 24, replace=False):
        verdict = random.choice(["fraud", "legitimate"])
        form = console.verdict_form([id], verdict)
        analyst.post("/verdicts", data=form)
        if random.random() < 0.3:
            analyst.post("/verdicts/undo", data=form)
        else:
            labels[id] = verdict
    console.until(lambda: not console.undelivered(), "the verdicts to go out")
    console.kill()
    pay(paid[60:])
    shop.reaches(len(paid), "ledger_transactions", kind="transactions")
    for id in random.choice(paid.id, 25, replace=False):  # all of them are mature by now
        shop.label({"id": id, "is_fraud": True})
        labels[id] = "fraud"

    label = paid.id.map(labels)
    is_alert, fraud = 0.5 * paid.amount > COST, paid.amount * (label == "fraud")
    sums = pd.DataFrame(
        {
            "confirmed": (fraud - COST) * (is_alert & label.notna()),
            "Fraud missed": fraud * ~is_alert,
            "Fraud observed": fraud,
            "Fraud predicted": 0.5 * paid.amount,
        }
    )
    day = pd.to_datetime(paid.time, unit="s", utc=True).dt.tz_convert(ZONE).dt.date

    def is_right(query, chosen):
        page = analyst.get("/money", params=query).text
        return {name: figure(page, name) for name in sums} == pytest.approx(
            dict(sums[chosen].sum()), abs=0.011
        )

    console.start().ready().until(lambda: is_right({"days": 0}, day.notna()), "the books of all time")
    for first, last in np.sort(random.choice(day.unique(), (20, 2))):
        assert is_right({"first": str(first), "last": str(last)}, day.between(first, last))
    exported = pd.read_csv(io.StringIO(analyst.get("/money.csv?days=0").text), encoding="utf-8-sig")
    assert list(exported.confirmed) == pytest.approx(list(sums.confirmed.groupby(day).sum()), abs=0.011)


def test_a_releases_ledger_keeps_its_totals_and_says_that_it_has_no_days(tmp_path, closing):
    for file in (ROOT / "tests/golden/0.3").glob("console.state*"):
        shutil.copy(file, tmp_path)
    stored = re.search(r'"pending_expected":(-?\d+)', (ROOT / "tests/golden/0.3/console.sql").read_text())
    viewer = closing(LocalConsole(tmp_path / "console.state", hash_key="golden")).catch_up().client("viewer")
    assert figure(viewer.get("/money?days=0").text, "expected") == round(int(stored[1]) / 1e6, 2) != 0
    assert "Earlier payments are not in these figures" in viewer.get("/money?days=7").text


def conditions_in_the_manual():
    table = (ROOT / "docs/rules.md").read_text().partition("## Conditions")[2].partition("| Several")[0]
    return re.findall(r"`([^`]+)`", table)


MORE_CONDITIONS = [
    "not (probability > 0.4 or risk < 10) and @hour < 12 and @weekday != 3",
    "mcc:number > 6000",
    "card:last4 == '0003'",
    "signed_up@age < 3",
    "card@count_1d > 1",
    "ip:network == '192.0.2.0/24'",
    "ip in ('192.0.2.5-192.0.2.9')",
    "ip == '192.0.2.7'",
    "ip in @networks",
    "email == 'Ann.Lee+x@gmail.com'",
    "email in @known",
    "email in @people",
    "email:domain in ('*.shop.example')",
    "email:domain == 'SHOP.example'",
    "billing_country in ('gb')",
    "eci in (5, 6)",
]
LISTS = {
    "stolen": "C0001\nC0003",
    "known": "shop.example",
    "networks": "192.0.2.0/28",
    "people": "ann.lee@gmail.com",
}
VALUES = {
    "card": [f"C{number:04}" for number in range(30)],
    "channel": ["online", " online", "store"],
    "billing_country": ["GB", "gb", "GBR", "FR"],
    "shipping_country": ["GB", "FR", "France"],
    "mcc": ["5411", "7995", "4829"],
    "eci": ["05", "06", "07"],
    "email": ["annlee@gmail.com", "Ann.Lee+x@gmail.com", "bo@shop.example", "cy@mail.shop.example"],
    "ip": ["192.0.2.7", "192.0.2.7:443", "192.0.2.200", "198.51.100.1"],
    "description": ["A Gift Card", "shoes"],
    "device": ["d1", None],
    "is_new": ["true", "Y", "0", None],
}
TEXTS = [name for name in VALUES if name != "card"]
SCHEMAS = {
    "as written": {"categories": TEXTS, "kinds": {}},
    "with kinds": {
        "categories": [*TEXTS, "email:domain", "ip:network"],
        "kinds": {"email": "email", "ip": "ip", "billing_country": "country", "shipping_country": "country"},
    },
    "not logged": {"ignore": TEXTS, "kinds": {}},
}


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_conditions_priced_hits_are_its_live_hits_or_the_price_is_refused(schema, tmp_path, closing):
    random = np.random.default_rng(0)
    paid = pd.DataFrame({name: random.choice(np.array(its, object), 401) for name, its in VALUES.items()})
    paid["id"] = [f"T{number}" for number in paid.index]
    paid["time"] = pd.date_range("2030-01-01", periods=len(paid), freq="15min", tz="UTC")
    paid["signed_up"] = paid.time - pd.to_timedelta(random.uniform(0, 9, len(paid)), "D")
    paid["amount"] = random.lognormal(5, 1.2, len(paid)).round(2)
    settings = {"entity": "card", "ages": "signed_up", "base_rate": 0.1, "hash_key": KEY} | SCHEMAS[schema]
    detector = streamcs.Detector(**settings)
    detector.score(paid[:1].assign(amount=1.0))
    detector.save(state := tmp_path / "shop.state")
    console = closing(LocalConsole(state, hash_key=KEY)).catch_up()
    admin = console.client("admin")
    for name, values in LISTS.items():
        admin.post("/lists/change", data={"name": name, "values": values, "how": "add"})

    conditions = [*conditions_in_the_manual(), *MORE_CONDITIONS]
    drafts = [
        f"[[rule]]\nname = 'r{number}'\nwhen = '''{when} and amount > 1'''\n"
        "action = 'review'\nshadow = true\n"
        for number, when in enumerate(conditions)
    ]
    based_on = re.search(r'name="based_on" value="(\w*)"', admin.get("/rules").text)[1]
    published = admin.post("/rules", data={"text": "".join(drafts), "reason": "All", "based_on": based_on})
    assert "Published as version" in published.text, re.findall(
        r'id="notice".*?</span>', published.text, re.S
    )
    score(state, paid[1:])
    live = console.catch_up().source.books().rules

    priced = {}
    for number, (when, draft) in enumerate(zip(conditions, drafts, strict=True)):
        answer = admin.post("/rules/price", data={"text": draft}, headers={"HX-Request": "true"}).text
        if hits := re.search(r'<td class="number">([\d,]+)</td>', answer):
            priced[when] = (int(hits[1]), live.get(f"r{number}", {}).get("all_hits", 0))
        else:
            assert "decision log" in answer, when
    assert {when: both for when, both in priced.items() if both[0] != both[1]} == {}
    assert sum(hits > 0 for hits, _ in priced.values()) >= (5 if schema == "not logged" else 10)
    assert 'ip in ("192.0.2.0/24")' in set(conditions) - set(priced)
