"""Velocity and distinct counts for the entities that partitions share, such as merchants and IP addresses."""

from collections.abc import Mapping

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.features import distinct, links, velocity
from streamcs.features.group import Group, Wording, per_entity
from streamcs.intake.stream_time import IDLE_LIMIT, StreamClock
from streamcs.schema import Schema


class Activity(Group):
    """The features of the shared entities: how busy each is, and how many cards it has seen.

    It must observe every transaction, whichever partition that is in.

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
        self._distinct = {entity: distinct.Distinct() for entity in schema.shared_entities}
        self._links = {link: distinct.Distinct(links.WINDOWS, IDLE_LIMIT) for link in schema.links}
        self._clock = StreamClock()
        self.width = len(self.features(schema))

    @classmethod
    def features(cls, schema: Schema) -> dict[str, Wording]:
        titles = [schema.titles[entity] for entity in schema.shared_entities]
        if not titles:
            return {}
        features = per_entity(titles, velocity.KINDS) | per_entity(titles, distinct.kinds(schema.titles[0]))
        for link in schema.links:
            features |= links.counts_of(schema, link)
        return features

    def __len__(self) -> int:
        return len(self._velocity) + sum(map(len, self._counters().values()))

    def observe(self, entities: Array, time: Array, amount: Array) -> Array:
        """Each transaction's features. It then joins the history of those after it."""
        if not self.width or not len(time):
            return np.empty((len(time), self.width), np.float32)
        columns = self._velocity.observe(entities, time, amount)
        time, clock = self._clock.advance(time)
        for entity, counter in self._distinct.items():
            counts, _ = counter.observe(entities[:, entity], entities[:, 0], time, clock)
            columns.append(counts)
        for link, counter in self._links.items():
            columns += counter.observe(entities[:, link.entity], entities[:, link.other], time, clock)
        return np.hstack(columns)

    def arrays(self) -> dict[str, Array]:
        arrays = nest("activity", self._velocity.arrays())
        for name, counter in self._counters().items():
            arrays |= nest(name, counter.arrays())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        if stored := part("activity", arrays):  # there is none while no entity is shared
            self._velocity.load(stored)
            self._clock.state = stored["clock"].copy()
        for name, counter in self._counters().items():
            counter.load(part(name, arrays))

    def _counters(self) -> dict[str, distinct.Distinct]:
        """By the names under which they are stored."""
        of_entities = {f"distinct.{entity}": counter for entity, counter in self._distinct.items()}
        return of_entities | {f"links.{at}": counter for at, counter in enumerate(self._links.values())}
