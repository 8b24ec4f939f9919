"""Every form, in Chromium: on a stale page, clicked twice, refused, after a lapse, and under Enter."""

import re
import shutil
import threading
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest
import uvicorn
from playwright.sync_api import expect
from sqlalchemy import delete, insert, update
from sqlalchemy.exc import TimeoutError as PoolTimeout

from streamcs.records.incidents import Incident, IncidentKind, Trait
from streamcs.watching.wording import condition_of
from streamcs_workers import console as its_package
from streamcs_workers.console import server
from streamcs_workers.console.accounts import people
from streamcs_workers.console.pages.wording import in_url
from streamcs_workers.console.storage import audit, incidents, queue, tables
from streamcs_workers.console.storage.keys import id_hash_of
from streamcs_workers.console.storage.leases import Lease
from streamcs_workers.console.storage.payments import Payments
from streamcs_workers.webhooks.events import verdict_given
from tests.harness.console import LocalConsole
from tests.harness.processes import free_port
from tests.harness.shop import KEY, RULES

PASSWORD = "a long enough password"
SURGE = Incident(
    id=1, kind=IncidentKind.SURGE, since=0, opened=1, segment=(Trait("category", "text", 1, "a"),)
)
_numbers = count()


class Desk:
    """An admin who has not been here before, their tab, and a colleague who works meanwhile."""

    def __init__(self, console, shop, page):
        self.console, self.shop, self.page = console, shop, page
        self.number = next(_numbers)
        self.name = f"ana{self.number}"
        self.other = f"vera{self.number}"
        self.list = f"list{self.number}"
        self.colleague = console.client("admin", "ben")
        page.context.clear_cookies()
        self.sign_in()

    def sign_in(self):
        cookies = self.console.cookie(self.name, "admin").items()
        self.page.context.add_cookies([{"name": k, "value": v, "url": self.console.url} for k, v in cookies])

    def events(self):
        """What this person has done, as the audit trail has it."""
        with self.console.database.reading() as connection:
            trail = audit.latest(connection, 200)
        mine = [one for one in trail if one.person == self.name and one.detail != "for a test"]
        # A verdict has an entry for each payment of its case.
        return [one.event for one in mine if not one.event.startswith("verdict") or one.subject == self.id]

    def write(self, change):
        with self.console.database.writing() as connection:
            return change(connection)

    # Each of these makes ready what a form needs, and returns the path of its page.

    def a_case(self):
        """The queue's first, with nobody at work on any."""
        self.write(lambda connection: connection.execute(delete(tables.reservations)))
        first = re.search(r'href="(/payments/\w+)"', self.colleague.get("/").text)[1]
        (self.id,) = (id for id in self.shop.reviews.id if self.console.path_of(id) == first)
        return first

    def the_queue(self):
        self.a_case()
        return "/"

    def an_approved_payment(self):
        self.id = self.shop.approved.id.iloc[self.number]
        return self.console.path_of(self.id)

    def a_judged_payment(self):
        path = self.an_approved_payment()
        self.verdict = self.console.verdict_form([self.id], "fraud")
        self.console.client("admin", self.name).post("/verdicts", data=self.verdict)
        return path

    def a_verdict_just_given(self):
        self.page.goto(self.an_approved_payment())
        self.verdict = {"token": self.page.locator("#verdict [name=token]").input_value()}
        self.page.get_by_role("button", name="Fraud").click()
        expect(self.page.locator("#notice")).to_contain_text("as fraud")

    def the_rules(self):
        self.publishes_rules()
        return "/rules"

    def earlier_rules(self):
        self.publishes_rules()
        return "/rules/versions/1"

    def a_list(self):
        self.adds_to_the_list()
        return f"/lists/{self.list}"

    def an_earlier_list(self):
        return f"{self.a_list()}/versions/0"

    def an_incident(self):
        self.write(lambda connection: incidents.store(connection, [SURGE]))
        return "/incidents/1"

    def a_person(self):
        self.colleague.post("/people", data={"name": self.other, "role": "viewer"})
        linked = update(tables.people).where(tables.people.c.name == self.other)
        self.write(lambda connection: connection.execute(linked.values(openid_subject=self.other)))
        return "/people"

    def a_failing_webhook(self):
        self.event = verdict_given("token", self.name, "fraud", at=1)
        failing = self.event._asdict() | {"failing_since": 1, "trouble": "It answered 500."}
        self.write(lambda connection: connection.execute(delete(tables.webhooks)))
        self.write(lambda connection: connection.execute(insert(tables.webhooks), failing))
        return "/webhooks"

    def my_password(self):
        self.write(
            lambda connection: people.set_password(connection, self.name, people.hashed_password(PASSWORD))
        )
        self.sign_in()
        return "/password"

    def a_sign_in(self):
        self.my_password()
        self.page.context.clear_cookies()
        return "/sign-in"

    def an_invitation(self):
        self.page.context.clear_cookies()
        return "/invitation/" + self.write(lambda connection: people.invite(connection, self.name, by="ben"))

    # What the colleague may do meanwhile.

    def _rules_form(self):
        return {"based_on": re.search(r'name="based_on" value="(\w*)"', self.colleague.get("/rules").text)[1]}

    def publishes_rules(self):
        text = RULES.replace("900", str(1_000 + next(_numbers)))
        answer = self.colleague.post("/rules", data=self._rules_form() | {"text": text, "reason": "Mine"})
        assert "Published as version" in answer.text

    def publishes_the_incidents_rule(self):
        form = self._rules_form() | {"when": condition_of(SURGE.segment), "action": "review", "days": 3}
        assert "Published incident-1" in self.colleague.post("/incidents/1/rule", data=form).text

    def adds_to_the_list(self):
        form = {"name": self.list, "values": "4242", "how": "add", "is_new": True, "days": next(_numbers) + 1}
        assert "Added 1 value" in self.colleague.post("/lists/change", data=form).text

    def gives_a_verdict(self):
        self.write(lambda connection: queue.give_back(connection, self.name))  # as when it lapses
        its_card = self.shop.reviews.card[self.shop.reviews.id == self.id].item()
        form = self.console.verdict_form(
            self.shop.reviews.id[self.shop.reviews.card == its_card], "legitimate"
        )
        assert "as legitimate" in self.colleague.post("/verdicts", data=form).text

    def undoes_the_verdict(self):
        assert "Took back" in self.colleague.post("/verdicts/undo", data=self.verdict).text

    def discards_it(self):
        assert "is discarded" in self.colleague.post("/webhooks/discard", data={"id": self.event.id}).text

    def changes_the_person(self):
        self.colleague.post("/people/change", data={"name": self.other, "role": "auditor", "was": "viewer"})

    def adds_the_person(self):
        self.a_person()

    # What makes the console refuse a form, for as long as it lasts.

    @contextmanager
    def someone_publishes(self):
        lease = Lease(self.console.database, "editing", 90)
        assert lease.take()
        yield
        lease.give_up()

    @contextmanager
    def someone_has_the_case(self):
        def take(connection):
            queue.give_back(connection, self.name)
            review = Payments(connection).review_of(id_hash_of(self.console.schema, self.id))
            queue.reserve(connection, review.case_key, "ben")

        self.write(take)
        yield
        self.write(lambda connection: queue.give_back(connection, "ben"))

    @contextmanager
    def the_database_is_away(self):
        with pytest.MonkeyPatch.context() as patch:
            for way in ("reading", "writing"):
                patch.setattr(self.console.database, way, _time_out)
            yield


def _time_out():
    raise PoolTimeout


@dataclass
class Form:
    where: Callable | str  # its page
    button: str
    event: str | None  # in the audit trail
    shows: str  # when it has worked. This and what is `typed` may name the desk's attributes.
    typed: dict = field(default_factory=dict)  # by the field's name. True ticks the first box.
    within: str = "main"
    opens: str = ""  # the menu that it is in
    enter_sends: bool = False  # from a field of one line
    outdated_when: Callable | None = None  # None if it can replace nobody's work
    refused_while: Callable = Desk.the_database_is_away
    needs_session: bool = True
    stays_on_its_page: bool = False


PUBLISHING = {"refused_while": Desk.someone_publishes}
RULE_CHANGE = PUBLISHING | {"event": "rules changed", "outdated_when": Desk.publishes_rules}
VERDICT = {"event": "verdict: fraud", "shows": "as fraud", "outdated_when": Desk.gives_a_verdict}
UNDO = {"event": "verdict undone", "shows": "Took back", "outdated_when": Desk.undoes_the_verdict}
SEARCH = {"event": None, "shows": "Nothing matches", "typed": {"text": "no such thing"}, "enter_sends": True}
WHY = {"reason": "It is a long story"}
THEIR_ROW = "tr:has-text('{other}')"

# By the template that has the form, and where the form goes.
FORMS = {
    "case.html /verdicts": Form(
        Desk.a_case, "Fraud", typed={"note": "Called"}, refused_while=Desk.someone_has_the_case, **VERDICT
    ),
    "macros.html /verdicts": Form(
        Desk.the_queue,
        "Fraud",
        typed={"case": True, "note": "A ring"},
        refused_while=Desk.someone_has_the_case,
        **VERDICT,
    ),
    "case.html /verdicts/undo": Form(Desk.a_judged_payment, "Undo", within="#verdicts", **UNDO),
    "layout.html /verdicts/undo": Form(Desk.a_verdict_just_given, "Undo that", **UNDO),
    "queue.html /queue/next": Form(Desk.the_queue, "Take the next case", None, "This case is yours"),
    "case.html /queue/next": Form(Desk.a_case, "Skip", None, "This case is yours"),
    "case.html /queue/give-back": Form(Desk.a_case, "Give back", None, "open cases"),
    "layout.html /search": Form("/money", "", within="header", **SEARCH),
    "search.html /search": Form("/search", "Search", **SEARCH),
    "rules.html /rules": Form(
        Desk.the_rules,
        "Publish",
        shows="Published as version",
        typed={"text": RULES + "# {name}", **WHY},
        enter_sends=True,
        **RULE_CHANGE,
    ),
    "rules.html /rules/shadow": Form(Desk.the_rules, "Put in shadow", shows="into shadow", **RULE_CHANGE),
    "rules.html /rules/roll-back": Form(
        Desk.the_rules,
        "Turn them off",
        shows="All rules are off",
        typed=WHY,
        within="#history",
        opens="summary",
        enter_sends=True,
        **RULE_CHANGE,
    ),
    "rules_version.html /rules/roll-back": Form(
        Desk.earlier_rules, "Roll back to this", shows="are back", typed=WHY, enter_sends=True, **RULE_CHANGE
    ),
    "incident.html /incidents/{id}/rule": Form(
        Desk.an_incident,
        "Publish",
        "rules changed",
        "Published incident-1",
        {"days": "2"},
        enter_sends=True,
        outdated_when=Desk.publishes_the_incidents_rule,
        **PUBLISHING,
    ),
    "incident.html /incidents/{id}/expected": Form(
        Desk.an_incident, "This is expected", "incident expected", "taken as expected"
    ),
    "lists.html /lists/change": Form(
        "/lists",
        "Add",
        "list changed",
        "Added 2 values",
        {"name": "{list}", "values": "11, 12", "is_new": True, **WHY},
        **PUBLISHING,
    ),
    "lists.html /lists/look-up": Form(
        "/lists", "Look up", None, "No list holds", {"value": "1"}, enter_sends=True, stays_on_its_page=True
    ),
    "macros.html /lists/add-entity": Form(
        lambda desk: desk.a_list() and desk.an_approved_payment(),
        "Add this card",
        "list changed",
        "Added the card",
        {"name": "{list}", **WHY},
        within="[aria-label='Latest payments of this card']",
        opens="summary",
        enter_sends=True,
        **PUBLISHING,
    ),
    "macros.html /lists/remove-entry": Form(
        Desk.a_list, "Remove", "list changed", "Removed 1", outdated_when=Desk.adds_to_the_list, **PUBLISHING
    ),
    "list_version.html /lists/roll-back": Form(
        Desk.an_earlier_list,
        "Roll it back",
        "list changed",
        "is as it was",
        WHY,
        enter_sends=True,
        outdated_when=Desk.adds_to_the_list,
        **PUBLISHING,
    ),
    "people.html /people": Form(
        "/people",
        "Add",
        "person added",
        "Send this link",
        {"name": "{other}"},
        within="aside",
        enter_sends=True,
        outdated_when=Desk.adds_the_person,
    ),
    "people.html /people/change": Form(
        Desk.a_person,
        "Change",
        "person changed",
        "is now analyst",
        {"role": "analyst"},
        within=THEIR_ROW,
        outdated_when=Desk.changes_the_person,
    ),
    "people.html /people/invite": Form(
        Desk.a_person, "Make a link", "person invited", "Send this link", within=THEIR_ROW
    ),
    "people.html /people/unlink": Form(
        Desk.a_person, "Reset", "single sign-on reset", "Whoever next signs in", within=THEIR_ROW
    ),
    "password.html /password": Form(
        Desk.my_password,
        "Change it",
        "password set",
        "password is changed",
        {"present": PASSWORD, "password": PASSWORD + "!"},
        enter_sends=True,
    ),
    "password.html /invitation/{token}": Form(
        Desk.an_invitation,
        "Save it, and sign in",
        "password set",
        "open cases",
        {"password": PASSWORD},
        enter_sends=True,
        needs_session=False,
    ),
    "sign_in.html /sign-in": Form(
        Desk.a_sign_in,
        "Sign in",
        "signed in",
        "open cases",
        {"name": "{name}", "password": PASSWORD},
        enter_sends=True,
        needs_session=False,
    ),
    "layout.html /sign-out": Form(
        "/", "Sign out", "signed out", "signed out", within="header", opens="summary", needs_session=False
    ),
    "webhooks.html /webhooks/send-again": Form(
        Desk.a_failing_webhook, "Send them again", "webhooks sent again", "sent again in a moment"
    ),
    "webhooks.html /webhooks/discard": Form(
        Desk.a_failing_webhook, "Discard", "webhook discarded", "is discarded", outdated_when=Desk.discards_it
    ),
    "people.html /index/rebuild": Form("/people", "Build it again", "index rebuilt", "built again"),
}


class Filled:
    """A form on its page, as it is just before it is sent."""

    def __init__(self, form, desk):
        self.form, self.desk, self.page = form, desk, desk.page
        if path := form.where(desk) if callable(form.where) else form.where:
            self.page.goto(path)
        self.url = self.page.url
        self.scope = self.page.locator(form.within.format_map(vars(desk)))
        self.fill()
        expect(self.page.locator(".htmx-request")).to_have_count(0)  # such as a case's, to reserve it
        self._events_before = desk.events().count(form.event)

    def fields(self):
        for name, value in self.form.typed.items():
            text = value.format_map(vars(self.desk)) if isinstance(value, str) else value
            yield self.scope.locator(f"[name={name}]").first, text

    def fill(self):
        self.open()
        for its_field, value in self.fields():
            if value is True:
                its_field.check()
            elif its_field.evaluate("field => field.options"):
                its_field.select_option(value)
            else:
                its_field.fill(value)

    def open(self):
        if self.form.opens:
            self.scope.locator(self.form.opens).first.evaluate("menu => menu.parentNode.open = true")

    def send(self):
        self.open()
        if self.form.button:
            self.scope.get_by_role("button", name=self.form.button).first.click()
        else:
            next(self.fields())[0].press("Enter")

    def times_done(self):
        return self.desk.events().count(self.form.event) - self._events_before

    def has_worked_once(self):
        expect(self.page.locator("main")).to_contain_text(self.form.shows)
        expect(self.page.locator(".notice.error")).to_have_count(0)
        assert self.times_done() == bool(self.form.event)

    def is_kept(self):
        """Passwords are typed again, and so is a search."""
        self.open()
        for its_field, value in self.fields():
            if its_field.get_attribute("type") in ("password", "search"):
                its_field.fill(value)
            elif value is True:
                expect(its_field).to_be_checked()
            else:
                expect(its_field).to_have_value(value)


def on_a_stale_page(filled):
    if filled.form.outdated_when:
        filled.page.route(
            "**/*", lambda route: route.abort() if route.request.resource_type == "xhr" else route.fallback()
        )
        filled.form.outdated_when(filled.desk)
        filled.send()
        expect(filled.page.locator(".notice.error")).to_be_visible()
        assert not filled.times_done()
    else:
        filled.desk.publishes_rules()
        filled.desk.adds_to_the_list()
        filled.send()
        filled.has_worked_once()


def clicked_twice(filled):
    """The script stops a second click. Here it gets through, and the page shows the answer to it."""

    def send_it_first(route):
        if route.request.is_navigation_request() and route.request.method == "POST":
            headers = route.request.all_headers() | {"Origin": filled.desk.console.url}
            client = filled.desk.console.client()
            client.post(
                route.request.url,
                content=route.request.post_data_buffer,
                headers=headers,
                follow_redirects=False,
            )
        route.fallback()

    filled.page.route("**/*", send_it_first)
    filled.send()
    filled.has_worked_once()


def refused(filled):
    page = filled.page
    with filled.form.refused_while(filled.desk):
        filled.send()
        expect(
            page.locator(".notice.error").or_(page.get_by_text("database does not answer"))
        ).to_be_visible()
    assert not filled.times_done()
    if not page.locator("main").count():
        page.go_back()
        if not filled.form.typed:
            return  # The page is made anew, and there was nothing in it to lose.
    filled.is_kept()
    filled.send()
    filled.has_worked_once()


def after_a_lapse(filled):
    desk, page = filled.desk, filled.page
    if not filled.form.needs_session:
        return
    desk.write(
        lambda connection: connection.execute(
            delete(tables.sessions).where(tables.sessions.c.person == desk.name)
        )
    )
    filled.send()
    told = page.locator("#lapsed" if filled.form.stays_on_its_page else "#notice")
    expect(told).to_contain_text("Your session has lapsed")
    expect(told).to_be_visible()
    assert not filled.times_done()
    desk.sign_in()
    if "/sign-in" in page.url:
        page.goto(page.locator("[name=then]").input_value())
    assert page.url == filled.url
    if filled.form.typed:
        filled.is_kept()
        filled.send()
        filled.has_worked_once()


def under_enter(filled):
    """Only a form with one button is sent by Enter, and only from a field of one line."""
    sent = []
    filled.page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    for its_field, value in filled.fields():
        is_a_line = its_field.evaluate("field => field.matches('input:not([type=checkbox])')")
        if filled.form.enter_sends and is_a_line:
            its_field.press("Enter")
            filled.has_worked_once()
            return
        if value is not True:
            its_field.press("Enter")
    for box in filled.scope.locator("input[type=checkbox]:visible").all()[:2][-1:]:
        box.press("Enter")
    filled.page.wait_for_timeout(100)
    assert not filled.times_done() and all(url.endswith(("/reserve", "/check")) for url in sent)
    assert not filled.form.enter_sends


@pytest.fixture(scope="module")
def served(shop, tmp_path_factory):
    """One console for all the forms. Nothing happens in its background."""
    state = shutil.copy(shop.scored, tmp_path_factory.mktemp("forms") / "fraud.state")
    with ExitStack() as stack:
        console = stack.enter_context(LocalConsole(state, hash_key=KEY, console_port=free_port())).catch_up()
        console.url = server.address_of(console.settings)
        http = uvicorn.Server(uvicorn.Config(console.app, log_level="warning", lifespan="off"))
        thread = threading.Thread(target=http.run, args=([server.listen(console.settings)],))
        thread.start()
        yield console
        http.should_exit = True
        thread.join()


def test_the_table_has_every_form():
    found = set()
    for template in Path(its_package.__file__).with_name("templates").rglob("*.html"):
        text = template.read_text().replace("{{ incident.id }}", "{id}")
        for tag in re.findall(r'<form[^>]* method="post"[^>]*>|formaction="[^"]*"', text):
            own_pages = ["/password", "/invitation/{token}"]  # of the one form that names no action
            found |= {f"{template.name} {to}" for to in re.findall(r'action="([^"]*)"', tag) or own_pages}
    assert found == FORMS.keys()


@pytest.mark.parametrize("name", FORMS)
def test_a_form_does_what_was_meant_once_or_nothing_and_loses_no_typing(name, served, shop, open_page):
    page = open_page(served)
    for mishap in (on_a_stale_page, clicked_twice, refused, after_a_lapse, under_enter):
        served.catch_up()
        mishap(Filled(FORMS[name], Desk(served, shop, page)))
        page.unroute_all()


def test_enter_on_a_ticked_row_opens_it(served, shop, open_page):
    desk = Desk(served.catch_up(), shop, open_page(served))
    path = desk.a_case()
    desk.page.goto("/")
    desk.page.locator("[name=case]").first.check()
    desk.page.keyboard.press("Enter")
    desk.page.wait_for_url(f"**{path}")
    assert not desk.events()


def test_unticked_payments_stay_so_on_every_page_of_their_case(served, shop, open_page):
    desk = Desk(served.catch_up(), shop, open_page(served))
    page = desk.page
    desk.a_case()
    page.goto("/")
    page.locator("tr:has-text('×') [data-row]").first.click()
    boxes = page.locator(".to-judge [type=checkbox]")
    spared = boxes.first.get_attribute("value")
    boxes.first.uncheck()
    for leave in (page.reload, page.locator(".to-judge a").last.click):
        with page.expect_navigation():
            leave()
        expect(page.locator(f".to-judge [value='{spared}']")).not_to_be_checked()
    others = boxes.count() - 1
    page.get_by_role("button", name="Fraud").click()
    expect(page.locator("#notice")).to_contain_text(f"Marked {others} payment")
    assert "Nobody has given one" in desk.colleague.get(f"/payments/{in_url(int(spared))}").text
