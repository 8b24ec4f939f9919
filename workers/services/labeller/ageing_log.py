"""One partition's decisions on their way to maturity, kept apart from their features.

The latest are in memory, where a replay puts them back. Each snapshot stores them in the state topic as a
stretch, which is deleted when it is mature. What no stretch covers is read from the decision log: seeded
history, an earlier release's decisions, and those whose features the trainer gets only at maturity.
"""

import logging
from bisect import bisect_right
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.columns.batch import append_joining
from streamcs.columns.compiled import Array
from streamcs.errors import FormatError
from streamcs.labelling.ageing import AgeingDecisions, Due
from streamcs.labelling.cases import Stage
from streamcs.records.decisions import Decisions

from ...feature_sets import FeatureSets
from ...kafka.blobs import Blob, Blobs
from ...messages.stored_batches import AGEING, Stamp
from ..loop.decision_log import DecisionReader

_log = logging.getLogger(__name__)


class Stretch(msgspec.Struct, frozen=True, array_like=True):
    """The stored decisions between two offsets of the decision log, as a snapshot lists them."""

    start: int
    end: int
    blob: Blob


class _Ahead(NamedTuple):
    """The next decisions of one stage. They are all that the log has up to `end`."""

    decisions: Decisions | None
    log_offset: Array
    end: int


class AgeingLog:
    """The decisions from the offset `recent_from` on are in memory. If it is None, none are kept."""

    def __init__(self, partition: int, log: DecisionReader, blobs: Blobs, features: FeatureSets) -> None:
        self.recent_from: int | None = None
        self._partition = partition
        self._log = log
        self._blobs = blobs
        self._features = features
        self._stretches: list[Stretch] = []  # oldest first
        self._recent: list[AgeingDecisions] = []
        self._ahead: dict[Stage, _Ahead] = {}

    def load(self, arrays: Mapping[str, Array]) -> None:
        if "stretches" in arrays:
            self._stretches = msgspec.json.decode(arrays["stretches"].tobytes(), type=list[Stretch])

    def arrays(self) -> dict[str, Array]:
        return {"stretches": np.frombuffer(msgspec.json.encode(self._stretches), np.uint8)}

    def add(self, decisions: Decisions, log_offset: Array) -> None:
        """Keep the next decisions of the log, which the trainer has been given."""
        append_joining(self._recent, AgeingDecisions.about(decisions, log_offset, self._features.schema))

    def store(self, matured: int, head: int) -> list[Blob]:
        """Store what is in memory, and drop the stretches that are mature. The caller deletes their blobs."""
        recent = self._recent_since(matured)
        self._recent = []
        if self.recent_from is not None:
            if recent:
                data = AGEING.pack_whole(recent, Stamp(self._features.fingerprint))
                blob = self._blobs.put(f"labeller/{self._partition}/ageing", data)
                self._stretches.append(Stretch(self.recent_from, head, blob))
            self.recent_from = head
        mature = [stretch.blob for stretch in self._stretches if stretch.end <= matured]
        del self._stretches[: len(mature)]
        return mature

    def due(self, stage: Stage, start: int, head: int, scored_by: int) -> Due:
        """Some of the decisions between two offsets that were scored by this time: the first, and whole
        messages of the log. The offset after them never rests on a commit marker for long."""
        if start >= head:
            return Due(None, start)
        if stage not in self._ahead or self._ahead[stage].end <= start:
            self._ahead[stage] = self._read(start, head)
        decisions, log_offset, end = self._ahead[stage]
        if decisions is None:
            return Due(None, end)
        first = int(log_offset.searchsorted(start))
        is_too_young = decisions.scored_at[first:] > scored_by
        if is_too_young.any():
            end = log_offset.item(first + int(is_too_young.argmax()))
        last = int(log_offset.searchsorted(end))
        return Due(decisions[first:last] if last > first else None, end)

    def _read(self, start: int, head: int) -> _Ahead:
        recent_from = head if self.recent_from is None else self.recent_from
        if start >= recent_from:
            recent = self._recent_since(start)
            return _Ahead(recent, recent.log_offset if recent else np.empty(0), head)
        following = bisect_right(self._stretches, start, key=lambda stretch: stretch.end)
        if following == len(self._stretches):
            return self._read_log(start, recent_from)
        stretch = self._stretches[following]
        if start < stretch.start:
            return self._read_log(start, stretch.start)
        try:
            data = self._blobs.get(stretch.blob)
            _, stored = AGEING.unpack(data, self._features.schema, self._features.find)
        except FormatError as error:
            _log.warning("Reading the decision log instead: %s.", error)
            return self._read_log(start, stretch.end)
        return _Ahead(stored, stored.log_offset, stretch.end)

    def _read_log(self, start: int, end: int) -> _Ahead:
        """As much as one poll gives."""
        records = next(self._log.reader.read(self._partition, start, end), None)
        if records is None:
            return _Ahead(None, np.empty(0), end)
        batches = [self._log.unpack(record).decisions for record in records]
        log_offset = records.offset.repeat([len(batch) for batch in batches])
        return _Ahead(Decisions.concat(batches), log_offset, end=records.offset.item(-1) + 1)

    def _recent_since(self, start: int) -> AgeingDecisions | None:
        batches = [batch for batch in self._recent if batch.log_offset[-1] >= start]
        if not batches:
            return None
        batches[0] = batches[0][int(batches[0].log_offset.searchsorted(start)) :]
        return AgeingDecisions.concat(batches)
