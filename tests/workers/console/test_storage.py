"""The database, on SQLite and on PostgreSQL."""

import random
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing as closed_after

import pandas as pd
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

from streamcs.columns.units import DAY, MINUTE
from streamcs.errors import InputError
from streamcs.records.standing_label import Verdict
from streamcs.store.state_file import StateFile
from streamcs_workers.console.accounts import people
from streamcs_workers.console.accounts.people import Role
from streamcs_workers.console.server import open_database
from streamcs_workers.console.storage import audit, index, outbox, queue, readings, tables, verdicts
from streamcs_workers.console.storage.database import VERSION_TABLE, Database
from streamcs_workers.console.storage.keys import entities_named, id_hash_of, unsigned
from streamcs_workers.console.storage.payments import Payments
from streamcs_workers.console.storage.queue import Filters, Queue
from streamcs_workers.console.storage.review_cases import BACKLOG
from streamcs_workers.console.storage.verdicts import Submission
from streamcs_workers.errors import Failure
from streamcs_workers.timing import wall_time
from tests.harness.console import LocalConsole
from tests.harness.processes import ROOT
from tests.harness.shop import KEY, score
from tests.states import verdicts_in


@pytest.fixture(params=["0.3", "0.4"])
def golden(request):
    return ROOT / "tests/golden" / request.param


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "console.db")
    return request.getfixturevalue("new_postgres_database")()


@pytest.fixture
def new_console(state, location, closing):
    return lambda: closing(LocalConsole(state, hash_key=KEY, console_database=location))


@pytest.fixture
def console(new_console):
    return new_console().catch_up()


def cases_in(console, **filters):
    with console.database.reading() as connection:
        return Queue(connection, "ana", Filters(**filters), console.progress().now).cases(10_000)


def assert_queue_is(console, reviews):
    """A case for each card, in the order of their expected losses, and totals to match."""
    expected = reviews.groupby("card").agg(
        risk=("risk", "sum"), payments=("id", "size"), amount=("amount", "sum")
    )
    expected = expected.sort_values("risk", ascending=False)
    cases = cases_in(console)
    assert [case.risk for case in cases] == pytest.approx(list(expected.risk))
    assert sorted((case.title, case.payments) for case in cases) == sorted(
        (f"***{card[-4:]}", payments) for card, payments in expected.payments.items()
    )
    with console.database.reading() as connection:
        backlog = BACKLOG.get(connection)
    assert (backlog.cases, backlog.payments) == (len(expected), len(reviews))
    assert backlog.amount_in_cents == round(100 * reviews.amount.sum())
    assert backlog.risk_in_cents == pytest.approx(100 * reviews.risk.sum(), abs=len(expected) / 2)


def give(console, token, ids, verdict, person="ana", note=""):
    with console.database.writing() as connection:
        payments = Payments(connection).with_ids([id_hash_of(console.schema, id) for id in ids])
        submission = Submission(token, person, verdict, note, verdicts.latest_number(connection))
        return verdicts.give(connection, submission, list(payments.values()))


def rows_in(console, table):
    with console.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_the_migrations_make_the_tables_that_the_code_uses(location):
    with closed_after(Database(location)) as database, database.reading() as connection:
        assert (
            compare_metadata(
                MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}), tables.metadata
            )
            == []
        )


def test_a_database_from_a_newer_release_is_refused(location):
    with closed_after(Database(location)) as database, database.writing() as connection:
        connection.execute(text("UPDATE streamcs_version SET version_num = '1000'"))
    with pytest.raises(Failure, match="newer release"):
        Database(location)


def test_a_database_serves_one_source(console):
    with pytest.raises(InputError, match="the console's for daily files"):
        open_database(console.settings, state=None)


def test_the_queue_has_the_scored_days_reviews_and_its_filters_choose_among_them(console, shop):
    assert_queue_is(console, shop.reviews)
    cases = cases_in(console)
    assert max(case.payments for case in cases) > 1
    assert cases_in(console, least_risk=cases[4].risk) == cases[:5]
    by_rule = cases_in(console, raised_by="large")
    assert len(by_rule) == shop.reviews[shop.reviews.amount > 900].card.nunique()
    assert by_rule == cases_in(console, raised_by=queue.ANY_RULE)
    by_model = shop.reviews[shop.reviews.amount <= 900].card.nunique()  # a case may be raised by both
    assert len(cases_in(console, raised_by=queue.THE_MODEL)) == by_model > len(cases) - len(by_rule)
    first_seen = shop.reviews.groupby("card").time.min()
    recent = first_seen >= shop.today.time.max() - pd.Timedelta(hours=24)
    assert 0 < len(cases_in(console, within_hours=24)) == recent.sum() < len(cases)
    assert [case.since for case in cases_in(console, order="oldest")] == sorted(case.since for case in cases)


def test_any_payment_is_found_by_its_id_and_by_its_entities(console, shop):
    everything = pd.concat([shop.past, shop.today])
    merchant = everything.merchant.iloc[0]
    with console.database.reading() as connection:
        payments = Payments(connection)
        found = payments.with_ids([id_hash_of(console.schema, id) for id in everything.id])
        as_typed = {one.kind: one for one in reversed(entities_named(console.schema, merchant))}
        as_card, as_merchant = (as_typed[kind].key(console.schema) for kind in (0, 1))
        assert not payments.latest_under(as_card, 10)
        second_page = payments.latest_under(as_merchant, 20, skip=20)
    assert {one.id: one.amount for one in found.values()} == dict(
        zip(everything.id, everything.amount, strict=True)
    )
    assert [one.id for one in second_page] == list(everything.id[everything.merchant == merchant])[::-1][
        20:40
    ]


def test_after_any_verdicts_and_undoings_the_queue_and_the_outbox_agree_with_what_stands(console, shop):
    draw = random.Random(0)
    ids = [*shop.reviews.id[:12], *shop.approved.id[:3]]
    standing = {}  # each submission that has not been undone, in order
    for step in range(40):
        if standing and draw.random() < 0.4:
            token = draw.choice(list(standing))
            with console.database.writing() as connection:
                verdicts.undo(connection, token, "ana", may_undo_others=False)
            del standing[token]
        else:
            standing[str(step)] = (
                draw.sample(ids, draw.randint(1, 4)),
                draw.choice(["fraud", "legitimate", "unsure"]),
            )
            for _click in range(2):
                give(console, str(step), *standing[str(step)])
        latest = {id: verdict for some, verdict in standing.values() for id in some}
        assert_queue_is(console, shop.reviews[~shop.reviews.id.isin(latest)])

        console.follower.deliver()
        delivered = verdicts_in(console.state)
        for id in ids:
            expected = {"fraud": Verdict.FRAUD, "legitimate": Verdict.LEGITIMATE}.get(
                latest.get(id), Verdict.NONE
            )
            assert delivered.get(unsigned([id_hash_of(console.schema, id)]).item(), Verdict.NONE) == expected
    assert rows_in(console, tables.outbox) == 0


def test_analysts_at_two_consoles_never_take_the_same_case(console, new_console):
    consoles = [console, new_console()]
    together = threading.Barrier(8)

    def take(number):
        together.wait()
        with consoles[number % 2].database.writing() as connection:
            return Queue(connection, f"analyst {number}", Filters(), 0).take_next().key

    with ThreadPoolExecutor(8) as threads:
        taken = list(threads.map(take, range(8)))
    assert sorted(taken) == sorted(case.key for case in cases_in(console)[:8])


def test_a_reserved_case_refuses_others_verdicts_until_the_reservation_lapses(console, shop, monkeypatch):
    with console.database.writing() as connection:
        case = Queue(connection, "ben", Filters(), 0).take_next()
        ids = [payment.id for payment in Payments(connection).open_in_case(case.key)]
        assert queue.reserve(connection, case.key, "ana") == "ben"
    with pytest.raises(InputError, match="ben is working on that case"):
        give(console, "first", ids, "fraud")
    assert cases_in(console, show="free")[0] == cases_in(console)[1]

    monkeypatch.setattr(queue, "wall_time", lambda: wall_time() + 11 * MINUTE)
    with console.database.writing() as connection:
        assert Queue(connection, "ana", Filters(), 0).take_next().key == case.key
    assert give(console, "second", ids, "fraud") == len(ids)


def test_two_consoles_that_index_at_once_take_each_decision_in_once(new_console, shop):
    consoles = [new_console(), new_console()]
    consoles[0].follower.index()
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(LocalConsole.catch_up, consoles))
    assert rows_in(consoles[0], tables.payments) == len(shop.past) + len(shop.today)
    assert_queue_is(consoles[1], shop.reviews)


def test_the_index_follows_a_new_day_an_undone_one_and_a_rebuild_and_verdicts_stay(console, shop):
    judged, charged_back = shop.reviews.id.iloc[:2]
    give(console, "token", [judged], "legitimate", note="a\0note")
    still_open = shop.reviews[shop.reviews.id != judged]

    decided = shop.tomorrow.merge(
        score(console.state, shop.tomorrow, [charged_back])[["id", "risk", "alert"]]
    )
    next_day = pd.concat([still_open[still_open.id != charged_back], decided[decided.alert == 1]])
    assert_queue_is(console.catch_up(), next_day)
    assert console.progress().payments == rows_in(console, tables.payments)  # none was read twice

    StateFile(console.state).undo()
    assert_queue_is(console.catch_up(), still_open)
    assert rows_in(console, tables.payments) == len(shop.past) + len(shop.today)

    console.client("admin").post("/index/rebuild")
    assert not cases_in(console)
    assert_queue_is(console.catch_up(), still_open)
    with console.database.reading() as connection:
        assert verdicts.of_submission(connection, "token")[0].note == "a\N{REPLACEMENT CHARACTER}note"


def test_the_index_expires_with_the_log(console, shop):
    first_kept = shop.today.time.max().floor("D") - pd.Timedelta(days=1)
    progress = console.progress()
    news = console.source.news(progress.position)._replace(kept_since=first_kept.value // 1000 + DAY // 2)
    index.take_in(console.database, console.schema, progress, news)
    kept = shop.today[shop.today.time >= first_kept]
    assert rows_in(console, tables.payments) == len(kept)
    rule_hits = (kept.amount > 900).sum()
    assert rows_in(console, tables.search_keys) == 3 * len(kept) + rule_hits
    assert_queue_is(console, shop.reviews[shop.reviews.time >= first_kept])


def test_each_schemas_golden_file_opens_whole(golden, tmp_path):
    with closed_after(sqlite3.connect(tmp_path / "console.db")) as old:
        old.executescript((golden / "console.sql").read_text())
    with closed_after(Database(tmp_path / "console.db")) as database, database.reading() as connection:
        assert (
            compare_metadata(
                MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}), tables.metadata
            )
            == []
        )
        ana = people.find(connection, "ana")
        assert ana.role == Role.ADMIN and people.has_password(ana, "a golden password")
        given = verdicts.latest(connection, 10, None, "", "")
        assert [(one.verdict, one.note, one.undone_by) for one in given] == [
            ("legitimate", "A slip.", "ana"),
            ("fraud", "Confirmed by phone.", None),
        ]
        assert [one.verdict for one in outbox.oldest(connection)] == ["legitimate", "withdrawn"]
        assert audit.latest(connection, 1)[0].event == "verdict undone"
        assert readings.latest(connection).books.ledger["pending_transactions"] == 10
        first = Queue(connection, "ana", Filters(), 0).cases(1)[0]
        assert Payments(connection).with_ids([first.id_hash])[first.id_hash].amount > 0
        assert Payments(connection).review_of(first.id_hash).details.rule == "large"


def test_the_golden_files_beside_a_state_open(golden, tmp_path, closing):
    for file in golden.glob("console.state*"):
        shutil.copy(file, tmp_path)
    console = closing(LocalConsole(tmp_path / "console.state", hash_key="golden"))
    assert list(verdicts_in(console.state).values()) == [Verdict.FRAUD]
    assert console.source.books().ledger["pending_recovered"] > 0
    with console.source.change_log() as log:
        assert [(change.head.author, change.head.reason) for change in log.history] == [
            ("", ""),
            ("ana", "Stolen."),
        ]


def test_a_console_carries_on_with_a_releases_database_and_state(golden, tmp_path, closing):
    for file in golden.glob("console.state*"):
        shutil.copy(file, tmp_path)
    with closed_after(sqlite3.connect(tmp_path / "console.state.console")) as old:
        old.executescript((golden / "console.sql").read_text())
        (open_reviews,) = old.execute("SELECT count(*) FROM reviews WHERE is_open").fetchone()
    console = closing(LocalConsole(tmp_path / "console.state", hash_key="golden")).catch_up()
    assert rows_in(console, tables.payments) == 10
    assert sorted(verdicts_in(console.state).values()) == [Verdict.NONE, Verdict.FRAUD]

    cases = cases_in(console)
    assert sum(case.payments for case in cases) == open_reviews > 0
    with console.database.reading() as connection:
        in_first_case = [payment.id for payment in Payments(connection).open_in_case(cases[0].key)]
    console.client("admin", "ana").post("/verdicts", data=console.verdict_form(in_first_case, "fraud"))
    assert len(cases_in(console)) == len(cases) - 1
