"""Finds the first answer to an id that the gateway no longer holds, but that its scorer has decided."""

import threading
from queue import Empty, SimpleQueue

from ..kafka.cluster import Cluster
from ..kafka.errors import KafkaError
from ..kafka.reader import Reader
from ..kafka.records import Record
from ..messages.answers import DECIDED_BEFORE, decided_at, id_part
from .pending_requests import PendingRequests

_CLOCK_SLACK_MS = 1_000  # a topic may be stamped with the broker's time, and not the scorer's
_LONGEST_COMMIT_MS = 60_000


class FirstAnswers:
    """A scorer says when it decided the id, so only a moment of the answers topic has to be read.

    That is done on a thread of its own, until the cluster is closed. If it fails, `error` holds the cause.
    """

    def __init__(self, cluster: Cluster, pending: PendingRequests) -> None:
        self.error: Exception | None = None
        self._pending = pending
        self._reader = Reader(cluster, cluster.topics.answers, fetch_max_wait_ms=1)
        self._notices: SimpleQueue[Record] = SimpleQueue()
        closed = threading.Event()
        threading.Thread(target=self._run, args=(closed,), daemon=True, name="first answers").start()
        cluster.callback(closed.set)

    def look_for(self, notice: Record) -> None:
        """Take a scorer's notice that an id has been decided before."""
        self._notices.put(notice)

    def _run(self, closed: threading.Event) -> None:
        while not closed.is_set():
            try:
                self._answer(self._notices.get(timeout=1))
            except (Empty, KafkaError):  # its request gets the fallback, and can be made again
                continue
            except Exception as error:
                self.error = error

    def _answer(self, notice: Record) -> None:
        key = notice.key or b""
        if not self._pending.is_awaited(key):
            return
        first = self._first_answer(notice, id_part(key))
        if first and first.key and first.value:
            self._pending.deliver(first.key, first.value)
        self._pending.deliver(key, DECIDED_BEFORE)  # to whoever still waits, with other fields

    def _first_answer(self, notice: Record, id: bytes) -> Record | None:
        moment = decided_at(notice)
        if moment is None:
            return None
        start = self._reader.offset_at(0, moment - _CLOCK_SLACK_MS)
        if start is None:
            return None
        for records in self._reader.read(0, start, notice.offset):
            for record in records[records.key_starts_with(id)]:
                if record.value:
                    return record
            if records.timestamp.min() > moment + _LONGEST_COMMIT_MS:
                break
        return None
