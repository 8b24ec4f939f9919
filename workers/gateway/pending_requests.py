"""The requests that wait for a driver, the answers that a retry may ask for, and what callers were told.

The server's thread adds requests here, and the driver's threads complete them.
"""

import logging
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from ..kafka.records import Records
from ..messages.answers import DECIDED_BEFORE, id_part
from ..messages.dead_letters import DeadLetters

_log = logging.getLogger(__name__)
_MOST_UNRECORDED = 100_000
REMEMBERED = 100_000  # answers. Older ones are looked for in their topic
CHANGED = "This id belongs to a payment with other fields. Send a changed payment under a new id."


class RefusedRequest(Exception):
    """A request gets this HTTP status, with the reason as its `detail`."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail


class RequestKind(Enum):
    TRANSACTION = auto()
    LABEL = auto()
    PROCESSOR_EVENT = auto()


class PendingRequest:
    """One record. `reply` gets the JSON to answer with, or a `RefusedRequest`."""

    def __init__(self, body: bytes, kind: RequestKind, told: str | None = None) -> None:
        """With `told`, it only records what the caller was told, and its reply says that this is stored."""
        self.body = body
        self.told = told
        self.is_repeat = False  # it was answered from memory
        self.kind = kind
        self.key = b""  # of the answer that it waits for
        self.is_accepted = False  # whether the driver has it
        self.reply: Future[bytes] = Future()

    def accept(self) -> None:
        self.is_accepted = True
        if self.told:
            self.answer(b"")

    def answer(self, body: bytes) -> None:
        with suppress(InvalidStateError):  # its deadline has passed
            self.reply.set_result(body)

    def refuse(self, status: int, detail: str) -> None:
        with suppress(InvalidStateError):  # it has its reply already
            self.reply.set_exception(RefusedRequest(status, detail))


class _FirstUse(NamedTuple):
    """The first request with some id, and its answer if that has come."""

    key: bytes
    answer: bytes | None


class PendingRequests:
    """Matches requests with their answers, and remembers the latest answers.

    An answer's key stands for both the id and the body, so only an identical repeat can get it.
    """

    def __init__(self) -> None:
        self._unsent: dict[PendingRequest, None] = {}  # in the order of their arrival
        self._waiting: dict[bytes, set[PendingRequest]] = {}  # by the key of the answer
        self._first_uses: OrderedDict[bytes, _FirstUse] = OrderedDict()  # by the id's part of that key
        self._unrecorded: dict[PendingRequest, None] = {}  # what callers were told, until that is stored
        self._lock = threading.Condition()

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._unsent or self._unrecorded)

    def add(self, request: PendingRequest) -> None:
        with self._lock:
            self._unsent[request] = None
            self._lock.notify()

    def record(self, body: bytes, told: str) -> PendingRequest:
        """Have the driver record what a transaction's caller was told. This is tried until it works."""
        note = PendingRequest(body, RequestKind.TRANSACTION, told=told)
        with self._lock:
            if len(self._unrecorded) >= _MOST_UNRECORDED:
                _log.error("Nothing has been stored for too long. A fallback will be missing from the books.")
                self._drop(next(iter(self._unrecorded)))
            self._unrecorded[note] = None
            self.add(note)
        note.reply.add_done_callback(lambda _: self._drop(note))
        return note

    def send_unrecorded_again(self) -> None:
        """For a new connection: the last one may have lost some."""
        with self._lock:
            self._unsent = self._unrecorded | self._unsent

    def take_unsent(self, seconds: float, most: int | None = None) -> list[PendingRequest]:
        """The first of the requests that are yet to be sent. If there is none, it waits this long for one."""
        with self._lock:
            self._lock.wait_for(lambda: self._unsent, seconds)
            requests = list(islice(self._unsent, most))
            for request in requests:
                del self._unsent[request]
            return requests

    def wait_for_answer(self, request: PendingRequest, key: bytes) -> bool:
        """Returns whether the transaction has to be sent. If not, the request has its reply already."""
        with self._lock:
            if request.reply.done():
                return False
            first = self._first_uses.get(id_part(key))
            if first is None:
                self._remember(_FirstUse(key, answer=None))
            elif first.key != key:
                request.refuse(409, CHANGED)
                return False
            elif first.answer:
                request.is_repeat = True
                request.answer(first.answer)
                return False
            request.key = key
            self._waiting.setdefault(key, set()).add(request)
            return True

    def first_answer(self, key: bytes) -> bytes | None:
        """The answer that an identical request has had, if it is remembered."""
        with self._lock:
            first = self._first_uses.get(id_part(key))
            return first.answer if first and first.key == key else None

    def is_awaited(self, key: bytes) -> bool:
        return key in self._waiting

    def deliver(self, key: bytes, answer: bytes) -> None:
        """Take in a record of the answers topic, whichever gateway asked for it."""
        with self._lock:
            first = self._first_uses.get(id_part(key))
            if first and first.answer:
                if first.key == key:
                    answer = first.answer
            elif answer != DECIDED_BEFORE:
                self._remember(_FirstUse(key, answer))
            for request in self._waiting.pop(key, ()):
                if answer == DECIDED_BEFORE:
                    request.refuse(409, CHANGED)
                else:
                    request.answer(answer)

    def remove(self, request: PendingRequest) -> None:
        """The request has been answered, or its deadline has passed."""
        with self._lock:
            request.reply.cancel()
            self._unsent.pop(request, None)  # nothing takes them while Kafka is down
            others = self._waiting.get(request.key, set())
            others.discard(request)
            if not others:
                self._waiting.pop(request.key, None)

    def _drop(self, note: PendingRequest) -> None:
        with self._lock:
            self._unrecorded.pop(note, None)
            self._unsent.pop(note, None)

    def _remember(self, use: _FirstUse) -> None:
        self._first_uses[id_part(use.key)] = use
        if len(self._first_uses) > REMEMBERED:
            self._first_uses.popitem(last=False)


def of_kind(kind: RequestKind, requests: Sequence[PendingRequest]) -> list[PendingRequest]:
    return [request for request in requests if request.kind == kind]


def as_records(requests: Sequence[PendingRequest]) -> Records:
    return Records.of_values([request.body for request in requests])


def refuse_unreadable(requests: list[PendingRequest], dead_letters: DeadLetters) -> list[PendingRequest]:
    """Answer the requests whose records the intake rejected, and return the others."""
    for reject in dead_letters.rejects:
        request = requests[reject.row]
        if request.kind == RequestKind.LABEL and reject.is_skip:  # such as a dispute that is not about fraud
            request.answer(b"{}")
        request.refuse(422, reject.detail)
    rejected = {reject.row for reject in dead_letters.rejects}
    return [request for row, request in enumerate(requests) if row not in rejected]
