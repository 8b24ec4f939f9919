"""Every page in Chromium, on daily files and on a broker."""

import re
import shutil

import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe
from oidc_provider_mock import User, run_server_in_thread
from playwright.sync_api import expect
from sqlalchemy import delete

from streamcs_workers.console.pages.wording import amount
from streamcs_workers.console.storage import tables
from tests.harness.console import RunningConsole, fits_every_width
from tests.harness.processes import wait_for
from tests.harness.shop import HOSTILE_ID, KEY, MARKUP, RULES, load, score
from tests.samples import records_of

PASSWORD = "a long enough password"
DRAFT = RULES + '\n[[rule]]\nname = "stolen"\nwhen = "card in @stolen"\naction = "review"\nshadow = true\n'


class DailyFiles:
    """A state that has only been backtested, and its console."""

    def __init__(self, request, shop, folder, closing):
        self._shop = shop
        self._state = shutil.copy(shop.backtested, folder / "fraud.state")
        schema = load(self._state).schema
        self.console = closing(RunningConsole(folder, schema, "--state", self._state, STREAMCS_HASH_KEY=KEY))

    def pay(self, payments, chargebacks=()):
        """Returns the reviews."""
        decisions = score(self._state, payments, chargebacks)
        return payments.merge(decisions[decisions.alert == 1][["id", "risk", "rule"]], on="id")


class Topics:
    """A deployment that was seeded from that state, with its scorer, its labeller and its console."""

    def __init__(self, request, shop, folder, closing):
        self._site = request.getfixturevalue("deploy")(
            **load(shop.backtested).settings.written(), hash_key=KEY
        )
        self._site.run("seed", "--state", shop.backtested)
        self._scorer = self._site.start("scorer")
        self._site.start("labeller")
        self._sent = 0
        self.console = closing(RunningConsole(self._site.folder, self._site.schema))

    def pay(self, payments, chargebacks=()):
        site = self._site
        site.send(site.topics.labels, [{"id": id, "is_fraud": True} for id in chargebacks], "id")
        self._scorer.reaches_at_least(1, "rules_version")
        site.send(site.topics.transactions, records_of(payments), "card")
        self._sent += len(payments)
        self._scorer.reaches(self._sent, "transactions_total")
        alerts = pd.DataFrame(site.messages(site.topics.alerts))
        return payments.merge(alerts[["id", "risk", "rule"]], on="id")


class Tour:
    """Walks through the console as a new team would. Each step checks the page that it is on with axe."""

    def __init__(self, page, source, shop):
        self.page = page
        self.source = source
        self.shop = shop

    def look(self, name):
        page = self.page
        if isinstance(self.source, Topics):  # whose pages are made from the same templates
            return
        fits_every_width(page, name)
        found = Axe().run(page).response["violations"]
        serious = {
            one["id"]: one["nodes"][0]["html"] for one in found if one["impact"] in ("serious", "critical")
        }
        assert not serious, name

    def sees(self, text, within="main"):
        expect(self.page.locator(within)).to_contain_text(text)

    def go(self, name):
        self.page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()

    def click(self, name):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=name, exact=True).first.click()

    def press(self, key):
        with self.page.expect_navigation():
            self.page.keyboard.press(key)

    def search(self, text):
        self.page.get_by_label("Search by id or entity").fill(text)
        self.press("Enter")

    def becomes_the_first_admin(self):
        page = self.page
        page.goto("/")
        self.look("sign-in")
        page.goto(self.source.console.invitation)
        self.look("invitation")
        page.get_by_label("New password").fill(PASSWORD)
        self.press("Enter")

    def sees_every_page_empty(self):
        empty = {
            "Queue": "Nothing to review",
            "Verdicts": "No verdicts",
            "Lists": "No lists",
            "Money": "Nothing is booked",
            "Disputes": "No processor has reported",
            "People": "(you)",
            "Audit": "Password set",
            "Rules": "No rules",
        }
        for name, text in empty.items():
            self.go(name)
            self.sees(text)
            self.look(f"{name.lower()}-empty")

    def publishes_the_first_rule(self):
        page = self.page
        page.get_by_label("Draft").fill(RULES.replace("amount", "amuont"))
        self.sees("line 4, rule 'large', character 1", "#check")
        self.sees("Did you mean 'amount'?", "#check")
        self.look("rules-mistake")
        page.get_by_label("Draft").fill(RULES)
        page.get_by_label("Why this change?").fill("Finance asked for it")
        self.click("Publish")
        self.sees("Published as version 1")

    def watches_the_queue_fill(self):
        self.go("Queue")
        self.reviews = self.source.pay(self.shop.today)
        self.cases = self.reviews.groupby("card").risk.sum().sort_values(ascending=False)
        self.sees(f"{len(self.cases)} open cases with {len(self.reviews)} payments", "#totals")
        expect(self.page.locator("#cases td strong")).to_have_text(list(map(amount, self.cases[:25])))
        self.look("queue")
        self.page.emulate_media(color_scheme="dark")
        self.look("queue-dark")
        self.page.emulate_media(color_scheme="light")
        self.page.get_by_label("Raised by").select_option("large")
        by_rule = self.reviews[self.reviews.rule == "large"].card.nunique()
        expect(self.page.locator("#cases tbody tr")).to_have_count(by_rule)
        self.page.get_by_role("link", name="Clear").click()
        expect(self.page.locator("#cases tbody tr")).to_have_count(25)

    def works_cases_from_the_keyboard(self):
        page = self.page
        page.wait_for_load_state()
        self.press("n")
        self.sees("This case is yours")
        first, second, *_ = (self.reviews[self.reviews.card == card] for card in self.cases.index)
        expect(page.locator(".to-judge li")).to_have_count(len(first))
        self.sees(f"***{first.card.iloc[0][-4:]}", "#fields")
        self.look("case")
        page.keyboard.press("c")
        page.keyboard.type(f"Called: full of fun {MARKUP}")
        page.keyboard.press("Escape")
        self.press("l")
        self.sees(second.id.iloc[0], ".to-judge")
        self.press("z")
        self.sees(f"Called: full of fun {MARKUP}", "#verdicts")
        self.sees("Undone by admin", "#verdicts")
        expect(page.get_by_label("Note")).to_have_value(f"Called: full of fun {MARKUP}")
        self.press("f")
        self.sees(f"Marked {len(first)} payment")
        self.frauds = first
        self.press("n")
        assert second.id.iloc[0] not in page.locator(".to-judge").inner_text()
        self.click("Give back")

    def judges_several_cases_at_once(self):
        page = self.page
        for key in "jxjx":
            page.keyboard.press(key)
        self.sees("2 of the cases chosen", "#verdict")
        self.look("queue-chosen")
        self.press("l")
        self.cleared = self.reviews[self.reviews.card.isin(self.cases.index[1:3])]
        self.sees(f"Marked {len(self.cleared)} payments as legitimate")
        page.keyboard.press("?")
        self.look("shortcuts")
        page.keyboard.press("Escape")

    def searches(self):
        self.search("no such thing")
        self.sees("Nothing matches")
        self.look("search-empty")
        self.search(HOSTILE_ID)
        self.sees(MARKUP, "#fields")
        self.sees("large Review decided", "#rule-hits")
        self.look("case-by-rule")
        today = self.shop.today
        approved = today[~today.id.isin(self.reviews.id) & today.category.isin(self.reviews.category)]
        approved = approved[approved.amount > 100].iloc[-1]
        self.search(approved.id)
        self.sees(f"{amount(approved.amount)} Approve", "h1")
        self.sees(approved.category, "#fields")
        self.sees("Points of P")
        self.look("case-approved")
        self.search(approved.merchant)
        expect(self.page.locator("tbody tr")).to_have_count(25)
        self.look("entity")

    def lists_a_card_from_its_case(self):
        page = self.page
        self.search(self.frauds.id.iloc[0])
        card = page.get_by_role("region", name="Latest payments of this card")
        card.get_by_text("Add to a list").click()
        card.get_by_label("List").fill("stolen")
        card.get_by_label("Why").fill("Reported by its owner")
        self.look("case-judged")
        self.click("Add this card")
        self.go("Lists")
        page.get_by_label("Value to look up").fill(self.frauds.card.iloc[0])
        page.keyboard.press("Enter")
        self.sees("@stolen holds it", "#holders")
        self.sees("Reported by its owner", "#history")
        self.look("lists")
        page.locator("#lists").get_by_role("link", name="@stolen").click()
        self.sees(f"***{self.frauds.card.iloc[0][-4:]}")
        self.look("list")
        self.go("Lists")
        page.get_by_role("link", name="To before this").click()
        self.look("list-version")

    def prices_shadows_and_rolls_back_a_rule(self):
        page = self.page
        self.go("Rules")
        page.get_by_label("Draft").fill(DRAFT)
        self.sees("2 rules, and no mistake", "#check")
        page.get_by_role("button", name="Price on recent traffic").click()
        self.sees("stolen if it went live", "#price")
        page.get_by_label("Why this change?").fill("Try the list")
        self.look("rules-priced")
        self.click("Publish")
        self.click("Go live")
        self.sees("admin stolen goes live", "#history")
        self.look("rules")
        page.locator("#in-force [data-row]").first.click()
        self.sees(HOSTILE_ID)
        self.look("rule-hits")
        self.go("Rules")
        page.get_by_role("link", name="Version 1").click()
        page.get_by_label("Why go back?").fill("Not yet")
        self.look("rules-version")
        self.click("Roll back to this")
        expect(page.get_by_label("Draft")).to_have_value(RULES)

    def sees_a_chargeback_and_the_money(self):
        page = self.page
        mistaken = self.cleared.iloc[0]
        console = self.source.console
        console.until(lambda: "0 verdicts are waiting" in page.request.get("/people").text(), "the verdicts")
        self.source.pay(self.shop.tomorrow, [mistaken.id])
        console.until(
            lambda: "A chargeback came" in page.request.get(console.path_of(mistaken.id)).text(), "it"
        )
        self.search(mistaken.id)
        self.sees("Chargeback Legitimate", "h1")
        self.look("case-charged-back")
        self.go("Verdicts")
        self.sees("Chargeback")
        self.look("verdicts")

        frauds = pd.concat([self.frauds, self.cleared[:1]])
        is_pending = frauds.time > self.shop.tomorrow.time.max() - pd.Timedelta(days=3)
        pending = frauds if isinstance(self.source, Topics) else frauds[is_pending]  # by the wall clock there
        shown = f'id="pending-fraud">{amount(pending.amount.sum())}<'
        console.until(lambda: shown in page.request.get("/money").text(), "the ledger")
        self.go("Money")
        self.sees("Review", "#by-action")
        self.look("money")

    def adds_a_person_and_exports_the_trail(self):
        page = self.page
        self.go("People")
        page.get_by_label("Name", exact=True).fill("Vera")
        self.click("Add")
        expect(page.locator("#invitation")).to_have_value(re.compile("/invitation/"))
        self.look("people")
        self.go("Audit")
        with page.expect_download() as download:
            page.get_by_role("link", name="Export as CSV").click()
        events = set(pd.read_csv(download.value.path()).event)
        assert events >= {"verdict: fraud", "verdict undone", "rules changed", "list changed", "person added"}
        self.look("audit")
        page.goto("/nowhere")
        self.look("not-found")
        page.locator(".top summary").click()
        page.get_by_role("link", name="Change password").click()
        self.look("password")
        page.set_viewport_size({"width": 360, "height": 640})
        page.locator(".top summary").click()
        expect(page.get_by_role("button", name="Sign out")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("kind", [DailyFiles, pytest.param(Topics, marks=pytest.mark.kafka)])
def test_a_new_team_uses_every_page(kind, request, shop, tmp_path, closing, open_page):
    source = kind(request, shop, tmp_path, closing)
    source.console.start().ready()
    tour = Tour(open_page(source.console), source, shop)
    tour.becomes_the_first_admin()
    tour.sees_every_page_empty()
    tour.publishes_the_first_rule()
    tour.watches_the_queue_fill()
    tour.works_cases_from_the_keyboard()
    tour.judges_several_cases_at_once()
    tour.searches()
    tour.lists_a_card_from_its_case()
    tour.prices_shadows_and_rolls_back_a_rule()
    tour.sees_a_chargeback_and_the_money()
    tour.adds_a_person_and_exports_the_trail()
    assert "Traceback" not in source.console.log


@pytest.fixture
def start_console(state, shop, tmp_path, closing):
    def start(*flags, **variables):
        schema = load(state).schema
        console = RunningConsole(
            tmp_path, schema, "--state", state, *flags, STREAMCS_HASH_KEY=KEY, **variables
        )
        return closing(console).start().ready().has_indexed(len(shop.past) + len(shop.today))

    return start


@pytest.mark.filterwarnings("ignore:get_jwt_config:DeprecationWarning")  # inside the provider
def test_people_sign_in_through_a_provider_and_a_lapsed_session_loses_no_note(start_console, open_page):
    users = [
        User(sub="ana", claims={"email": "Ana@example.com", "email_verified": True}),
        User(sub="stranger", claims={"email": "stranger@example.com", "email_verified": True}),
        User(sub="unstated", claims={"email": "ana@example.com"}),
        User(sub="unverified", claims={"email": "ana@example.com", "email_verified": False}),
        User(sub="later-owner", claims={"email": "ana@example.com", "email_verified": True}),
    ]
    with run_server_in_thread(user_claims=users, require_nonce=True) as provider:
        issuer = f"http://localhost:{provider.server_port}"
        console = start_console(
            "--oidc-issuer", issuer, "--oidc-client-id", "console", STREAMCS_OIDC_CLIENT_SECRET="secret"
        )
        console.client("admin").post("/people", data={"name": "ana@example.com", "role": "analyst"})
        page = open_page(console)
        page.route(
            re.compile(r"^(?!http://(127.0.0.1|localhost):)"), lambda route: route.abort()
        )  # its styles

        def sign_in(subject):
            page.get_by_role("link", name="Use single sign-on").click()
            page.locator(f"button[value='{subject}']").click()

        page.goto(console.path_of(HOSTILE_ID))
        for subject, why in {
            "stranger": "no access",
            "unstated": "verified",
            "unverified": "verified",
        }.items():
            sign_in(subject)
            expect(page.locator("#notice")).to_contain_text(why)
        page.goto("/sign-in/callback?code=made-up&state=made-up")
        expect(page.locator("#notice")).to_contain_text("did not confirm who you are")

        page.goto(console.path_of(HOSTILE_ID))
        sign_in("ana")
        expect(page.locator("#reservation")).to_contain_text("yours")
        page.get_by_label("Note").fill("Half an hour of work")
        page.get_by_role("button", name="Fraud").hover()
        page.wait_for_load_state("networkidle")
        with console.database.writing() as connection:
            connection.execute(delete(tables.sessions))
        page.get_by_role("button", name="Fraud").click()
        expect(page.locator("#notice")).to_contain_text("What you typed is kept")
        sign_in("ana")
        expect(page.get_by_label("Note")).to_have_value("Half an hour of work")
        page.get_by_role("button", name="Fraud").click()
        expect(page.locator("#notice")).to_contain_text("as fraud")
        page.goto("/verdicts")
        expect(page.locator("tbody tr").first).to_contain_text(
            re.compile("ana@example.com.*Half an hour", re.S)
        )

        page.locator(".top summary").click()
        page.get_by_role("button", name="Sign out").click()
        sign_in("later-owner")
        expect(page.locator("#notice")).to_contain_text("has no access here")


def test_two_consoles_share_one_postgresql(start_console, open_page, new_postgres_database, state):
    database = new_postgres_database()
    first, second = (start_console(database=database) for _ in range(2))
    ana, ben = open_page(first, "admin", "ana"), open_page(second, "admin", "ben")
    for page in (ana, ben):
        page.goto("/")
        page.get_by_role("button", name="Take the next case").click()
        expect(page.locator("#reservation")).to_contain_text("yours")
    anas_case, bens_case = (page.url.rpartition("/")[2] for page in (ana, ben))
    assert anas_case != bens_case
    ben.goto(f"/payments/{anas_case}")
    expect(ben.locator("#reservation")).to_contain_text("ana is working on this case")

    for page, limit in ((ana, "800"), (ben, "700")):
        page.goto("/rules")
        page.get_by_label("Draft").fill(RULES.replace("900", limit))
        page.get_by_label("Why this change?").fill("Lower")
    ana.get_by_role("button", name="Publish").click()
    expect(ana.locator("#notice")).to_contain_text("Published")
    ben.reload()  # which brings the draft back, and must not pass it off as made from ana's version
    ben.get_by_role("button", name="Publish").click()
    expect(ben.locator("#conflict .removed")).to_have_text('-when = "amount > 800"')
    ben.get_by_role("button", name="Publish").click()
    expect(ben.locator("#in-force")).to_contain_text("amount > 700")

    ana.goto("/")
    first.kill()  # it was the one that did the work in the background
    expect(ana.locator("#offline")).to_be_visible()
    ben.goto(f"/payments/{bens_case}")
    ben.get_by_role("button", name="Fraud").click()
    wait_for(lambda: load(state).new_verdicts, "the other console to deliver the verdict")
