"""What a scorer tells the gateway, which passes it on as it is."""

from collections.abc import Iterator

import msgspec

from streamcs.columns.compiled import Array
from streamcs.ensemble.reasons import Reason

from .alerts import Alert, Score

HEADER = ("streamcs-answer", b"1")  # on a transaction that wants one
DECIDED_BEFORE = b""  # the answer to a retry


class Answer(Score, kw_only=True):
    """The decision on a transaction, with its reasons."""

    reasons: list[Reason]
    fallback: bool


class Fallback(msgspec.Struct):
    """No decision came by the deadline. A transaction that was `accepted` gets one, for a retry to fetch."""

    version: int
    alert: bool
    outcome: str
    fallback: bool
    accepted: bool


def answer(score: Score, explained: Alert) -> Answer:
    return Answer(**msgspec.structs.asdict(score), reasons=explained.reasons, fallback=False)


def keys_of(id_hash: Array) -> Iterator[bytes]:
    return (b"%016x" % key for key in id_hash.tolist())
