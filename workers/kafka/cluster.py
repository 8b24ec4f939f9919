"""Makes Kafka clients with the user's settings, and closes them together."""

import json
import logging
import re
import ssl
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import islice
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError

from streamcs.errors import InputError, suggestion
from streamcs.limits import LOG_BYTES

from ..errors import Failure, Unreachable
from ..settings import WorkerSettings
from .failover import Consumer, Producer
from .oauth import Tokens
from .topic_names import Topics

TIMEOUT_SECONDS = 30
TIMEOUT_MS = TIMEOUT_SECONDS * 1000
FETCHING = {
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
    "auto_offset_reset": "none",
    "fetch_max_bytes": 16 << 20,
    "fetch_max_wait_ms": 100,
    "max_poll_records": 20_000,
}
LARGE_FETCH = {"max_partition_fetch_bytes": 4 << 20}  # so that wide records fill a poll too
_SENDS_IN_FLIGHT = 500
# The guarantees rest on these, so they cannot be passed through.
_OURS = {"acks", "auto_offset_reset", "enable_auto_commit", "group_id", "group_instance_id"}
_OURS |= {"isolation_level", "partition_assignment_strategy", "transactional_id"}
_OURS |= {f"{part}_{way}serializer" for part in ("key", "value") for way in ("", "de")}
# A broker that refuses a client answers and hangs up. If both arrive at once, the client drops the answer.
_HANG_UPS = ("socket disconnected", "Connection reset", "Broken pipe", "EOF")
_SUSPECTS = {
    "PLAINTEXT": "security_protocol",
    "SSL": "security_protocol, ssl_certfile and ssl_keyfile",
    "SASL_PLAINTEXT": "security_protocol, sasl_mechanism, sasl_username and the password",
    "SASL_SSL": "security_protocol, sasl_mechanism, sasl_username and the password",
}


class _LastComplaint(logging.Handler):
    """The client logs every retry. Its last word is kept to explain a failure, and the rest is dropped."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        for cause in (item for item in record.args or () if isinstance(item, Exception)):
            is_noise = re.search("Timeout|TimedOut|NodeNotReady|Cancelled", repr(cause))
            # A refused login is followed by a dropped connection, which says less.
            if not is_noise and "Authentication" not in self.text:
                self.text = str(cause)


_complaint = _LastComplaint(logging.WARNING)
logging.getLogger("kafka").addHandler(_complaint)
logging.getLogger("kafka").propagate = False


class Cluster(ExitStack):
    def __init__(self, settings: WorkerSettings) -> None:
        super().__init__()
        self.settings, self.topics = settings, Topics.of(settings)
        self._passed = _passed_through(settings)
        self._common = {
            "bootstrap_servers": list(settings.brokers),
            "client_id": settings.prefix,
            "bootstrap_timeout_ms": 10_000,
            "reconnect_backoff_max_ms": 1_000,
            "metrics_enabled": False,
            "allow_auto_create_topics": False,
            **_security(settings),
        }

    def consumer(self, **options: Any) -> KafkaConsumer:
        """Its polls give `Records`."""
        consumer = self._connect(Consumer, FETCHING | options)
        self.callback(_quietly, lambda: consumer.close(autocommit=False, timeout_ms=2_000))
        return consumer

    def new_producer(self, **options: Any) -> KafkaProducer:
        """The caller closes it, with `abandon`."""
        ours = {
            "enable_idempotence": self.settings.delivery == "exactly-once",
            "max_in_flight_requests_per_connection": 1,
            "batch_size": LOG_BYTES,  # a broker hands out whole batches
            "max_request_size": 8 * LOG_BYTES,  # a request costs far more than its bytes
            "linger_ms": 100,  # every batch of work ends in a flush
            "max_block_ms": TIMEOUT_MS,
            "retry_backoff_ms": 20,
        }
        return self._connect(Producer, ours | options)

    @cached_property
    def producer(self) -> KafkaProducer:
        """For what is written outside a transaction."""
        producer = self.new_producer(compression_type="lz4")
        self.callback(abandon, producer)
        return producer

    @cached_property
    def admin(self) -> KafkaAdminClient:
        admin = self._connect(KafkaAdminClient, {})
        self.callback(_quietly, admin.close)
        return admin

    def send(self, messages: Iterable[tuple[Any, ...]]) -> list[int]:
        """Each is a topic and a value, and maybe a key, headers and a partition. Returns their offsets."""
        offsets, sends = [], (self.producer.send(*message) for message in messages)
        while some := list(islice(sends, _SENDS_IN_FLIGHT)):  # the client's buffer is unbounded
            self.producer.flush(TIMEOUT_SECONDS)
            offsets += [future.get(TIMEOUT_SECONDS).offset for future in some]
        return offsets

    def has(self, topic: str) -> bool:
        return bool(self.admin.describe_topics([topic])[0]["partitions"])

    def partitions(self, topic: str) -> int:
        (described,) = self.admin.describe_topics([topic])
        if not described["partitions"]:
            raise Failure(
                f"The topic {topic} does not exist, or this user may not see it. Run: streamcs topics create"
            )
        return len(described["partitions"])

    def _connect(self, client: Any, options: dict[str, Any]) -> Any:
        known = client.DEFAULT_CONFIG
        config = {
            key: value for key, value in (self._common | options | self._passed).items() if key in known
        }
        _complaint.text = ""
        try:
            return client(**config)
        except KafkaError as error:
            cause = _complaint.text or str(error)
            if any(sign in cause for sign in (*_HANG_UPS, "Authentication")):
                cause = f"{cause.rstrip('.')}. Check {_SUSPECTS[self.settings.security_protocol]}."
            raise Unreachable(
                f"Cannot connect to Kafka at {', '.join(self.settings.brokers)}: {cause}"
            ) from None
        except (ValueError, TypeError) as error:
            raise InputError(
                f"The brokers or kafka settings cannot be used ({type(error).__name__})."
            ) from None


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


def _security(settings: WorkerSettings) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": settings.security_protocol}
    if settings.security_protocol.startswith("SASL"):
        if settings.sasl_mechanism.startswith(("PLAIN", "SCRAM", "OAUTHBEARER")) and not (
            settings.sasl_username and settings.sasl_password
        ):
            raise InputError(
                "SASL needs sasl_username, and STREAMCS_SASL_PASSWORD or STREAMCS_SASL_PASSWORD_FILE."
            )
        if settings.sasl_mechanism == "OAUTHBEARER":
            options["sasl_oauth_token_provider"] = tokens = Tokens(settings)
            tokens.token()  # here a refusal can be explained, which on the client's thread it cannot
        if settings.sasl_mechanism == "AWS_MSK_IAM":
            _check_aws(settings)
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password
    if settings.security_protocol.endswith("SSL"):
        try:
            options["ssl_context"] = context = ssl.create_default_context(cafile=settings.ssl_cafile)
            if settings.ssl_certfile:
                context.load_cert_chain(
                    settings.ssl_certfile, settings.ssl_keyfile, settings.ssl_password or ""
                )
        except OSError as error:
            raise InputError(f"Cannot load ssl_cafile, ssl_certfile or ssl_keyfile: {error}.") from None
        context.check_hostname = _passed_through(settings).get("ssl_check_hostname", True)
    return options


def _check_aws(settings: WorkerSettings) -> None:
    try:
        from botocore.session import Session
    except ImportError:
        raise InputError("AWS_MSK_IAM needs the msk extra: pip install '.[msk]'") from None
    if settings.security_protocol != "SASL_SSL":
        raise InputError("AWS_MSK_IAM needs security_protocol SASL_SSL.")
    if not (session := Session()).get_config_variable("region") or not session.get_credentials():
        raise InputError(
            "AWS_MSK_IAM needs AWS_DEFAULT_REGION, and credentials where the AWS CLI looks for them."
        )


def _passed_through(settings: WorkerSettings) -> dict[str, Any]:
    known = KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
    passed = dict(settings.kafka or {})
    for key, value in passed.items():
        if key in _OURS:
            raise InputError(f"The kafka setting {key!r} is set by streamcs itself.")
        if key not in known:
            raise InputError(f"kafka-python has no setting {key!r}.{suggestion(key, known)}")
        if isinstance(value, str) and (isinstance(known[key], int | float) or key.endswith("_bytes")):
            with suppress(ValueError):
                passed[key] = json.loads(value.lower())
    return passed
