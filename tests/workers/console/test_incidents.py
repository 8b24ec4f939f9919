"""An attack from its first payments to the end of its rule, in Chromium, on every source."""

import time

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

import streamcs
from streamcs.store.state_file import StateFile
from tests.harness.console import LocalConsole, RunningConsole, fits_every_width
from tests.harness.processes import wait_for
from tests.online_orders import SETTINGS, attack, day, in_order, orders, payments_of
from tests.samples import records_of

KEY = SETTINGS["hash_key"]
PRICED = SETTINGS | {"margin": 0.3, "chunk_size": 50_000}
MARKUP = "<img src=x onerror=alert(1)>"
ORDERS = in_order(orders(16, 200), attack("it", 12, 4, 240, (200, 600), issuer=777, product=MARKUP))


def between(start, end):
    return ORDERS[ORDERS.time.between(day(start), day(end), "left")]


def first_state(folder):
    past = between(0, 12)
    frauds = past[past.is_fraud]
    labels = frauds[["id"]].assign(reported_at=frauds.time + (day(5) - day(0)))
    streamcs.backtest(payments_of(past), labels=labels, state=folder / "shop.state", **PRICED)
    return folder / "shop.state"


def score(state, rows):
    detector = streamcs.Detector.load(state, hash_key=KEY)
    decided = detector.score(payments_of(rows))
    detector.save(state)
    return decided


class DailyFiles:
    """A rule lasts by the payments' own times."""

    days_in_force = 1

    def __init__(self, request, folder, closing):
        self._state = first_state(folder)
        schema = StateFile(self._state).load({"hash_key": KEY}).schema
        self.console = closing(RunningConsole(folder, schema, "--state", self._state, STREAMCS_HASH_KEY=KEY))

    def declined(self, rows):
        decided = score(self._state, rows)
        return set(decided.id[decided.action == "decline"])

    def wait_for_the_rule(self):
        pass

    def outlast_the_rule(self):
        self.declined(between(13.3, 14.1))


class Topics:
    """A rule lasts by the wall clock."""

    days_in_force = 15 / 86_400

    def __init__(self, request, folder, closing):
        state = first_state(folder)
        settings = StateFile(state).load({"hash_key": KEY}).settings.written()
        self._site = request.getfixturevalue("deploy")(**settings, hash_key=KEY)
        self._site.run("seed", "--state", state)
        self._scorer = self._site.start("scorer")
        self._site.start("labeller")
        self._site.start("watcher")
        self._sent = 0
        self.console = closing(RunningConsole(self._site.folder, self._site.schema))

    def declined(self, rows):
        self._site.send(self._site.topics.transactions, records_of(payments_of(rows)), "card")
        self._sent += len(rows)
        self._scorer.reaches(self._sent, "transactions_total")
        alerts = self._site.messages(self._site.topics.alerts)
        return {alert["id"] for alert in alerts if alert["action"] == "decline"} & set(rows.id)

    def wait_for_the_rule(self):
        self._expires = time.monotonic() + 15
        self._scorer.reaches(1, "rules_version")

    def outlast_the_rule(self):
        time.sleep(max(0, self._expires - time.monotonic()))


class Served(Topics):
    def __init__(self, request, folder, closing):
        self._shop = request.getfixturevalue("one_machine")(**PRICED)
        self._shop.start_from(first_state(folder))
        self._shop.start("--deadline", "30s")
        self.console = closing(
            RunningConsole(self._shop.site.folder, self._shop.site.schema, "--state", self._shop.state)
        )

    def declined(self, rows):
        replies = map(self._shop.pay, records_of(payments_of(rows)))
        return {reply["id"] for reply in replies if reply["action"] == "decline"}

    def wait_for_the_rule(self):
        self._expires = time.monotonic() + 15


def reload_until(page, is_there, what):
    wait_for(lambda: page.reload() and is_there(), what, 30, pause=0.5)


def look(source, page, name):
    if not isinstance(source, DailyFiles):  # the others have the same pages
        return
    fits_every_width(page, name)
    results = Axe().run(page)
    assert not results.violations_count, results.generate_report()


@pytest.mark.parametrize("driver", [DailyFiles, Served, pytest.param(Topics, marks=pytest.mark.kafka)])
def test_an_incident_appears_and_its_rule_stops_payments_until_it_expires(
    driver, request, tmp_path, closing, open_page
):
    source = driver(request, tmp_path, closing)
    source.console.start().ready()
    page = open_page(source.console, "admin")
    page.goto("/incidents")
    expect(page.get_by_text("No incidents")).to_be_visible()

    assert not source.declined(between(12, 13))
    page.get_by_role("link", name=f"product is {MARKUP}").wait_for()
    look(source, page, "incidents")
    page.goto("/")
    reload_until(page, page.get_by_text("has 10 payments").count, "the sample to join the queue")
    expect(page.get_by_text("a sample of incident 1")).to_have_count(10)
    look(source, page, "queue-with-a-sample")

    page.get_by_role("link", name="Incident 1", exact=True).click()
    attacked = str((between(12, 13).attack == "it").sum())
    reload_until(page, lambda: page.inner_text("#payments") == attacked, "its figures")
    expect(page.locator("#when")).to_contain_text("issuer == 777")
    expect(page.get_by_text("it would have hit no honest payment")).to_be_visible()
    look(source, page, "incident")
    page.get_by_label("Action").select_option("decline")
    page.get_by_role("spinbutton").fill(f"{source.days_in_force:f}")
    page.get_by_role("button", name="Publish the rule").click()
    expect(page.locator("#notice")).to_contain_text("Published incident-1")
    source.wait_for_the_rule()

    later = between(13, 13.3)
    assert source.declined(later) == set(later.id[later.attack == "it"]) != set()
    source.outlast_the_rule()
    assert not source.declined(between(14.1, 14.4))
    page.goto("/rules")
    reload_until(page, page.get_by_text("Expired").count, "the rule to be shown as expired")

    page.goto("/incidents/1")
    for box in page.locator("input[name=payment]").all()[:10]:
        box.check()
    page.get_by_role("button", name="Fraud").click()
    expect(page.locator("#notice")).to_contain_text("Marked 10 payments")
    source.console.until(lambda: not source.console.undelivered(), "the verdicts to go out")
    source.declined(between(14.4, 14.5))
    reload_until(page, page.locator("#reaction").count, "P to be raised")
    look(source, page, "incident-with-verdicts")

    page.get_by_role("button", name="This is expected").click()
    page.get_by_text("Expected", exact=True).wait_for()


def test_while_amounts_are_suspect_the_money_page_says_so(tmp_path, closing):
    state = first_state(tmp_path)
    honest = between(12, 16).query("attack == ''")
    in_cents = honest[honest.time < day(13)]
    score(state, in_cents.assign(amount=100 * in_cents.amount))
    console = closing(LocalConsole(state, hash_key=KEY)).catch_up()
    viewer = console.client("viewer")
    assert "The amounts are suspect" in viewer.get("/money").text
    assert "as if in other units" in viewer.get("/incidents/1").text
    assert viewer.post("/incidents/1/expected").status_code == 403

    score(state, honest[honest.time >= day(13)])
    console.catch_up()
    assert "The amounts are suspect" not in viewer.get("/money").text
