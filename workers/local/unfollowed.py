"""What a server has committed, and the watcher and the labeller have yet to follow."""

from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np
import pyarrow as pa

from streamcs.records.decisions import Decisions
from streamcs.records.labels import Labels
from streamcs.store.formats import Entry, Logged, time_of
from streamcs.store.state import State

from .desk import Work
from .metrics import LocalMetrics

# What it costs to replay each, in decisions.
_COST_OF_AN_ENTRY = 10
_COST_OF_LABELS = 300


class Unfollowed:
    """Entries of the journal, each with the raw fields that an incident may need for its words."""

    def __init__(self, state: State, metrics: LocalMetrics) -> None:
        self.entries: list[Entry] = []
        self.journal_end = state.source.journal_end
        self.replay_cost = _COST_OF_AN_ENTRY * (
            self.journal_end - state.run.head.journal_end if state.run else 0
        )
        self._state = state
        self._metrics = metrics
        self._sources: list[pa.Array] = []  # of the entries that have decisions

    @property
    def followed_until(self) -> int:
        """Time may pass up to here, since nothing from before it is missing."""
        return min([self._state.clock.now, *map(time_of, self.entries[:1])])

    def add(self, work: Work) -> None:
        self.entries += work.entries
        self._sources += work.sources
        self.journal_end += len(work.entries)
        self.replay_cost += _COST_OF_AN_ENTRY * len(work.entries)

    def follow(self) -> None:
        for _ in self.steps():
            pass

    def steps(self) -> Iterator[None]:
        """Follow those that there are now. More may be added between the steps."""
        if not self.entries:
            return
        count, journal_end = len(self.entries), self.journal_end
        logged = [entry for entry in self.entries if isinstance(entry, Logged)]
        labels = [entry for entry in self.entries if isinstance(entry, Labels)]
        by_ensemble = [list(alike) for _, alike in groupby(logged, key=lambda one: one.period.version)]
        joined = [
            Logged(its[0].period, Decisions.concat([one.decisions for one in its])) for its in by_ensemble
        ]
        yield
        self._state.follow([*joined, *labels], journal_end, self._words_of)
        del self.entries[:count], self._sources[: len(logged)]
        self.replay_cost += _COST_OF_LABELS * bool(labels)
        yield
        for _, decisions in joined:
            self._count(decisions)

    def _words_of(self, row: int) -> Mapping[str, str | None]:
        starts = np.cumsum([0, *map(len, self._sources)])
        batch = int(starts.searchsorted(row, "right")) - 1
        return self._state.engine.words.of(self._sources[batch], row - starts.item(batch))

    def _count(self, decisions: Decisions) -> None:
        new = decisions.subset(np.flatnonzero(~decisions.is_correction))
        self.replay_cost += len(decisions)
        self._metrics.watcher.watched.inc(len(new))
        self._metrics.scorer.count(new, self._state.engine.ensemble)
        if len(new) < len(decisions):
            self._metrics.scorer.count_corrections(decisions[decisions.is_correction])
