"""The console behind a pooler, a proxy and the providers of sign-on that companies have."""

import re
import threading
import time

import httpx2
import pytest
from authlib.integrations.starlette_client import StarletteOAuth2App
from playwright.sync_api import expect
from sqlalchemy import text

from streamcs.errors import InputError
from streamcs_workers.console.storage import audit
from streamcs_workers.console.storage.database import Database
from tests.harness.console import LocalConsole, RunningConsole
from tests.harness.postgres import Postgres
from tests.harness.shop import HOSTILE_ID, KEY, RULES

PROVIDER = {"oidc_issuer": "http://127.0.0.1:1", "oidc_client_id": "console", "oidc_client_secret": "secret"}


def test_behind_pgbouncer_rules_reach_a_scorer_and_verdicts_outlast_an_outage(deploy, closing, open_page):
    postgres = closing(Postgres())
    site = deploy(base_rate=0.0001, partitions=1)
    scorer = site.start("scorer")
    console = closing(RunningConsole(site.folder, site.schema, database=postgres.behind_a_pooler()))
    page = open_page(console.start().ready(), "admin")
    page.goto("/rules")
    page.get_by_label("Draft").fill(RULES)
    page.get_by_label("Why this change?").fill("From the browser")
    page.get_by_role("button", name="Publish").click()
    scorer.reaches(1, "rules_version")
    site.send(site.topics.transactions, [{"id": "T1", "time": time.time(), "amount": 901}])
    scorer.reaches(1, "alerts_total")
    assert [alert["rule"] for alert in site.messages(site.topics.alerts)] == ["large"]

    admin = console.client("admin")
    added = []
    command = threading.Thread(target=site.run, args=("lists", "add", "terminal", "C1"))
    command.start()
    while command.is_alive():
        form = {"name": "browser", "values": f"V{len(added)}", "how": "add"}
        added.append("Added 1 value" in admin.post("/lists/change", data=form).text)
    assert all(added)
    scorer.reaches(2 + len(added), "rules_version")
    console.until(lambda: "@terminal" in admin.get("/audit").text, "the command's change to be entered")
    entries = re.findall(r'@(\w+)</strong></a></td>\s*<td class="number">(\d+)', admin.get("/lists").text)
    assert entries == [("browser", str(len(added))), ("terminal", "1")]

    page.goto(console.has_indexed(1).path_of("T1"))
    page.get_by_label("Note").fill("Typed before the outage")
    postgres.stop()
    page.get_by_role("button", name="Fraud").click()
    expect(page.get_by_text("database does not answer")).to_be_visible()
    site.send(site.topics.transactions, [{"id": "T2", "time": time.time(), "amount": 902}])
    scorer.reaches(2, "alerts_total")
    postgres.start()
    console.ready().has_indexed(2)
    page.go_back()
    page.get_by_role("button", name="Fraud").click()
    expect(page.locator("#notice")).to_contain_text("as fraud")
    console.until(lambda: not console.undelivered(), "the verdict to go out")
    assert [(label["id"], label["analyst_verdict"]) for label in site.messages(site.topics.labels)] == [
        ("T1", "fraud")
    ]
    assert "Typed before the outage" in admin.get("/verdicts").text


def test_a_database_may_be_shared_and_on_several_hosts_and_no_error_has_its_password(new_postgres_database):
    url = new_postgres_database()
    first = Database(url)
    with first.writing() as connection:
        connection.execute(text("CREATE TABLE alembic_version AS SELECT 'of another program' AS version_num"))
    first.close()
    strict = "%20-cdefault_transaction_isolation=serializable"
    Database(url.replace("test@", "test:p@ss@127.0.0.1:1,") + strict).close()
    with pytest.raises(InputError) as refusal:
        Database("postgresql://test:top/se@cret@127.0.0.1:1/postgres")
    assert "cret" not in str(refusal.value)


@pytest.mark.parametrize("left_on", ["", "/fraud"], ids=["taken off", "left on"])
def test_behind_a_proxy_links_keep_their_path_and_a_form_may_come_in_chunks(state, closing, left_on):
    console = closing(LocalConsole(state, hash_key=KEY, console_url="http://testserver/fraud")).catch_up()
    analyst = console.client("analyst")
    page = analyst.get(left_on + console.path_of(HOSTILE_ID)).text
    links = re.findall(r'(?:href|src|action|hx-get|hx-post)="(/[^"]*)"', page)
    assert len(links) > 20 and all(link.startswith("/fraud/") for link in links)

    form = httpx2.Request("POST", "/", data=console.verdict_form([HOSTILE_ID], "fraud"))
    headers = {"Content-Type": form.headers["Content-Type"]}
    answer = analyst.post(
        f"{left_on}/verdicts", content=iter([form.content[:9], form.content[9:]]), headers=headers
    )
    assert "as fraud" in answer.text and answer.url.path == "/fraud/"


@pytest.fixture
def sign_on(state, closing, monkeypatch):
    """Comes back from a stand-in, whose id token and whose /userinfo have these claims."""
    console = closing(LocalConsole(state, hash_key=KEY, **PROVIDER))
    console.client("admin").post("/people", data={"name": "ana@example.com", "role": "analyst"})

    def sign_on(in_token, when_asked=None, **description):
        async def described(client):
            client.server_metadata.update({"userinfo_endpoint": "/userinfo"} | description)
            return client.server_metadata

        async def token(*_):
            return {"userinfo": {"sub": "1", "email": "ana@example.com"} | in_token}

        async def more(*_, **__):
            return {"sub": "1", "email": "ana@example.com"} | (when_asked or {})

        monkeypatch.setattr(StarletteOAuth2App, "load_server_metadata", described)
        monkeypatch.setattr(StarletteOAuth2App, "authorize_access_token", token)
        monkeypatch.setattr(StarletteOAuth2App, "userinfo", more)
        return console.client().get("/sign-in/callback").text

    sign_on.console = console
    return sign_on


def test_okta_and_entra_say_in_their_own_ways_that_an_address_is_verified(sign_on):
    assert "Take the next case" in sign_on({}, {"email_verified": True})
    assert "Take the next case" in sign_on({"xms_edov": "1"})
    assert "verified" in sign_on({}, {"email_verified": True, "email": "another@example.com"})
    assert "your own tenant" in sign_on({}, issuer="https://login.example/{tenantid}/v2.0")


def test_a_new_subject_is_refused_and_entered_until_an_admin_resets_the_person(sign_on):
    verified = {"email_verified": True}
    sign_on(verified)
    assert "has no access" in sign_on(verified | {"sub": "2"})
    with sign_on.console.database.reading() as connection:
        assert audit.latest(connection, 1)[0].event == "single sign-on refused"
    sign_on.console.client("admin").post("/people/unlink", data={"name": "ana@example.com"})
    assert "Take the next case" in sign_on(verified | {"sub": "2"})
