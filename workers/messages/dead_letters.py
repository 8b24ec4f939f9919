"""Records that could not be used, as the messages that say why."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.reading.files.sheet import SKIPS, Reject

from ..kafka.records import Headers, Records
from ..monitoring.metrics import Metrics
from ..timing import Every
from .alerts import VERSION, encode

_log, _time_to_log = logging.getLogger(__name__), Every(10)
# With base64 on top, a dead letter still fits in a message of the default size.
_MOST_VALUE_BYTES, _MOST_OTHER_BYTES = 640_000, 16_000


class DeadLetter(msgspec.Struct):
    """A record that could not be used, with its origin. Bytes are in base64."""

    version: int
    reason: str
    detail: str
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    truncated: bool


class DeadLetters(NamedTuple):
    records: Records
    rejects: list[Reject]  # with those that are only skipped

    @property
    def faults(self) -> list[Reject]:
        return [reject for reject in self.rejects if reject.reason not in SKIPS]

    @property
    def others(self) -> Records:
        rejected = [reject.row for reject in self.rejects]
        return self.records[np.delete(np.arange(len(self.records)), rejected)] if rejected else self.records

    def messages(self) -> Iterator[bytes]:
        for row, reason, detail in sorted(self.faults):
            ((topic, partition, offset, _, key, value, headers),) = self.records[row : row + 1]
            is_short = sum(len(name) + len(text or b"") + 8 for name, text in headers) <= _MOST_OTHER_BYTES
            kept = key and key[:_MOST_OTHER_BYTES], value and value[:_MOST_VALUE_BYTES], headers * is_short
            is_cut = kept != (key, value, headers)
            yield encode(DeadLetter(VERSION, reason, detail, topic, partition, offset, *kept, is_cut))

    def report(self, metrics: Metrics) -> None:
        for reason, count in Counter(reject.reason for reject in self.rejects).items():
            (metrics.skipped if reason in SKIPS else metrics.dead_letters).labels(reason).inc(count)
        if self.faults and _time_to_log():
            row, _, detail = self.faults[0]
            (record,) = self.records[row : row + 1]
            _log.warning("Dead letter from %s: %s.", record.place, detail)
