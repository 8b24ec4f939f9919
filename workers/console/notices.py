"""Tells people what needs them: a new incident, an old queue, failing webhooks, and the week's money."""

import logging
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from streamcs.columns.units import DAY, HOUR, MINUTE, moment
from streamcs.ledger.ledger import Ledger
from streamcs.records.incidents import Incident
from streamcs.watching import wording as of_incidents

from ..timing import wall_time
from ..webhooks.channels import Channel, Notice
from .pages import wording
from .pages.periods import Benefit, Period, date_of, day_of
from .sources.source import DecisionSource
from .storage import queue, readings, webhooks
from .storage.database import Database, Fact
from .storage.incidents import INCIDENTS
from .storage.index_progress import PROGRESS
from .storage.review_cases import BACKLOG

_log = logging.getLogger(__name__)
_OLD_QUEUE = DAY
_LONG_FAILURE = HOUR
_BETWEEN_INCIDENTS = 15 * MINUTE  # those that open meanwhile share one notice
_MOST_INCIDENTS_NAMED = 5


class _Told(NamedTuple):
    """The last notice of one kind that a channel has had."""

    at: int
    mark: int  # the notice after it needs a higher one


_TOLD = Fact("told", dict[str, dict[str, _Told]])  # by the channel's fingerprint, and by the kind


class _Due(NamedTuple):
    kind: str
    mark: int
    notice: Notice


class Notices:
    """Each channel is kept track of by itself, so that one that fails makes no other repeat."""

    def __init__(
        self, database: Database, source: DecisionSource, channels: list[Channel], address: str | None
    ) -> None:
        self._database = database
        self._source = source
        self._channels = channels
        self._address = address

    def send(self) -> float:
        seconds = 5
        for channel in self._channels:
            with self._database.reading() as connection:
                told = _TOLD.get(connection).get(channel.fingerprint, {})
                due = list(self._due(connection, told))
            for kind, mark, notice in due:
                if channel.send(notice):
                    self._note(channel, kind, mark)
                else:
                    _log.warning("A notice has not reached %s. It is tried again in a minute.", channel.name)
                    seconds = 60
        return seconds

    def _note(self, channel: Channel, kind: str, mark: int) -> None:
        with self._database.writing() as connection:
            told = _TOLD.get(connection)
            told.setdefault(channel.fingerprint, {})[kind] = _Told(wall_time(), mark)
            _TOLD.put(connection, told)

    def _due(self, connection: Connection, told: dict[str, _Told]) -> Iterator[_Due]:
        def has_rested(kind: str, duration: int) -> bool:
            return kind not in told or wall_time() > told[kind].at + duration

        last_incident = told["incident"].mark if "incident" in told else None
        new = [
            one
            for one in INCIDENTS.get(connection)
            if (one.is_open if last_incident is None else one.opened > last_incident)
        ]
        if new and has_rested("incident", _BETWEEN_INCIDENTS):
            yield _Due("incident", max(one.opened for one in new), self._of_incidents(new))
        if has_rested("queue", DAY) and (notice := self._of_the_queue(connection)):
            yield _Due("queue", 0, notice)
        if has_rested("webhooks", DAY) and (notice := self._of_webhooks(connection)):
            yield _Due("webhooks", 0, notice)
        now = moment(PROGRESS.get(connection).now).astimezone(wording.zone_of(self._source.settings))
        monday = day_of(now.date() - timedelta(now.weekday()))
        is_new_week = "week" not in told or told["week"].mark < monday
        if is_new_week and (notice := self._of_the_week(connection, Period(monday - 7, monday - 1))):
            yield _Due("week", monday, notice)

    def _of_incidents(self, new: list[Incident]) -> Notice:
        lines = [f"Incident {one.id}: {of_incidents.summary_of(one)}" for one in new[:_MOST_INCIDENTS_NAMED]]
        title = of_incidents.title_of(new[0]) if len(new) == 1 else f"{len(new)} incidents have opened"
        return self._notice(title, "\n".join(lines), "/incidents")

    def _of_the_queue(self, connection: Connection) -> Notice | None:
        progress = PROGRESS.get(connection)
        since = queue.oldest_since(connection)
        if since is None or progress.is_behind or progress.now - since < _OLD_QUEUE:
            return None
        backlog = BACKLOG.get(connection)
        text = (
            f"The oldest of {wording.counted(backlog.cases, 'case')} has waited "
            f"{wording.span(progress.now - since)}. "
            f"Their expected loss is {wording.amount(backlog.risk_in_cents / 100)}."
        )
        return self._notice("The queue is growing old", text, "/")

    def _of_webhooks(self, connection: Connection) -> Notice | None:
        backlog = webhooks.backlog(connection)
        if backlog.failing_since is None or wall_time() - backlog.failing_since < _LONG_FAILURE:
            return None
        text = (
            f"{wording.counted(backlog.waiting, 'event')} cannot reach the shop's URL, "
            f"the first for {wording.span(wall_time() - backlog.failing_since)}."
        )
        return self._notice("Webhooks keep failing", text, "/webhooks")

    def _of_the_week(self, connection: Connection, week: Period) -> Notice | None:
        books = readings.latest(connection).books
        totals = week.totals(books)
        payments = totals["transactions"] + totals["unknown"] + totals["pending_transactions"]
        if not payments:
            return None
        benefit = Benefit.of(totals, books)
        ledger = Ledger(totals)
        caught = ledger.money("recovered") + ledger.money("pending_recovered")
        text = (
            f"{wording.counted(payments, 'payment')} had "
            f"{wording.counted(totals['alerts'] + totals['pending_alerts'], 'alert')}, "
            f"among which {wording.amount(caught)} is known as fraud so far. "
            f"The benefit is {wording.amount(benefit.confirmed)} confirmed, "
            f"{wording.amount(benefit.estimated)} estimated and {wording.amount(benefit.pending)} expected. "
            f"All three came to {wording.amount(sum(Benefit.of(week.before.totals(books), books)))} "
            "in the week before."
        )
        first, last = date_of(week.first), date_of(week.last)
        return self._notice(f"The week from {first}", text, f"/money?first={first}&last={last}")

    def _notice(self, title: str, text: str, path: str) -> Notice:
        link = f"\n{self._address}{path}" if self._address else ""
        return Notice(f"streamcs, {self._source.name}: {title}", text + link)
