"""Checkouts that ask the gateway during a fault run, and a record of what each was told."""

import random
import threading
from collections import defaultdict
from http.client import HTTPException

_CALLERS = 3


class Callers:
    """As the manual says, one that gets no reply, or a fallback that is not accepted, asks again.

    Now and then one asks again anyway, and acts on the later reply.
    """

    def __init__(self, site, traffic, gateways, seed, pause=0.8):
        """`gateways` is a list of the gateways that are running, which others may change."""
        self._traffic = traffic
        self._pause = pause
        self._gateways = gateways
        self._random = random.Random(seed)
        self._stopping = threading.Event()
        self._is_over = False
        self._threads = [threading.Thread(target=self._run, daemon=True) for _ in range(_CALLERS)]
        site.callback(self._abandon)
        self.replies = defaultdict(list)  # by id, in order

    def start(self):
        for thread in self._threads:
            thread.start()

    def stop(self):
        """Each finishes with its payment first."""
        self._stopping.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()

    def ask(self, record):
        """Until a reply stands."""
        while not self._is_over:
            try:
                status, reply = self._random.choice(self._gateways).post("/v1/transactions", record)
            except (OSError, HTTPException, ValueError):
                status, reply = None, {}
            assert status in (None, 200, 408, 503), reply
            if status == 200:
                self.replies[record["id"]].append(reply)
                if reply.get("accepted", True):
                    return
            threading.Event().wait(self._pause)

    def _run(self):
        while not self._stopping.wait(self._pause):
            record = self._traffic.for_a_caller()
            self.ask(record)
            if self._random.random() < 0.25:
                self._stopping.wait(self._random.random() * 6 * self._pause)
                self.ask(record)

    def _abandon(self):
        self._is_over = True
        self._stopping.set()
