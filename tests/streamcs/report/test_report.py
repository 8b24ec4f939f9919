import csv
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import streamcs
from streamcs.simulator import COLUMNS
from tests.harness.processes import program

SCRIPT = "<script>console.error('ran')</script>"


@pytest.fixture
def hostile(payments, few_trees):
    rows = payments.assign(
        merchant=[SCRIPT, "=1+1"] * (len(payments) // 2) + [SCRIPT] * (len(payments) % 2),
        id="@" + payments.id,
    )
    rows = rows.rename(columns={"category": "<img src=x>{a}"})
    settings = COLUMNS | {"categories": (), "chunk_size": 4000, "label_delay": "1d", "sensitive": ("card",)}
    return streamcs.backtest(rows, report="report.html", decisions="decisions.csv", **settings)


def test_the_report_is_whole_offline_and_users_text_stays_text(hostile):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium-headless-shell")).new_page()
        events = []
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", events.append)
        page.on("request", lambda request: events.append(request.url))
        page.goto(address := Path("report.html").resolve().as_uri())
        text = page.inner_text("main")
        assert events == [address]
        assert all(
            part in text for part in (SCRIPT, "=1+1", "<img src=x>{a}", f"{hostile.benefit:,.2f}", "card ***")
        )
        assert (page.locator("svg").count(), page.locator("script, img").count()) == (6, 0)
        for width in (1366, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert Path("report.html").stat().st_size < 400_000


def test_users_text_is_no_formula_in_csv(hostile):
    with Path("decisions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["id"][:2], row["merchant"], row["card"]) for row in rows[:2]] == [
        ("'@", SCRIPT, "***"),
        ("'@", "'=1+1", "***"),
    ]


@pytest.mark.parametrize("settings", [{"measure_from": "2030-01-01"}, {"cost": 0}, {"base_rate": 1}], ids=str)
def test_a_report_is_written_when_there_is_little_to_show(payments, settings):
    summary = streamcs.backtest(payments[:3], report="report.html", **settings)
    assert f"{summary.transactions} transactions" in Path("report.html").read_text()
