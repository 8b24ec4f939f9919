"""The client's errors, and which of them no retry will cure."""

from kafka.errors import KafkaError as KafkaError

_FATAL = (
    "AuthenticationFailed",
    "AuthorizationFailed",
    "IncompatibleBrokerVersion",
    "InvalidRecord",
    "InvalidRequiredAcks",
    "InvalidSessionTimeout",
    "InvalidTimestamp",
    "InvalidTopic",
    "InvalidTransactionTimeout",
    "MessageSizeTooLarge",  # of one record, since the producer splits a batch of several
    "OffsetMetadataTooLarge",
    "PolicyViolation",
    "RecordListTooLarge",  # likewise
    "UnsupportedCompressionType",
    "UnsupportedForMessageFormat",
    "UnsupportedVersion",
)


def is_fatal(error: Exception) -> bool:
    """Whether the broker would refuse the same request again.

    This goes by the error's name, because the producer wraps the cause in a plain KafkaError's text.
    """
    text = f"{type(error).__name__} {error}"
    # An assumed role on Amazon MSK gets a new principal with each session. The broker refuses that on an
    # open connection, but accepts it on a new one.
    if "during re-authentication" in text:
        return False
    return any(name in text for name in _FATAL)
