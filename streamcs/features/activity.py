"""Velocity and distinct counts for the entities that partitions share, such as merchants and IP addresses."""

from collections.abc import Mapping

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.features import distinct, velocity
from streamcs.features.group import Group, Wording, per_entity
from streamcs.features.stream_time import Clock
from streamcs.schema import Schema


class Activity(Group):
    """It has to be shown every transaction, whichever partition that is in.

    >>> from streamcs.settings import Settings
    >>> schema = Schema.of(Settings(entity=("card", "ip")))
    >>> cards_and_ips = np.array([[1, 7], [2, 7], [2, 7], [3, 7]], np.uint64)
    >>> seen = Activity(schema).observe(cards_and_ips, time=np.zeros(4, int), amount=np.ones(4))
    >>> columns = dict(zip(Activity.features(schema), seen.T.tolist()))
    >>> columns["ip@count_1h"], columns["ip@distinct_card_1h"]
    ([0.0, 1.0, 2.0, 3.0], [0.0, 1.0, 2.0, 2.0])
    """

    def __init__(self, schema: Schema) -> None:
        self._velocity = velocity.Velocity(schema, schema.shared_entities, limits.SHARED_KEYS)
        self._distinct, self._clock = {at: distinct.Distinct() for at in schema.shared_entities}, Clock()
        self.width = len(self.features(schema))

    @classmethod
    def features(cls, schema: Schema) -> dict[str, Wording]:
        if not (titles := [schema.titles[at] for at in schema.shared_entities]):
            return {}
        return per_entity(titles, velocity.KINDS) | per_entity(titles, distinct.kinds(schema.titles[0]))

    def __len__(self) -> int:
        return len(self._velocity) + sum(map(len, self._distinct.values()))

    def observe(self, entities: Array, time: Array, amount: Array) -> Array:
        if not self.width or not len(time):
            return np.empty((len(time), self.width), np.float32)
        columns, times = self._velocity.observe(entities, time, amount), self._clock.advance(time)
        columns += (
            one.observe(entities[:, at], entities[:, 0], *times) for at, one in self._distinct.items()
        )
        return np.hstack(columns)

    def arrays(self) -> dict[str, Array]:
        arrays = nest("activity", self._velocity.arrays())
        for at, one in self._distinct.items():
            arrays |= nest(f"distinct.{at}", one.arrays())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        if stored := part("activity", arrays):  # the first release had none
            self._velocity.load(stored)
            self._clock.state = stored["clock"].copy()
        for at, one in self._distinct.items():
            one.load(part(f"distinct.{at}", arrays))
