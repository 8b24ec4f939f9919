"""Turns the user's settings into kafka-python's: security, and whatever the `kafka` table passes through."""

import json
import os
import ssl
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer, KafkaProducer

from streamcs.errors import InputError, suggestion

from ..settings import WorkerSettings
from .oauth import Tokens

# The guarantees rest on these, so the user cannot pass them through.
_RESERVED = {
    "acks",
    "auto_offset_reset",
    "enable_auto_commit",
    "group_id",
    "group_instance_id",
    "isolation_level",
    "key_deserializer",
    "key_serializer",
    "partition_assignment_strategy",
    "transactional_id",
    "value_deserializer",
    "value_serializer",
}
_EVENT_HUBS = ".servicebus."  # in its hosts' names, in each of Azure's clouds


def refuse_unsupported_brokers(settings: WorkerSettings) -> None:
    """Refuse Event Hubs, which hangs up on a large request. A worker would take that for an outage."""
    if any(_EVENT_HUBS in broker.lower() for broker in settings.brokers):
        raise InputError(
            "Azure Event Hubs is not supported. The workers need Kafka's transactions, lz4, and requests "
            "of 2 MiB. Set brokers to a Kafka cluster."
        )


def passed_through(settings: WorkerSettings) -> dict[str, Any]:
    """The `kafka` table, checked. Numbers and booleans that came as text are converted."""
    defaults = KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
    options = dict(settings.kafka or {})
    for key, value in options.items():
        if key in _RESERVED:
            raise InputError(f"The kafka setting {key!r} is set by streamcs itself.")
        if key not in defaults:
            raise InputError(f"kafka-python has no setting {key!r}.{suggestion(key, defaults)}")
        is_numeric = isinstance(defaults[key], int | float) or key.endswith("_bytes")
        if is_numeric and isinstance(value, str):
            with suppress(ValueError):
                options[key] = json.loads(value.lower())
    return options


def security_options(settings: WorkerSettings) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": settings.security_protocol}
    if settings.security_protocol.startswith("SASL"):
        options |= _sasl_options(settings)
    if settings.security_protocol.endswith("SSL"):
        options["ssl_context"] = _tls_context(settings)
    return options


def _sasl_options(settings: WorkerSettings) -> dict[str, Any]:
    mechanism = settings.sasl_mechanism
    needs_login = mechanism.startswith(("PLAIN", "SCRAM", "OAUTHBEARER"))
    if needs_login and not (settings.sasl_username and settings.sasl_password):
        raise InputError(
            "SASL needs sasl_username, and STREAMCS_SASL_PASSWORD or STREAMCS_SASL_PASSWORD_FILE."
        )
    options: dict[str, Any] = {
        "sasl_mechanism": mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.sasl_password,
    }
    if mechanism == "OAUTHBEARER":
        tokens = Tokens(settings)
        tokens.token()  # here a refusal can be explained, which on the client's thread it cannot
        options["sasl_oauth_token_provider"] = tokens
    if mechanism == "AWS_MSK_IAM":
        _prepare_aws(settings)
    return options


def _tls_context(settings: WorkerSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_cafile)
        if settings.ssl_certfile:
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, settings.ssl_password or "")
    except OSError as error:
        raise InputError(f"Cannot load ssl_cafile, ssl_certfile or ssl_keyfile: {error}.") from None
    context.check_hostname = passed_through(settings).get("ssl_check_hostname", True)
    return context


def _prepare_aws(settings: WorkerSettings) -> None:
    """Check that kafka-python will find what it needs to sign in to Amazon MSK."""
    try:
        from botocore.session import Session
    except ImportError:
        raise InputError("AWS_MSK_IAM needs the msk extra: pip install '.[msk]'") from None
    if settings.security_protocol != "SASL_SSL":
        raise InputError("AWS_MSK_IAM needs security_protocol SASL_SSL.")
    # The session's name is part of the principal, which a broker does not allow to change on a connection.
    os.environ.setdefault("AWS_ROLE_SESSION_NAME", "streamcs")
    session = Session()
    if not session.get_config_variable("region") or not session.get_credentials():
        raise InputError(
            "AWS_MSK_IAM needs AWS_DEFAULT_REGION, and credentials where the AWS CLI looks for them."
        )
