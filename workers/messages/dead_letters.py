"""Records that could not be used, as the messages that say why."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.reading.files.sheet import SKIPS, Reject

from ..kafka.records import Headers, Record, Records
from ..monitoring.metrics import Metrics
from ..timing import Every
from .alerts import VERSION, encode

_log = logging.getLogger(__name__)
_time_to_log = Every(10)
# With base64 on top, a dead letter still fits in a message of the default size.
_MOST_VALUE_BYTES = 640_000
_MOST_OTHER_BYTES = 16_000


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
    """A batch of records, and which of them were left out."""

    records: Records
    rejects: list[Reject]  # including those that are only skipped, and make no dead letter

    @property
    def faults(self) -> list[Reject]:
        return [reject for reject in self.rejects if not reject.is_skip]

    @property
    def others(self) -> Records:
        """The records that were not left out."""
        if not self.rejects:
            return self.records
        rejected = [reject.row for reject in self.rejects]
        return self.records[np.delete(np.arange(len(self.records)), rejected)]

    def messages(self) -> Iterator[bytes]:
        for fault in sorted(self.faults):
            yield encode(_dead_letter(self._record(fault), fault))

    def report(self, metrics: Metrics) -> None:
        """Count them, and now and then log where one came from."""
        for reason, count in Counter(reject.reason for reject in self.rejects).items():
            counter = metrics.skipped if reason in SKIPS else metrics.dead_letters
            counter.labels(reason).inc(count)
        faults = self.faults
        if faults and _time_to_log():
            _log.warning("Dead letter from %s: %s.", self._record(faults[0]).location, faults[0].detail)

    def _record(self, reject: Reject) -> Record:
        (record,) = self.records[reject.row : reject.row + 1]
        return record


def _dead_letter(record: Record, fault: Reject) -> DeadLetter:
    key = record.key and record.key[:_MOST_OTHER_BYTES]
    value = record.value and record.value[:_MOST_VALUE_BYTES]
    header_bytes = sum(len(name) + len(content or b"") + 8 for name, content in record.headers)
    headers = record.headers if header_bytes <= _MOST_OTHER_BYTES else []
    return DeadLetter(
        version=VERSION,
        reason=fault.reason,
        detail=fault.detail,
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        key=key,
        value=value,
        headers=headers,
        truncated=(key, value, headers) != (record.key, record.value, record.headers),
    )
