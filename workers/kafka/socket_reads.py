"""Makes kafka-python read responses in large pieces. This rests on the internals of its version 3.0.

The client reads 4 kB at a time, which costs more than all else that is done with a large message.
"""

import selectors
import socket
import ssl
from contextlib import suppress
from typing import Any

from kafka.errors import KafkaConnectionError
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.protocol.frame import KafkaBytes

_PLAIN_READ_BYTES = 1 << 14  # of the start of a response. The rest goes straight to its frame
_TLS_READ_BYTES = 1 << 14  # one read gives at most one TLS record, and this is the largest
_NOTHING_MORE_YET = (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_receive_in_small_pieces = KafkaTCPTransport._sock_recv

Received = tuple[bytes, Exception | None]


class Selector(selectors.DefaultSelector):
    """A selector that is quick to say that a socket is not registered.

    The client asks that twice in each request. Describing the socket for the error takes two system calls,
    and describing its number none.
    """

    def get_key(self, fileobj: Any) -> selectors.SelectorKey:
        is_open = fileobj.fileno() >= 0
        key: selectors.SelectorKey = self.get_map()[fileobj.fileno() if is_open else fileobj]
        return key


def use_large_reads() -> None:
    KafkaTCPTransport._sock_recv = _receive_plain
    KafkaSSLTransport._sock_recv = _receive_tls
    KafkaBytes.read = _read_frame


def _receive_plain(transport: Any) -> Received:
    """One read. If that gives nothing, the client's own method finds out why."""
    with suppress(OSError):
        _fill_frame(transport._sock, transport._protocol.parser._rbuffer)
        if data := transport._sock.recv(_PLAIN_READ_BYTES):
            return data, None
    received: Received = _receive_in_small_pieces(transport)
    return received


def _fill_frame(connection: socket.socket, frame: Any) -> None:
    """Read the rest of a response into its place, but for the last byte, on which the client parses it."""
    while frame is not None and frame._idx < len(frame) - 1:
        count = connection.recv_into(memoryview(frame)[frame._idx : -1])
        if not count:
            return
        frame._idx += count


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


def _read_frame(frame: Any, size: int | None = None) -> bytes | memoryview:
    """The next bytes of a response. Its body, which is all the rest, is not copied."""
    start = frame._idx
    frame._idx = len(frame) if size is None else min(start + size, len(frame))
    piece = memoryview(frame)[start : frame._idx]
    return piece if size is None else bytes(piece)
