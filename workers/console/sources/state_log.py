"""The decisions and labels in one version of a state's file, as news for the index."""

from functools import cached_property
from zlib import crc32

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY
from streamcs.records.incidents import Incident
from streamcs.records.labels import Label, Labels
from streamcs.records.standing_label import other_label_in
from streamcs.store.state import State

from ..news import LoggedBatch, News

_ROWS_AT_ONCE = 20_000


class _StatePosition(msgspec.Struct):
    decided: int = 0  # how many decisions lie before it
    # After `streamcs undo` or a new backtest, other decisions may have the same numbers. This tells.
    checksum_of_last_day: int = 0
    checksum_of_labels: int = 0


class StateLog:
    """Gives a loaded state's decisions and labels as news, from any position."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._first_logged = state.past.first_logged
        self._scored_at = self._column("scored_at", np.int64)
        self._ids = self._column("id_hash", np.uint64)
        self._outcomes = self._column("probability", np.float64) + self._column("action", np.uint8)
        self._batches: dict[int, LoggedBatch] = {}  # those yet to be given, by the decisions before each

    def news(self, position: str) -> News:
        """A batch at a time, so that a large state does not keep verdicts waiting."""
        stored = msgspec.json.decode(position, type=_StatePosition) if position else _StatePosition()
        starts_over = stored.checksum_of_last_day != self._checksum_before(stored.decided)
        decided = max(0 if starts_over else stored.decided, self._first_logged)
        batches = []
        if decided < self.state.past.decided:
            batches.append(self._batch_after(decided))
            decided += len(batches[0].decisions)

        now_at = _StatePosition(decided, self._checksum_before(decided), self._checksum_of_labels)
        have_labels_changed = stored.checksum_of_labels != now_at.checksum_of_labels
        clock = self.state.clock.now
        return News(
            position=msgspec.json.encode(now_at).decode(),
            batches=batches,
            labels=self._labels if have_labels_changed else Labels.none(),
            kept_since=int(self._scored_at.min(initial=clock)),
            clock=clock,
            has_every_label=have_labels_changed,
            starts_over=starts_over,
            is_behind=decided < self.state.past.decided,
        )

    @cached_property
    def incidents(self) -> list[Incident]:
        return self.state.engine.watcher.incidents()

    def _batch_after(self, decided: int) -> LoggedBatch:
        if decided not in self._batches:
            self._batches = {}
            start = decided
            for run, ensemble in self.state.past.after(decided):
                for decisions in run.pieces(_ROWS_AT_ONCE):
                    is_live = self.state.engine.labeller.cases.get(decisions.id_hash)["is_booked"]
                    self._batches[start] = LoggedBatch(decisions, ensemble.version, ensemble, is_live)
                    start += len(decisions)
        return self._batches.pop(decided)

    def _checksum_before(self, decided: int) -> int:
        """Of the last day's decisions among so many. It is zero if the log does not have the last of them."""
        end = decided - self._first_logged
        if not 0 < end <= len(self._ids):
            return 0
        last_day = slice(self._scored_at.searchsorted(self._scored_at[end - 1] - DAY), end)
        return crc32(self._ids[last_day].tobytes() + self._outcomes[last_day].tobytes())

    @cached_property
    def _labels(self) -> Labels:
        ids = np.unique(self._ids)
        label = other_label_in(self.state.engine.labeller.cases.get(ids)["label"])
        no_times = np.zeros(len(ids), np.int64)
        return Labels(ids, label, at=no_times, time=no_times)[label != Label.NONE]

    @cached_property
    def _checksum_of_labels(self) -> int:
        return crc32(self._labels.id_hash.tobytes() + self._labels.label.tobytes(), 1)

    def _column(self, name: str, dtype: type) -> Array:
        batches = self.state.engine.log.batches
        return np.concatenate([np.empty(0, dtype), *(getattr(batch, name) for batch in batches)])
