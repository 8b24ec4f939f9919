"""What a scorer tells the gateway, and how the gateway asks for it."""

import hmac
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum

import msgspec
import numpy as np
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.engine.engine import Scored
from streamcs.ensemble.reasons import Reason
from streamcs.records.actions import Action

from ..kafka.records import Headers, Record, Records
from .alerts import AlertWriter, Score, encode, scores

HEADER = ("streamcs-answer", b"1")  # on a transaction that wants an answer
_DIGEST_HEADER = "streamcs-digest"  # on the same transaction: a digest of its fields
DECIDED_BEFORE = b""  # the answer to an id that the scorer has already decided
_DECIDED_AT_HEADER = "streamcs-decided-at"  # on that answer: when, in milliseconds
# On a copy of that transaction: the action of a fallback that its caller was given, or else `FIRST_ANSWER`.
_TOLD_HEADER = "streamcs-told"
FIRST_ANSWER = "answer"


class Told(IntEnum):
    """What a record says that its caller was told, if that was not a fallback's `Action`."""

    NOTHING_YET = -1
    FIRST_ANSWER = -2


class Answer(Score, kw_only=True):
    """The decision on a transaction, with its reasons. `warnings` name fields that were not understood."""

    reasons: list[Reason]
    fallback: bool
    warnings: list[str] = []


class Fallback(msgspec.Struct, omit_defaults=True):
    """No decision came by the deadline. If it is `accepted`, this is booked until a retry fetches one."""

    version: int
    alert: bool
    action: str
    outcome: str
    fallback: bool
    accepted: bool
    rule: str | None = None
    warnings: list[str] = []


def replies(writer: AlertWriter, scored: Scored, rows: Array) -> list[bytes]:
    """The answer to each of these rows, as JSON."""
    transactions, decisions, ensemble = scored
    reasons = writer.reasons(transactions, decisions, ensemble, rows)
    return [
        encode(Answer(**msgspec.structs.asdict(score), reasons=its_reasons, fallback=False))
        for score, its_reasons in zip(scores(decisions.subset(rows), ensemble.version), reasons, strict=True)
    ]


def digest_of(body: bytes, hash_key: str | None) -> bytes:
    """A keyed digest of a request's fields. Their order and the spaces between them make no difference."""
    with suppress(msgspec.MsgspecError):
        body = msgspec.json.encode(msgspec.json.decode(body), order="sorted")
    digest = hmac.digest((hash_key or "").encode(), body, "sha256")
    return digest[:16].hex().encode()


def request_headers(digest: bytes, told: str | None = None) -> Headers:
    """With `told`, the record says what its caller was told, and nobody waits for an answer."""
    headers: Headers = [HEADER, (_DIGEST_HEADER, digest)]
    return [*headers, (_TOLD_HEADER, told.encode())] if told else headers


def told_in(records: Records) -> Array:
    """For each record of the transactions topic, an `Action` or else a `Told`."""
    told = np.full(len(records), Told.NOTHING_YET, np.int8)
    if pc.match_substring(records.headers, _TOLD_HEADER).true_count:
        codes: dict[str, int] = {action.word: action for action in Action}
        codes[FIRST_ANSWER] = Told.FIRST_ANSWER
        for word, code in codes.items():
            told[records.with_header((_TOLD_HEADER, word.encode()))] = code
    return told


def decided_at_headers(micros: int) -> Headers:
    return [(_DECIDED_AT_HEADER, b"%d" % (micros // 1000))]


def decided_at(notice: Record) -> int | None:
    """When the id of a `DECIDED_BEFORE` was first decided, in milliseconds. Earlier releases did not say."""
    milliseconds = dict(notice.headers).get(_DECIDED_AT_HEADER)
    return int(milliseconds) if milliseconds else None


def answer_key(id_hash: int, digest: bytes | None) -> bytes:
    """The key of the answer to one id with one body."""
    key = b"%016x" % id_hash
    return key + b"/" + digest if digest else key


def answer_keys(id_hash: Array, requests: Records) -> Iterator[bytes]:
    """The key of the answer to each of these records of the transactions topic."""
    for its_hash, record in zip(id_hash.tolist(), requests, strict=True):
        yield answer_key(its_hash, dict(record.headers).get(_DIGEST_HEADER))


def id_part(key: bytes) -> bytes:
    """The part of an answer's key that stands for the transaction's id."""
    return key.partition(b"/")[0]
