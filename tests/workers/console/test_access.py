"""Who may do what, and what becomes of hostile or sensitive text."""

import csv
import io
import re

import pytest

from streamcs.columns.units import DAY, HOUR, SECOND
from streamcs.records.incidents import Incident, IncidentKind
from streamcs_workers.console.accounts import attempts, people, sessions
from streamcs_workers.console.guard import LARGEST_FORM
from streamcs_workers.console.storage import audit, incidents
from streamcs_workers.timing import wall_time
from tests.harness.console import LocalConsole
from tests.harness.shop import HOSTILE_ID, KEY, MARKUP, RULES
from tests.samples import traces_of

ROLES = (None, "viewer", "analyst", "admin")
PASSWORD = "a long enough password"
# The least role for each route. None needs no sign-in.
ROUTES = {
    "GET /": "viewer",
    "POST /queue/next": "analyst",
    "POST /queue/give-back": "analyst",
    "GET /payments/{key}": "viewer",
    "POST /payments/{key}/reserve": "analyst",
    "GET /payments/{key}/reservation": "analyst",
    "GET /verdicts": "viewer",
    "POST /verdicts": "analyst",
    "POST /verdicts/undo": "analyst",
    "GET /incidents": "viewer",
    "GET /incidents/{id}": "viewer",
    "POST /incidents/{id}/expected": "analyst",
    "POST /incidents/{id}/rule": "admin",
    "GET /search": "viewer",
    "POST /search": "viewer",
    "GET /entities/{kind}/{key}": "viewer",
    "GET /rules": "viewer",
    "GET /rules/versions/{version}": "viewer",
    "GET /rules/hits": "viewer",
    "POST /rules/check": "analyst",
    "POST /rules/price": "analyst",
    "POST /rules": "admin",
    "POST /rules/shadow": "admin",
    "POST /rules/roll-back": "admin",
    "GET /lists": "viewer",
    "GET /lists/{name}": "viewer",
    "GET /lists/{name}/versions/{version}": "admin",
    "POST /lists/remove-entry": "analyst",
    "POST /lists/look-up": "viewer",
    "POST /lists/change": "analyst",
    "POST /lists/add-entity": "analyst",
    "POST /lists/roll-back": "admin",
    "GET /money": "viewer",
    "GET /money.csv": "viewer",
    "POST /people/unlink": "admin",
    "GET /disputes": "viewer",
    "GET /webhooks": "admin",
    "POST /webhooks/send-again": "admin",
    "POST /webhooks/discard": "admin",
    "GET /people": "admin",
    "POST /people": "admin",
    "POST /people/invite": "admin",
    "POST /people/change": "admin",
    "GET /audit": "admin",
    "GET /audit.csv": "admin",
    "GET /password": "viewer",
    "POST /password": "viewer",
    "GET /sign-in": None,
    "POST /sign-in": None,
    "GET /sign-in/provider": None,
    "GET /sign-in/callback": None,
    "GET /invitation/{token}": None,
    "POST /invitation/{token}": None,
    "GET /healthz": None,
    "POST /index/rebuild": "admin",
    "POST /sign-out": "viewer",
}


def requests_of(console):
    with console.database.writing() as connection:
        incidents.store(connection, [Incident(id=1, kind=IncidentKind.NO_PAYMENTS, since=0, opened=1)])
    console.client("admin").post("/lists/change", data={"name": "stolen", "values": "1", "how": "add"})
    key = console.path_of(HOSTILE_ID).rpartition("/")[2]
    places = {"key": key, "kind": 0, "version": 1, "id": 1, "token": "unknown", "name": "stolen"}
    routes = [(*route.format(**places).split(), least) for route, least in ROUTES.items()]
    return [(method, path + "?rule=large" * (path == "/rules/hits"), least) for method, path, least in routes]


def trail_of(console):
    with console.database.reading() as connection:
        return audit.latest(connection, 1_000)


def invited(console, name, role="analyst"):
    page = console.client("admin").post("/people", data={"name": name, "role": role})
    return re.search(r"/invitation/[\w-]+", page.text)[0]


def later(monkeypatch, module, duration):
    monkeypatch.setattr(module, "wall_time", lambda: wall_time() + duration)


def test_the_table_has_every_route(console):
    paths = console.app.openapi()["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == ROUTES.keys()
    assert {route.path for route in console.app.routes if hasattr(route, "path")} <= {*paths, "/assets"}


@pytest.mark.parametrize("role", ROLES)
def test_each_route_admits_its_roles_and_no_others(console, role):
    client = console.client(role)
    for method, path, least in requests_of(console):
        answer = client.request(method, path, follow_redirects=False)
        if ROLES.index(role) >= ROLES.index(least):
            is_sent_away = "then=" in answer.headers.get("Location", "") or answer.status_code == 403
            assert answer.status_code < 500 and not is_sent_away, path
            assert answer.status_code == 200 or method == "POST" or least is None, path
            assert answer.headers.get("Location") != "/sign-in" or "sign-" in path, path
        elif role:
            assert answer.status_code == 403, path
        else:
            assert answer.status_code == 303 and answer.headers["Location"].startswith("/sign-in"), path
        assert "default-src 'self'" in answer.headers["Content-Security-Policy"]
        assert answer.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://testserver:8000"},
        {"Origin": "null"},
        {"Origin": ""},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_a_post_from_another_site_is_refused(console, headers):
    admin = console.client("admin")
    requests = requests_of(console)
    before = trail_of(console)
    for method, path, _ in requests:
        if method == "POST":
            form = console.verdict_form([HOSTILE_ID], "fraud", name="eve", role="admin")
            assert admin.post(path, data=form, headers=headers).status_code == 403
    assert trail_of(console) == before


def test_bad_input_gets_a_clear_answer_and_changes_nothing(console):
    analyst = console.client("analyst")
    before = trail_of(console)
    form = console.verdict_form([HOSTILE_ID], "fraud")
    assert analyst.post("/verdicts", data=form | {"note": "x" * LARGEST_FORM}).status_code == 413
    assert "at most 4,000 characters" in analyst.post("/verdicts", data=form | {"note": "x" * 4_001}).text
    assert "at least one payment" in analyst.post("/verdicts", data=form | {"payment": 1}).text
    for wrong in ({"payment": 2**63}, {"verdict": "withdrawn"}, {"token": ""}):
        assert analyst.post("/verdicts", data=form | wrong).status_code == 400
    for path in ("/?least_risk=nan", "/?skip=-1", f"/?skip={2**64}", "/payments/xyz", "/verdicts?before=x"):
        assert analyst.get(path).status_code == 400
    for path in (f"/payments/{'0' * 16}", f"/entities/9/{'0' * 16}", "/rules/versions/99", "/nowhere"):
        assert analyst.get(path).status_code == 404
    assert trail_of(console) == before


def test_an_invitation_works_once_and_lapses(console, monkeypatch):
    link = invited(console, " Ana ")
    ana = console.client()
    too_short = ana.post(link, data={"password": "short"}, headers={"Referer": console.url + link})
    assert "at least 12 characters" in too_short.text
    assert "Take the next case" in ana.post(link, data={"password": PASSWORD}).text
    assert console.client().post(link, data={"password": PASSWORD}).status_code == 404

    link = invited(console, "ben")
    later(monkeypatch, people, 4 * DAY)
    assert console.client().get(link).status_code == 404


def test_failed_sign_ins_are_slowed_whether_or_not_the_name_exists(console, monkeypatch):
    console.client().post(invited(console, "ana"), data={"password": PASSWORD})
    stranger = console.client()

    def sign_in(name, password, then="/"):
        return stranger.post("/sign-in", data={"name": name, "password": password, "then": then})

    now = wall_time()
    monkeypatch.setattr(attempts, "wall_time", lambda: now)
    for name in ("ana", "nobody"):
        assert [sign_in(name, "wrong").status_code for _ in range(4)] == [401, 401, 401, 429]
    assert "Wait 2 seconds" in sign_in("ANA", PASSWORD).text
    now += 2 * SECOND
    assert sign_in("ana", "wrong").status_code == 401
    assert "Wait 4 seconds" in sign_in("ana", PASSWORD).text
    now += 4 * SECOND
    assert sign_in("ana", PASSWORD, then="//elsewhere.example").url == f"{console.url}/"
    assert [entry.person for entry in trail_of(console) if entry.event == "sign-in failed"] == [
        "ana",
        "",
        "",
        "",
        "ana",
        "ana",
        "ana",
    ]

    with console.database.writing() as connection:
        waits = [attempts.Attempt(f"name {number}", "192.0.2.1").begin(connection) for number in range(21)]
    assert waits == [0] * 20 + [2]


def test_a_session_ends_with_time_signing_out_a_new_password_or_being_disabled(console, monkeypatch):
    def is_signed_in(client):
        return client.get("/money").url.path == "/money"

    ana = console.client()
    ana.post(invited(console, "ana"), data={"password": PASSWORD})
    elsewhere = console.client("analyst", "ana")
    assert (
        "password is wrong" in ana.post("/password", data={"present": "wrong", "password": PASSWORD * 2}).text
    )
    ana.post("/password", data={"present": PASSWORD, "password": PASSWORD * 2})
    assert is_signed_in(ana) and not is_signed_in(elsewhere)

    elsewhere.cookies = dict(ana.cookies)
    assert is_signed_in(elsewhere)
    ana.post("/sign-out")
    assert not is_signed_in(elsewhere)

    ana = console.client("analyst", "ana")
    admin = console.client("admin")
    admin.post("/people/change", data={"name": "ana", "role": "viewer", "was": "analyst"})
    assert ana.post("/queue/next").status_code == 403
    admin.post("/people/change", data={"name": "ana", "role": "disabled", "was": "viewer"})
    assert not is_signed_in(ana)
    assert ana.post("/sign-in", data={"name": "ana", "password": PASSWORD * 2}).status_code == 401
    assert (
        "Another admin"
        in admin.post("/people/change", data={"name": "admin", "role": "viewer", "was": "admin"}).text
    )

    later(monkeypatch, sessions, 13 * HOUR)
    assert not is_signed_in(admin)


def test_behind_tls_the_cookie_is_secure_and_links_have_the_public_address(state, closing):
    console = closing(LocalConsole(state, hash_key=KEY, console_url="https://fraud.example"))
    form = {"name": "ana", "role": "viewer"}
    page = console.client("admin").post(
        "https://inside/people", data=form, headers={"Origin": "https://fraud.example"}
    )
    link = re.search(r"https://fraud.example(/invitation/[\w-]+)", page.text)[1]
    cookie = (
        console.client().post(link, data={"password": PASSWORD}, follow_redirects=False).headers["Set-Cookie"]
    )
    assert "Secure" in cookie and "HttpOnly" in cookie


def test_only_an_admin_undoes_anothers_verdict(console):
    form = console.verdict_form([HOSTILE_ID], "fraud")
    console.client("analyst", "ana").post("/verdicts", data=form)
    assert "Only ana or an admin" in console.client("analyst", "ben").post("/verdicts/undo", data=form).text
    assert "Undone by admin" in console.client("admin").post("/verdicts/undo", data=form).text


def test_markup_and_formulas_stay_text(console):
    hostile = f"=cmd(){MARKUP}"
    admin = console.client("admin", hostile)
    based_on = re.search(r'name="based_on" value="(\w+)"', admin.get("/rules").text)[1]
    rules = RULES.replace('"large"', f"'''</textarea>{MARKUP}'''").replace(
        "amount > 900", "category == '<img src=x>'"
    )
    case = console.path_of(HOSTILE_ID)
    pages = [
        admin.get("/"),
        admin.post(f"{case}/reserve"),
        admin.post(
            "/verdicts", data=console.verdict_form([HOSTILE_ID], "fraud", note=hostile, draft=hostile)
        ),
        admin.post("/rules/check", data={"text": rules}),
        admin.post("/rules/check", data={"text": rules.replace("==", "=!")}),
        admin.post("/rules/price", data={"text": rules}),
        admin.post("/rules", data={"text": rules, "based_on": based_on, "reason": hostile}),
        admin.post("/rules", data={"text": hostile, "based_on": based_on, "reason": hostile}),
        admin.post("/lists/change", data={"name": "bad", "values": hostile, "how": "add", "reason": hostile}),
        admin.post("/search", data={"text": HOSTILE_ID}),
        admin.post("/search", data={"text": MARKUP}),
        admin.post("/people", data={"name": MARKUP, "role": "viewer"}),
        admin.get("/audit", params={"person": hostile}),
        admin.get("/sign-in", params={"then": f"/{MARKUP}"}),
        *map(admin.get, (case, "/verdicts", "/rules/versions/2")),
    ]
    for page in pages:
        assert "<img src=x" not in page.text and page.status_code in (200, 409), page.url
    assert sum("&lt;img src=x" in page.text for page in pages) == len(pages) - 1  # the reservation has none

    exported = list(csv.DictReader(io.StringIO(admin.get("/audit.csv").content.decode("utf-8-sig"))))
    (verdict,) = (row for row in exported if row["event"] == "verdict: fraud")
    assert (verdict["person"], verdict["subject"], verdict["detail"]) == (
        f"'{hostile}",
        f"'{HOSTILE_ID}",
        f"'{hostile}",
    )
    assert len(exported) == len(trail_of(console))


def test_card_numbers_and_sensitive_fields_reach_neither_a_page_nor_a_file(console, shop):
    payment = shop.reviews.iloc[0]
    spaced = " ".join(re.findall(".{1,4}", payment.card))
    admin = console.client("admin")
    pages = [
        admin.get("/"),
        admin.post(
            "/verdicts", data=console.verdict_form([payment.id], "fraud", note=f"Card {payment.card}.")
        ),
        admin.post(
            "/lists/change", data={"name": "bad", "values": spaced, "how": "add", "reason": payment.card}
        ),
        admin.post("/lists/look-up", data={"value": payment.card}),
        admin.post("/search", data={"text": spaced}),
        admin.get(console.path_of(payment.id)),
        admin.get("/audit.csv"),
    ]
    assert "@bad</strong></a> holds it" in pages[3].text and payment.id in pages[4].text
    assert f"***{payment.card[-4:]}" in pages[5].text and "<dt>email</dt><dd>***</dd>" in pages[5].text

    console.catch_up()
    files = list(console.state.parent.glob("fraud.state*"))
    assert {file.suffix for file in files} >= {".console", ".state"}
    contents = [
        *(file.read_bytes() for file in files),
        *(page.content + str(page.url).encode() for page in pages),
    ]
    for content in contents:
        assert not traces_of(shop.today.card, content) and b"@example.com" not in content
    assert console.state.with_name("fraud.state.console").stat().st_mode & 0o077 == 0
