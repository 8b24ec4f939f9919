"""The gateway worker: requests go to the topics, and the scorers' answers come back.

It reads every answer, and on starting the latest ones again, so any gateway can serve a retry.
"""

import time

from streamcs.errors import InputError

from ...errors import Unreachable
from ...feature_sets import FeatureSets
from ...gateway import pending_requests
from ...gateway.first_answers import FirstAnswers
from ...gateway.http_side import HttpSide, settings_for_requests
from ...gateway.pending_requests import PendingRequests
from ...gateway.sender import Sender
from ...kafka.cluster import TIMEOUT_SECONDS, Cluster
from ...kafka.reader import Reader
from ...kafka.records import Records
from ...messages import heartbeats
from ...monitoring.health import Health
from ...monitoring.metrics import GatewayMetrics
from ...rules.follower import RuleFollower
from ...settings import WorkerSettings
from ...timing import Every
from ..loop.supervision import Worker
from ..loop.warm_up import warm_up

_SECONDS_TO_FINISH = 2


class GatewayLoop:
    """The gateway on one connection to Kafka. It is ready while every partition has a live scorer."""

    def __init__(
        self, cluster: Cluster, health: Health, metrics: GatewayMetrics, http: HttpSide | None
    ) -> None:
        features = FeatureSets(cluster)
        settings = settings_for_requests(cluster.settings, features.schema)
        self._health = health
        self._rules = RuleFollower(cluster, features, metrics, health.beat)
        self._answers = Reader(cluster, cluster.topics.answers, health.beat)
        self._scorers = heartbeats.HeartbeatWatch(cluster.partitions(cluster.topics.transactions))
        self._time_for_rules = Every(0.1)
        self._time_to_check = Every(1)
        warm_up(health.beat)
        self.http = http or HttpSide(features.schema, settings, metrics, PendingRequests())
        self._update_rules()
        self._first_answers = FirstAnswers(cluster, self.http.pending)
        self._recall_answers()
        self._sender = Sender(cluster, self.http.pending, features.schema, settings)
        self._broker_heard_at = time.monotonic()
        self.http.server.start()

    def step(self, seconds: float = 0.5) -> None:
        """An answer ends the wait at once."""
        error = self._sender.error or self._first_answers.error
        if error:
            raise error
        for fetch in self._answers.poll(seconds).values():
            self._deliver(fetch.records)
            self._scorers.hear(fetch.records)
            self._broker_heard_at = time.monotonic()
        if self._time_for_rules():
            self._update_rules()
        self._check_broker()
        self._health.beat()
        silent = self._scorers.silent_partitions()
        self._health.not_ready = f"no scorer answers for the partitions {silent}" if silent else None

    def finish(self) -> None:
        """Take no more requests, and answer those that have come."""
        self.http.server.close()
        until = time.monotonic() + _SECONDS_TO_FINISH
        while self.http.pending.is_busy and time.monotonic() < until:
            self.step(0.1)
        self.http.server.wait_until_closed()

    def _check_broker(self) -> None:
        """Asking whether the broker is there would hold up the answers, so it waits for a quiet moment."""
        silent_seconds = time.monotonic() - self._broker_heard_at
        if silent_seconds > heartbeats.SECONDS_BETWEEN + 1 and self._time_to_check():
            if self._answers.lags() is not None:
                self._broker_heard_at = time.monotonic()
            elif silent_seconds > TIMEOUT_SECONDS:
                raise Unreachable(f"Kafka has not answered for {TIMEOUT_SECONDS} s.")

    def _recall_answers(self) -> None:
        """Read the latest answers again, and follow the topic from its end."""
        (start,) = self._answers.starts()
        (end,) = self._answers.ends()
        for records in self._answers.read(0, max(start, end - pending_requests.REMEMBERED), end):
            self._deliver(records)
        self._answers.follow({0: end})

    def _deliver(self, records: Records) -> None:
        pending = self.http.pending
        for row, (key, answer) in enumerate(
            zip(records.key.to_pylist(), records.value.to_pylist(), strict=True)
        ):
            if not key or key == heartbeats.KEY:
                continue
            if answer:
                pending.deliver(key, answer)
            elif pending.is_awaited(key):
                (notice,) = records[row : row + 1]
                self._first_answers.look_for(notice)

    def _update_rules(self) -> None:
        with self.http.fallback_rules.lock:
            self._rules.poll()
            self.http.fallback_rules.rulebook = self._rules.rulebook


def worker(settings: WorkerSettings) -> Worker:
    if not settings.gateway_token and not settings.has_a_processor:
        raise InputError("The gateway needs a token for its callers. Set STREAMCS_GATEWAY_TOKEN.")
    metrics = GatewayMetrics()
    http: HttpSide | None = None

    def connect(cluster: Cluster, health: Health) -> GatewayLoop:
        nonlocal http
        loop = GatewayLoop(cluster, health, metrics, http)
        http = loop.http
        return loop

    return Worker(metrics, connect, outlasts_outages=True)
