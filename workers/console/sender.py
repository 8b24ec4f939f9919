"""Sends alerts, verdicts and incidents to the shop's URL: each at least once, and a payment's in order."""

import logging
from contextlib import suppress

import msgspec

from ..errors import Failure
from ..timing import Every, wall_time
from ..webhooks.events import Webhook, alert_created, incident_events
from ..webhooks.receiver import Receiver
from .sources.source import DecisionSource
from .storage import webhooks
from .storage.database import Database
from .storage.webhooks import SENDING

_log = logging.getLogger(__name__)
_AT_ONCE = 16


class Sender:
    """It follows the source by a position of its own, so a rebuilt index sends nothing again.

    The first sender begins at the moment when it is made.
    """

    def __init__(self, database: Database, source: DecisionSource, receiver: Receiver) -> None:
        self._database = database
        self._source = source
        self._receiver = receiver
        self._collected_at = 0
        self._time_to_collect = Every(0.5)
        self._time_to_warn = Every(60)
        self._time_to_expire = Every(3_600)
        with database.writing() as connection:
            sending = SENDING.get(connection)
            SENDING.put(connection, msgspec.structs.replace(sending, is_on=True))
        if not sending.alerts:
            with suppress(Failure):  # or else as soon as the source answers
                self._collect()

    def send(self) -> float:
        """A verdict waits until the alerts of its moment are in, so that it follows its payment's."""
        if self._time_to_collect():
            started = wall_time()
            while self._collect():
                pass
            self._collected_at = started
        with self._database.reading() as connection:
            is_stopped = SENDING.get(connection).gone == self._receiver.fingerprint
            due = [] if is_stopped else webhooks.due(connection, self._collected_at, _AT_ONCE)
        if self._time_to_expire():
            with self._database.writing() as connection:
                webhooks.expire(connection)
        return 0 if due and self._post(due) else 0.5

    def _collect(self) -> bool:
        """Add what is new in the source, and move the position, in one commit. Returns whether more waits."""
        with self._database.reading() as connection:
            before = SENDING.get(connection)
        news = self._source.alerts(before.alerts)
        of_incidents = [event for one in self._source.incidents() for event in incident_events(one)]
        after = msgspec.structs.replace(
            before, alerts=news.position, incidents=[one.id for one in of_incidents]
        )
        events = _alerts_in(news.alerts)
        if before.incidents is not None:
            events += [one for one in of_incidents if one.id not in before.incidents]
        if after != before:
            with self._database.writing() as connection:
                if SENDING.get(connection) == before:
                    webhooks.add(connection, events)
                    SENDING.put(connection, after)
        return news.is_behind

    def _post(self, due: list[webhooks.Waiting]) -> bool:
        """Returns whether any has arrived."""
        tries = list(zip(due, self._receiver.post([one.event for one in due]), strict=True))
        with self._database.writing() as connection:
            arrived = webhooks.remove(
                connection, [one.number for one, outcome in tries if not outcome.trouble]
            )
            for waiting, outcome in tries:
                if outcome.trouble:
                    webhooks.put_off(connection, waiting, outcome.trouble, outcome.seconds_to_wait)
                    if self._time_to_warn():
                        _log.warning("A webhook has not arrived. %s", outcome.trouble)
                if outcome.is_gone:
                    stopped = msgspec.structs.replace(
                        SENDING.get(connection), gone=self._receiver.fingerprint
                    )
                    SENDING.put(connection, stopped)
        return arrived > 0


def _alerts_in(records: list[tuple[bytes, int]]) -> list[Webhook]:
    events = []
    for alert, at in records:
        try:
            events.append(alert_created(alert, at))
        except msgspec.DecodeError:
            _log.error("Skipped a record of the alerts topic that is no alert.")
    return events
