"""Makes Kafka clients with the user's settings, and closes them together."""

import logging
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError, TopicAuthorizationFailedError

from streamcs.errors import InputError
from streamcs.limits import LOG_BYTES

from ..errors import Failure, Unreachable
from ..settings import WorkerSettings
from .client_settings import passed_through, refuse_unsupported_brokers, security_options
from .failover import Consumer
from .long_fetches import Rest
from .producer import Producer
from .records import Headers
from .socket_reads import Selector
from .topic_names import Topics

TIMEOUT_SECONDS = 30
TIMEOUT_MS = TIMEOUT_SECONDS * 1000
_FETCH_BYTES = 16 << 20
FETCHING = {
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
    "auto_offset_reset": "none",
    "fetch_max_bytes": _FETCH_BYTES,
    "fetch_max_wait_ms": 100,
    "max_poll_records": 20_000,
}
_SENDS_IN_FLIGHT = 500
# A broker that refuses a client answers and hangs up. If both arrive at once, the client drops the answer.
_SIGNS_OF_REFUSAL = ("Authentication", "socket disconnected", "Connection reset", "Broken pipe", "EOF")
_SETTINGS_TO_CHECK = {
    "PLAINTEXT": "security_protocol",
    "SSL": "security_protocol, ssl_certfile and ssl_keyfile",
    "SASL_PLAINTEXT": "security_protocol, sasl_mechanism, sasl_username and the password",
    "SASL_SSL": "security_protocol, sasl_mechanism, sasl_username and the password",
}


class Message(NamedTuple):
    """A record to be written. The fields are in the order of the producer's `send`."""

    topic: str
    value: bytes | None
    key: bytes | None = None
    headers: Headers | None = None
    partition: int | None = None


class _LastClientError(logging.Handler):
    """Keeps the last error that the client logged, to explain a failure. Its other lines are dropped."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if "Authentication" in self.text:  # the dropped connection that follows a refused login says less
            return
        for argument in record.args or ():
            is_noise = re.search("Timeout|TimedOut|NodeNotReady|Cancelled", repr(argument))
            if isinstance(argument, Exception) and not is_noise:
                self.text = str(argument)


_last_error = _LastClientError(logging.WARNING)
logging.getLogger("kafka").addHandler(_last_error)
logging.getLogger("kafka").propagate = False


class Cluster(ExitStack):
    """One deployment's connection to Kafka. Leaving the `with` block closes every client that it made."""

    def __init__(self, settings: WorkerSettings) -> None:
        super().__init__()
        self.settings = settings
        self.topics = Topics.of(settings)
        self.rest = Rest()
        refuse_unsupported_brokers(settings)
        self._producers: list[Producer] = []  # those that last as long as the connection
        self._passed_through = passed_through(settings)
        self._shared_options = {
            "bootstrap_servers": list(settings.brokers),
            "client_id": settings.prefix,
            "bootstrap_timeout_ms": 10_000,
            "reconnect_backoff_max_ms": 1_000,
            "metrics_enabled": False,
            "selector": Selector,
            "allow_auto_create_topics": False,
            **security_options(settings),
        }

    def consumer(self, **options: Any) -> KafkaConsumer:
        """A new consumer, whose polls give `Records`."""
        consumer = self._connect(Consumer, FETCHING | options)
        self.callback(_quietly, lambda: consumer.close(autocommit=False, timeout_ms=2_000))
        self.rest.add(consumer.long_fetches)
        return consumer

    def new_producer(self, **options: Any) -> Producer:
        """A new producer. The caller closes it, with `abandon`."""
        defaults = {
            "enable_idempotence": self.settings.delivery == "exactly-once",
            "max_in_flight_requests_per_connection": 1,
            "batch_size": LOG_BYTES,  # a broker hands out whole batches
            "max_request_size": 8 * LOG_BYTES,  # a request costs far more than its bytes
            "linger_ms": 100,  # every batch of work ends in a flush
            "max_block_ms": TIMEOUT_MS,
            "retry_backoff_ms": 20,
        }
        producer: Producer = self._connect(Producer, defaults | options)
        return producer

    def lasting_producer(self, **options: Any) -> Producer:
        """A new producer that is closed with the cluster, and that `check_producers` watches."""
        producer = self.new_producer(**options)
        self.callback(abandon, producer)
        self._producers.append(producer)
        return producer

    def check_producers(self) -> None:
        """Raise the error of a lasting producer that can send no more. Only a new connection cures that."""
        for producer in self._producers:
            if error := producer.failure:
                raise error

    @cached_property
    def producer(self) -> KafkaProducer:
        """The producer for what is written outside a transaction."""
        return self.lasting_producer(compression_type="lz4")

    @cached_property
    def admin(self) -> KafkaAdminClient:
        admin = self._connect(KafkaAdminClient, {})
        self.callback(_quietly, admin.close)
        return admin

    def send(self, messages: Iterable[tuple[Any, ...]]) -> list[int]:
        """Write each `Message` outside any transaction, wait for them all, and return their offsets."""
        offsets = []
        futures = (self.producer.send(*message) for message in messages)
        while in_flight := list(islice(futures, _SENDS_IN_FLIGHT)):  # the client's buffer is unbounded
            self.producer.flush(TIMEOUT_SECONDS)
            offsets += [future.get(TIMEOUT_SECONDS).offset for future in in_flight]
        return offsets

    def has(self, topic: str) -> bool:
        (description,) = self.admin.describe_topics([topic])
        return bool(description["partitions"])

    def partitions(self, topic: str) -> int:
        """How many partitions a topic has. A topic that is missing or forbidden is a `Failure`."""
        (description,) = self.admin.describe_topics([topic])
        if description["error_code"] == TopicAuthorizationFailedError.errno:
            raise Failure(f"This user has no ACL for the topic {topic}. Grant those in docs/security.md.")
        if not description["partitions"]:
            raise Failure(f"The topic {topic} does not exist. Run: streamcs topics create")
        return len(description["partitions"])

    def id_of(self, topic: str) -> str:
        """A topic that was deleted and made again has another."""
        (description,) = self.admin.describe_topics([topic])
        return str(description.get("topic_id"))

    def require(self, *topics: str | None) -> None:
        """Fail now, and by name, if one of these topics is missing or forbidden."""
        for topic in topics:
            if topic:
                self.partitions(topic)

    def group_id(self, name: str) -> str:
        return f"{self.settings.prefix}.{name}"

    def _connect(self, client_class: Any, options: dict[str, Any]) -> Any:
        options = self._shared_options | options | self._passed_through
        accepted = {key: value for key, value in options.items() if key in client_class.DEFAULT_CONFIG}
        _last_error.text = ""
        try:
            return client_class(**accepted)
        except KafkaError as error:
            cause = _last_error.text or str(error)
            if any(sign in cause for sign in _SIGNS_OF_REFUSAL):
                cause = f"{cause.rstrip('.')}. Check {_SETTINGS_TO_CHECK[self.settings.security_protocol]}."
            brokers = ", ".join(self.settings.brokers)
            raise Unreachable(f"Cannot connect to Kafka at {brokers}: {cause}") from None
        except (ValueError, TypeError) as error:
            kind = type(error).__name__  # the error's text could hold a secret
            raise InputError(f"The brokers or kafka settings cannot be used ({kind}).") from None


def large_fetch(partitions: int) -> dict[str, int]:
    """Options for a worker's input: the largest fetch that has room for each of the topic's partitions.

    So none falls far behind, and wide records still fill a poll.
    """
    share = _FETCH_BYTES // partitions
    return {"max_partition_fetch_bytes": min(max(share, LOG_BYTES), _FETCH_BYTES // 4)}


def abandon(producer: KafkaProducer) -> None:
    """Close without sending what is left. `close` itself raises, and stays open, if it cannot flush."""
    try:
        producer.close(timeout=0.5)
    except KafkaError:
        producer._sender.force_close()
        producer._closed = True


def _quietly(close: Callable[[], None]) -> None:
    with suppress(KafkaError):
        close()
