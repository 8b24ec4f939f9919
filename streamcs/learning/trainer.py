"""The trainer stage: examples in, members out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.units import micros
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.labelling.delay import Delays
from streamcs.learning.filling import filled
from streamcs.learning.gate import Gate, Hold
from streamcs.learning.memory import Memory
from streamcs.records.examples import Examples, Kind
from streamcs.schema import Layout
from streamcs.settings import Settings

FIRST_PROVISIONAL = 100
_SHORTEST_GAP = 500  # rows between provisional members, once they no longer grow by half


class Trained(NamedTuple):
    at: int  # when its last example became known
    ensemble: Ensemble
    is_provisional: bool
    hold: Hold | None  # if the new member was held back, the ensemble is as it was


class Trainer:
    """Each full chunk trains a member, which replaces the oldest.

    Until the first chunk is full, a provisional member is trained on the part that there is. A correction
    is no row of a chunk. It waits until the chunks reach its time, so the order of arrival changes nothing.

    >>> trainer = Trainer(layout, Settings(chunk_size=100, ensemble_size=2))
    >>> [list(trained.ensemble.members) for trained in trainer.add(examples(350))]
    [['local-1'], ['local-1', 'local-2'], ['local-2', 'local-3']]
    >>> trainer.fill, trainer.room
    (50, 50)
    """

    def __init__(self, layout: Layout, settings: Settings) -> None:
        self._layout, self._settings = layout, settings
        self._buffer: list[Examples] = []
        self._corrections: list[Examples] = []
        self._held = np.empty((0, 2), np.int64)  # the first and last times of chunks that were held back
        self.memory: Memory | None = None
        self.delays = Delays(micros(settings.time_to_mature), micros(settings.label_horizon))
        self._gate = Gate(layout)
        self.members: dict[str, Member] = {}
        self.fill = self.chunks = self.sequence = 0
        self._is_provisional = False

    @property
    def ensemble(self) -> Ensemble:
        version = f"{self._settings.site}-{self.sequence}"
        return Ensemble(self.members, self._layout, version, self._settings.base_rate)

    @property
    def room(self) -> int:
        """How many more rows it takes to start a training."""
        due = self._settings.rows_per_chunk
        if not self.chunks and not self._settings.is_paper:
            early = FIRST_PROVISIONAL
            while early <= self.fill:
                early += min(early // 2, max(_SHORTEST_GAP, due // 16))
            due = min(due, early)
        return max(1, due - self.fill)

    def until_training(self, examples: Examples) -> int | None:
        """How many of these examples it takes to start a training, if they are enough."""
        rows = np.flatnonzero(examples.is_row)
        return int(rows[self.room - 1]) + 1 if len(rows) >= self.room else None

    def add(self, examples: Examples, *, fits: bool = True) -> list[Trained]:
        trained = []
        while len(examples):
            # A window keeps a long batch from being searched once for every chunk.
            enough = self.until_training(some := examples[: 2 * self.room])
            some, examples = some[:enough], examples[enough or len(some) :]
            _append(self._buffer, some[some.is_row])
            if not self._settings.is_paper:
                _append(self._corrections, some[~some.is_row])
            self.fill += int(some.is_row.sum())
            if enough and (outcome := self._train(fits)):
                trained.append(outcome)
        return trained

    def resume(self, members: Mapping[str, Member], chunks: int) -> None:
        """After a chunk has been added again without fitting, take the members that it left."""
        self._is_provisional &= members.keys() == self.members.keys()
        self.members, self.chunks = dict(members), chunks

    @property
    def delays_so_far(self) -> Delays:
        """With what has come since the last full chunk."""
        return self._news(Examples.concat(self._buffer))[0] if self._buffer else self.delays

    def arrays(self) -> dict[str, Array]:
        return {
            "counts": np.array([self.chunks, self.sequence, self._is_provisional]),
            "held": self._held,
            **nest("buffer", Examples.concat(self._buffer).arrays() if self._buffer else {}),
            **nest("corrections", Examples.concat(self._corrections).arrays() if self._corrections else {}),
            **nest("memory", {} if self.memory is None else self.memory.arrays()),
            **nest("delays", self.delays.arrays()),
            **nest("gate", self._gate.arrays()),
        }

    def load(self, arrays: Mapping[str, Array], members: Mapping[str, Member]) -> None:
        self.chunks, self.sequence, self._is_provisional = arrays["counts"].tolist()
        stored = (part(name, arrays) for name in ("buffer", "corrections"))
        self._buffer, self._corrections = ([Examples.of(some)] if some else [] for some in stored)
        self.memory = Memory.of(memory) if (memory := part("memory", arrays)) else None
        if delays := part("delays", arrays):  # version 1 had none
            self.delays, self._held = self.delays.loaded(delays), arrays["held"]
        self._gate.load(part("gate", arrays))
        self.members, self.fill = dict(members), sum(map(len, self._buffer))

    def _train(self, fits: bool) -> Trained | None:
        chunk, settings = Examples.concat(self._buffer), self._settings
        is_full, seed = len(chunk) >= settings.rows_per_chunk, settings.seed + self.chunks
        member, hold = None, None
        # Each training library takes a second to import, and only one is needed.
        if not settings.is_paper:
            member, hold = self._boost(chunk, seed, is_full, fits)
        elif fits:
            from streamcs.learning.single_tree import train_tree

            rows = filled(chunk, np.ones(len(chunk)), np.random.default_rng(seed))
            member = train_tree(rows, chunk.fraud, self._layout, settings.leaf_estimate, seed)
        self._buffer, self.fill = ([], 0) if is_full else ([chunk], self.fill)
        self.chunks += is_full
        if member and not hold:
            self.sequence += 1
            older = [] if self._is_provisional else list(self.members.items())
            newest = (f"{settings.site}-{self.sequence}", member)
            self.members = dict([*older, newest][-settings.members_kept :])
            self._is_provisional = not is_full
        return Trained(int(chunk.at[-1]), self.ensemble, not is_full, hold) if member or hold else None

    def _news(self, chunk: Examples) -> tuple[Delays, Examples, Examples]:
        """The delays at this chunk's end, the last word on each id by then, and the later corrections."""
        times = chunk.time[chunk.kind == Kind.OPEN]
        # Not the latest time, which a stray one would be.
        now = int(np.quantile(times, 0.99, method="lower")) if len(times) else self.delays.now
        corrections = Examples.concat([chunk[:0], *self._corrections])
        is_due = corrections.at <= now
        due = corrections[is_due][::-1]
        due = due[np.unique(due.id_hash, return_index=True)[1]]
        return self.delays.told(chunk, due, now), due, corrections[~is_due]

    def _boost(
        self, chunk: Examples, seed: int, is_full: bool, fits: bool
    ) -> tuple[Member | None, Hold | None]:
        """There is no member until some labels can be known. Only a full chunk is remembered."""
        from streamcs.learning.boosting import train_boosted

        random, (delays, due, later) = np.random.default_rng(seed), self._news(chunk)
        was_held = ((due.time >= self._held[:, :1]) & (due.time <= self._held[:, 1:])).any(axis=0)
        told = Examples.concat([chunk, due[(due.kind == Kind.CORRECTION) & ~was_held]])
        newest = Memory.of_chunk(told, self.ensemble.probability(told), random)
        rows, corrections = newest[: len(chunk)], newest[len(chunk) :]
        memory = rows if self.memory is None else Memory.concat([self.memory, rows])
        memory = memory.corrected(due.id_hash, corrections).aged(delays, delays.now - self.delays.now)
        ripened, memory = memory.counts(memory.age == 0), memory.thinned()
        sample, member = memory.sample(random), None
        if fits and sample.counts()[1] > min(FIRST_PROVISIONAL, self._settings.rows_per_chunk) / 2:
            member = train_boosted(filled(sample, 1 / sample.chance, random), self._layout, seed)
        if not is_full:
            return member, None
        self.delays, self._corrections = delays, [later]
        if not (hold := self._gate.judge(chunk, member, *ripened)):
            self.memory = memory
            self._held = self._held[self._held[:, 1] > delays.now - delays.horizon]
        elif self.memory is not None and len(times := chunk.time[chunk.kind == Kind.OPEN]):
            self._held = np.vstack([self._held, [np.quantile(times, 0.01, method="lower"), delays.now]])
            self.memory = self.memory.corrected(
                due.id_hash, corrections[corrections.time < self._held[-1, 0]]
            )
        return member, hold


def _append(batches: list[Examples], examples: Examples) -> None:
    if len(examples):
        batches.append(examples)
    if len(batches) > 64 and len(batches[-32]) < 1000:
        batches[-32:] = [Examples.concat(batches[-32:])]  # tiny batches cost memory
