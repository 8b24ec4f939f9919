"""The gateway worker: requests go to the topics, and the scorers' answers come back.

It reads every answer, and on starting the latest ones again, so any gateway can serve a retry.
"""

import atexit
import sys
import threading
import time
from dataclasses import replace
from functools import partial
from queue import Empty

from streamcs.errors import InputError
from streamcs.reading.files.json_records import RecordDecoder
from streamcs.reading.values.text import as_text

from ..feature_sets import FeatureSets
from ..gateway import api
from ..gateway.desk import REMEMBERED, Desk, Ticket
from ..kafka.cluster import Cluster, abandon
from ..kafka.reader import Reader
from ..kafka.records import Records
from ..messages.answers import HEADER, keys_of
from ..messages.dead_letters import DeadLetters
from ..messages.intake import Intake
from ..messages.keys import hashed_key, plain_keys
from ..monitoring.health import Health
from ..monitoring.metrics import GatewayMetrics
from ..settings import WorkerSettings
from ..timing import Every
from .supervision import Worker
from .warm_up import warm_up

_SECONDS_BETWEEN_SENDS = 0.01  # parsing and sending several requests costs little more than one


class GatewayLoop:
    def __init__(self, desk: Desk, cluster: Cluster, health: Health, metrics: GatewayMetrics) -> None:
        self._desk, self._health, self._metrics, self._topics = desk, health, metrics, cluster.topics
        self._schema = schema = FeatureSets(cluster).schema
        # A retry is known by its id, so a record must have one.
        settings = replace(cluster.settings, id=schema.id, registry_url=None)
        self._intake = Intake(schema, settings, health.pause, sum(schema.entities[:1], ()))
        self._ids, self._partitions = (
            RecordDecoder([settings.label_id or schema.id], takes_updates=True),
            cluster.partitions(self._topics.transactions),
        )
        self._producer = cluster.new_producer(linger_ms=0, max_block_ms=2_000)
        cluster.callback(abandon, self._producer)
        for topic in (self._topics.transactions, self._topics.labels):
            self._producer.partitions_for(topic)
        warm_up(health.beat)
        self._answers = Reader(cluster, self._topics.answers, health.beat)
        (start,), (end,) = self._answers.starts(), self._answers.ends()
        for records in self._answers.read(0, max(start, end - REMEMBERED), end):
            self._hand_out(records)
        self._answers.follow({0: end})
        self._time_to_check, self._error, closed = Every(1), list[Exception](), threading.Event()
        threading.Thread(target=self._send_requests, args=(closed,), daemon=True, name="requests").start()
        cluster.callback(closed.set)
        health.not_ready = None

    def step(self) -> None:
        if self._error:
            raise self._error[0]
        if fetch := self._answers.poll(0.05).get(0):
            self._hand_out(fetch.records)
        # Asking whether the broker is there would hold up the answers, so it waits for a quiet moment.
        if fetch or (self._health.idle_seconds > 2 and self._time_to_check()):
            is_up = bool(fetch) or self._answers.lags() is not None
            self._health.not_ready = None if is_up else "Kafka does not answer"
            if is_up:
                self._health.beat()

    def finish(self) -> None:
        """The requests that have come get their answers."""
        self._desk.on_closing()
        until = time.monotonic() + 2
        while self._desk.is_busy and time.monotonic() < until:
            self.step()

    def _hand_out(self, records: Records) -> None:
        for key, answer in zip(records.key.to_pylist(), records.value.to_pylist(), strict=True):
            self._desk.hand_out(key, answer)

    def _send_requests(self, closed: threading.Event) -> None:
        """Those that came while the last were being sent are parsed together."""
        queue = self._desk.queue
        while not closed.is_set():
            try:
                tickets = [queue.get(timeout=0.2), *(queue.get_nowait() for _ in range(queue.qsize()))]
                for send, is_label in ((self._send_transactions, False), (self._send_labels, True)):
                    if some := [one for one in tickets if one.is_label == is_label and not one.reply.done()]:
                        send(some, Records.of_values([ticket.body for ticket in some]))
                closed.wait(_SECONDS_BETWEEN_SENDS)
            except Empty:
                continue
            except Exception as error:
                self._error.append(error)
                return

    def _send_transactions(self, tickets: list[Ticket], records: Records) -> None:
        rows, dead_letters = self._intake.transactions(records)
        if not (tickets := _readable(tickets, dead_letters)):
            return
        homes: list[tuple[bytes, int | None]] = [(key, None) for key in plain_keys(rows, self._schema)]
        if self._topics.source:
            hashes = zip(rows.entities[:, 0].tolist(), rows.id_hash.tolist(), strict=True)
            homes = [hashed_key(card or id, self._partitions) for card, id in hashes]
        for ticket, id, (key, partition) in zip(tickets, keys_of(rows.id_hash), homes, strict=True):
            if self._desk.awaits(ticket, id):
                sent = self._producer.send(self._topics.transactions, ticket.body, key, [HEADER], partition)
                sent.add_callback(lambda _, ticket=ticket: setattr(ticket, "is_accepted", True))
                sent.add_errback(self._error.append)

    def _send_labels(self, tickets: list[Ticket], records: Records) -> None:
        _, dead_letters = self._intake.labels(records)
        if not (tickets := _readable(tickets, dead_letters)):
            return
        ids = as_text(*self._ids.decode(dead_letters.others.value).fields.values()).to_pylist()
        for ticket, id in zip(tickets, ids, strict=True):
            sent = self._producer.send(self._topics.labels, ticket.body, id.encode())
            sent.add_callback(lambda _, ticket=ticket: ticket.close(202, b"{}"))
            sent.add_errback(self._error.append)


def _readable(tickets: list[Ticket], dead_letters: DeadLetters) -> list[Ticket]:
    details = {row: detail for row, _, detail in dead_letters.rejects}
    for row, detail in details.items():
        tickets[row].close(422, detail)
    return [ticket for row, ticket in enumerate(tickets) if row not in details]


def worker(settings: WorkerSettings) -> Worker:
    if not settings.gateway_token:
        raise InputError("The gateway needs a token for its callers. Set STREAMCS_GATEWAY_TOKEN.")
    sys.setswitchinterval(0.001)  # a request passes through four threads
    desk, metrics = Desk(), GatewayMetrics()
    serving = api.serving(api.build(settings, desk, metrics), settings)
    desk.on_closing = partial(setattr, serving.__enter__(), "should_exit", True)
    atexit.register(serving.__exit__, None, None, None)
    return Worker(metrics, partial(GatewayLoop, desk, metrics=metrics))
