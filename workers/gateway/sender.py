"""Checks the pending requests and writes them to their topics, on a thread of its own."""

import threading
from dataclasses import replace

from streamcs.schema import Schema

from ..kafka.cluster import Cluster, abandon
from ..messages.answers import answer_key, digest_of, request_headers
from ..messages.intake import TopicIntake
from ..messages.keys import routings
from ..settings import WorkerSettings
from .pending_requests import (
    PendingRequest,
    PendingRequests,
    RequestKind,
    as_records,
    of_kind,
    refuse_unreadable,
)

_SECONDS_BETWEEN_SENDS = 0.003  # parsing and sending several requests costs little more than one


class Sender:
    """Writes the gateway's requests to Kafka.

    It runs until the cluster is closed. If it fails, `error` holds the cause.
    """

    def __init__(
        self, cluster: Cluster, pending: PendingRequests, schema: Schema, settings: WorkerSettings
    ) -> None:
        self.error: Exception | None = None
        self._topics = cluster.topics
        self._pending = pending
        self._schema = schema
        self._hash_key = settings.hash_key
        key_fields = schema.entities[0] if schema.entities else ()
        # A feature that cannot be read is no reason to refuse a request, so none is parsed here.
        without_features = replace(schema, numbers=(), categories=())
        self._intake = TopicIntake(without_features, settings, lambda _: None, key_fields)
        self._partitions = cluster.partitions(self._topics.transactions)
        cluster.require(
            self._topics.labels, self._topics.processor_events if settings.has_a_processor else None
        )
        self._producer = cluster.new_producer(linger_ms=0, max_block_ms=2_000)
        cluster.callback(abandon, self._producer)
        for topic in (self._topics.transactions, self._topics.labels):
            self._producer.partitions_for(topic)  # so that no request waits for the metadata
        pending.send_unrecorded_again()
        closed = threading.Event()
        threading.Thread(target=self._run, args=(closed,), daemon=True, name="requests").start()
        cluster.callback(closed.set)

    def _run(self, closed: threading.Event) -> None:
        try:
            while not closed.is_set():
                requests = self._pending.take_unsent(0.5)
                if not requests:
                    continue
                self._send_transactions(of_kind(RequestKind.TRANSACTION, requests))
                self._send_labels(of_kind(RequestKind.LABEL, requests))
                for request in of_kind(RequestKind.PROCESSOR_EVENT, requests):
                    self._store(request, self._topics.processor_events)
                closed.wait(_SECONDS_BETWEEN_SENDS)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self.error = self.error or error

    def _send_transactions(self, requests: list[PendingRequest]) -> None:
        if not requests:
            return
        transactions, dead_letters = self._intake.transactions(as_records(requests))
        readable = refuse_unreadable(requests, dead_letters)
        if not readable:
            return
        has_rekeyer = bool(self._topics.source)
        id_hashes = transactions.id_hash.tolist()
        destinations = routings(transactions, self._schema, self._partitions, has_rekeyer=has_rekeyer)
        for request, id_hash, (key, partition) in zip(readable, id_hashes, destinations, strict=True):
            digest = digest_of(request.body, self._hash_key)
            if request.told or self._pending.wait_for_answer(request, answer_key(id_hash, digest)):
                headers = request_headers(digest, request.told)
                sent = self._producer.send(self._topics.transactions, request.body, key, headers, partition)
                sent.add_callback(lambda _, request=request: request.accept())
                sent.add_errback(self._fail)

    def _send_labels(self, requests: list[PendingRequest]) -> None:
        if not requests:
            return
        _, dead_letters = self._intake.labels(as_records(requests))
        readable = refuse_unreadable(requests, dead_letters)
        if not readable:
            return
        ids = self._intake.label_ids(dead_letters.others)
        for request, id in zip(readable, ids, strict=True):
            self._store(request, self._topics.labels, id.encode())

    def _store(self, request: PendingRequest, topic: str, key: bytes | None = None) -> None:
        sent = self._producer.send(topic, request.body, key)
        sent.add_callback(lambda _: request.answer(b"{}"))
        sent.add_errback(self._fail)
