"""Where requests wait, between the server's thread and Kafka's."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue

from ..messages.answers import DECIDED_BEFORE

REMEMBERED = 100_000  # answers


class Ticket:
    """One request. Its reply is a status and a body, or a sentence for an error."""

    def __init__(self, body: bytes, *, is_label: bool) -> None:
        self.body, self.is_label, self.key, self.is_accepted = body, is_label, b"", False
        self.reply: Future[tuple[int, bytes | str]] = Future()

    def close(self, status: int, body: bytes | str) -> None:
        with suppress(InvalidStateError):  # its deadline has passed
            self.reply.set_result((status, body))


class Desk:
    def __init__(self) -> None:
        self.queue: SimpleQueue[Ticket] = SimpleQueue()
        self._answers: OrderedDict[bytes, bytes] = OrderedDict()
        self._waiting: dict[bytes, set[Ticket]] = {}
        self._lock = threading.Lock()
        self.on_closing: Callable[[], None] = lambda: None

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting) or not self.queue.empty()

    def awaits(self, ticket: Ticket, key: bytes) -> bool:
        """False if it needs no answer, or has one already."""
        with self._lock:
            if ticket.reply.done():
                return False
            if key in self._answers:
                ticket.close(200, self._answers[key])
                return False
            ticket.key = key
            self._waiting.setdefault(key, set()).add(ticket)
            return True

    def hand_out(self, key: bytes, answer: bytes) -> None:
        with self._lock:
            if answer != DECIDED_BEFORE:
                self._answers.setdefault(key, answer)
            for ticket in self._waiting.pop(key, ()):
                if key in self._answers:
                    ticket.close(200, self._answers[key])
                else:
                    ticket.close(
                        409, "This id has been decided, too long ago to answer again. See: streamcs explain"
                    )
            if len(self._answers) > REMEMBERED:
                self._answers.popitem(last=False)

    def leave(self, ticket: Ticket) -> None:
        with self._lock:
            ticket.reply.cancel()
            (others := self._waiting.get(ticket.key, set())).discard(ticket)
            if not others:
                self._waiting.pop(ticket.key, None)
