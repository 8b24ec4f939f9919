"""Makes kafka-python read responses in large pieces. This rests on the internals of its version 3.0.

The client reads 4 kB at a time, which costs more than all else that is done with a large message.
"""

import ssl
from contextlib import suppress
from typing import Any

from kafka.errors import KafkaConnectionError
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.protocol.frame import KafkaBytes

_PLAIN_READ_BYTES = 1 << 18
_TLS_READ_BYTES = 1 << 14  # one read gives at most one TLS record, and this is the largest
_NOTHING_MORE_YET = (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_receive_in_small_pieces = KafkaTCPTransport._sock_recv

Received = tuple[bytes, Exception | None]


def use_large_reads() -> None:
    KafkaTCPTransport._sock_recv = _receive_plain
    KafkaSSLTransport._sock_recv = _receive_tls
    KafkaBytes.read = _read_frame


def _receive_plain(transport: Any) -> Received:
    """One large read. If that gives nothing, the client's own method finds out why."""
    with suppress(OSError):
        if data := transport._sock.recv(_PLAIN_READ_BYTES):
            return data, None
    received: Received = _receive_in_small_pieces(transport)
    return received


def _receive_tls(transport: Any) -> Received:
    """Read until nothing is left, since the socket does not signal bytes that are already decrypted."""
    pieces = []
    try:
        while piece := transport._sock.recv(_TLS_READ_BYTES):
            pieces.append(piece)
        error = KafkaConnectionError("socket disconnected")
    except _NOTHING_MORE_YET:
        error = None
    except Exception as cause:
        error = KafkaConnectionError(cause)
    return b"".join(pieces), error


def _read_frame(frame: Any, size: int | None = None) -> bytes:
    """The next bytes of a response, copied once. The client's own method copies them twice."""
    start = frame._idx
    frame._idx = len(frame) if size is None else min(start + size, len(frame))
    return bytes(memoryview(frame)[start : frame._idx])
