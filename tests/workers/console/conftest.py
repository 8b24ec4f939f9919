import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.console import LocalConsole
from tests.harness.postgres import Postgres
from tests.harness.processes import program
from tests.harness.shop import KEY, Shop


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def state(shop, tmp_path):
    """A copy of the state after the shop's first day of scoring."""
    return shutil.copy(shop.scored, tmp_path / "fraud.state")


@pytest.fixture
def closing():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def console(state, closing):
    return closing(LocalConsole(state, hash_key=KEY)).catch_up()


@pytest.fixture(scope="session")
def new_postgres_database():
    with Postgres() as postgres:
        yield postgres.new_database


@pytest.fixture(scope="module")
def browser():
    """For a module and no longer, since Playwright keeps an event loop running in this thread."""
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium-headless-shell"))


@pytest.fixture
def open_page(browser, closing):
    """Gives a tab on a console. A script's error, or what its security policy stops, fails the test."""
    faults = []

    def open_page(console, role=None, name=None):
        context = closing(browser.new_context(base_url=console.url, viewport={"width": 1366, "height": 768}))
        context.set_default_timeout(60_000)
        cookies = console.cookie(name or role, role) if role else {}
        context.add_cookies(
            [{"name": key, "value": value, "url": console.url} for key, value in cookies.items()]
        )
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append("a script opened a dialog"))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        return page

    yield open_page
    assert not faults
