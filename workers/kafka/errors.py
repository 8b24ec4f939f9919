"""The client's errors, and which of them no retry will cure."""

from kafka.errors import KafkaError as KafkaError

_FATAL = (
    *("AuthorizationFailed", "AuthenticationFailed", "IncompatibleBrokerVersion", "UnsupportedVersion"),
    *("InvalidSessionTimeout", "InvalidTransactionTimeout", "MessageSizeTooLarge", "OffsetMetadataTooLarge"),
)


def is_fatal(error: Exception) -> bool:
    """By name, because the producer wraps the cause in a plain KafkaError's text."""
    return any(name in f"{type(error).__name__} {error}" for name in _FATAL)
