"""The trainer stage: examples in, members out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.batches import Examples
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.learning.gate import Gate, Hold
from streamcs.learning.memory import Memory
from streamcs.schema import Layout
from streamcs.settings import Settings

FIRST_PROVISIONAL = 100
_PROVISIONAL_GROWTH = 1.5


class Trained(NamedTuple):
    at: int  # when its last example matured
    ensemble: Ensemble
    is_provisional: bool
    hold: Hold | None  # if the new member was held back, the ensemble is as it was


class Trainer:
    """Each full chunk trains a member, which replaces the oldest.

    Until the first chunk is full, a provisional member is trained on the part that there is.

    >>> trainer = Trainer(layout, Settings(chunk_size=100, ensemble_size=2))
    >>> [list(trained.ensemble.members) for trained in trainer.add(examples(350))]
    [['local-1'], ['local-1', 'local-2'], ['local-2', 'local-3']]
    >>> trainer.fill, trainer.room
    (50, 50)
    """

    def __init__(self, layout: Layout, settings: Settings) -> None:
        self._layout, self._settings = layout, settings
        self._buffer: list[Examples] = []
        self._memory: Memory | None = None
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
        """How many more examples it takes to start a training."""
        due = self._settings.rows_per_chunk
        if not self.chunks and not self._settings.is_paper:
            early = FIRST_PROVISIONAL
            while early <= self.fill:
                early = int(early * _PROVISIONAL_GROWTH)
            due = min(due, early)
        return max(1, due - self.fill)

    def add(self, examples: Examples) -> list[Trained]:
        trained = []
        while len(examples):
            room = self.room
            self._buffer.append(examples[:room])
            self.fill += len(self._buffer[-1])
            if len(examples) >= room:
                trained.append(self._train())
            elif len(self._buffer) > 64 and len(self._buffer[-32]) < 1000:
                self._buffer[-32:] = [Examples.concat(self._buffer[-32:])]  # tiny batches cost memory
            examples = examples[room:]
        return trained

    def arrays(self) -> dict[str, Array]:
        return {
            "counts": np.array([self.chunks, self.sequence, self._is_provisional]),
            **nest("buffer", Examples.concat(self._buffer).arrays() if self._buffer else {}),
            **nest("memory", {} if self._memory is None else self._memory.arrays()),
            **nest("gate", self._gate.arrays()),
        }

    def load(self, arrays: Mapping[str, Array], members: Mapping[str, Member]) -> None:
        self.chunks, self.sequence, self._is_provisional = arrays["counts"].tolist()
        buffer, memory = part("buffer", arrays), part("memory", arrays)
        self._buffer = [Examples.of(buffer)] if buffer else []
        self._memory = Memory.of(memory) if memory else None
        self._gate.load(part("gate", arrays))
        self.members, self.fill = dict(members), sum(map(len, self._buffer))

    def _train(self) -> Trained:
        chunk, settings = Examples.concat(self._buffer), self._settings
        is_full = len(chunk) >= settings.rows_per_chunk
        member, memory = self._fit(chunk, settings.seed + self.chunks)
        hold = self._gate.judge(chunk, member) if is_full and not settings.is_paper else None
        self._buffer, self.fill = ([], 0) if is_full else ([chunk], self.fill)
        self.chunks += is_full
        if not hold:
            self.sequence += 1
            older = [] if self._is_provisional else list(self.members.items())
            newest = (f"{settings.site}-{self.sequence}", member)
            self.members = dict([*older, newest][-settings.members_kept :])
            self._is_provisional = not is_full
            self._memory = memory if is_full else None
        return Trained(int(chunk.at[-1]), self.ensemble, not is_full, hold)

    def _fit(self, chunk: Examples, seed: int) -> tuple[Member, Memory | None]:
        # Each training library takes a second to import, and only one is needed.
        if self._settings.is_paper:
            from streamcs.learning.single_tree import train_tree

            return train_tree(chunk, chunk.fraud, self._layout, self._settings.leaf_estimate, seed), None
        from streamcs.learning.boosting import train_boosted

        random = np.random.default_rng(seed)
        newest = Memory.of_chunk(chunk, self.ensemble.probability(chunk), random)
        memory = (newest if self._memory is None else self._memory.followed_by(newest)).thinned()
        return train_boosted(memory.sample(random), self._layout, seed), memory
