"""What the labeller has yet to tell the trainer. A case keeps no features, so a correction looks them up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from streamcs.columns.batches import Columns, Decisions, Examples, Features, Kind
from streamcs.columns.compiled import Array

# Given places in the decision log, it yields the batches that are still there, in order.
Recall = Callable[[Array], Iterable[Decisions]]


@dataclass(frozen=True)
class News(Columns):
    """An example without its features, and the place in the decision log that has them."""

    amount: Array
    fraud: Array
    at: Array
    kind: Array
    id_hash: Array
    time: Array
    alert: Array
    place: Array

    def about(self, features: Features) -> Examples:
        *facts, _ = self.arrays().values()
        return Examples(features.numbers, features.categories, *facts)


class Feed:
    def __init__(self) -> None:
        self._items: list[Examples | News] = []

    def add(self, item: Examples | News) -> None:
        if len(item):
            self._items.append(item)

    def open(self, rows: Features, now: News, is_known: Array) -> None:
        """Each row, followed at once by the report that came before it, if one did."""
        opened = now.having(kind=np.full(len(now), Kind.OPEN, np.int8), fraud=now.fraud & False, at=now.time)
        if is_known.all() and not now.fraud.any():
            return self.add(opened.about(rows))
        both = Examples.concat([opened.about(rows)[is_known], now[now.fraud].about(rows[now.fraud])])
        places = np.append(np.flatnonzero(is_known), np.flatnonzero(now.fraud))
        return self.add(both[np.argsort(places, kind="stable")])

    def take(self, recall: Recall) -> list[Examples]:
        items, self._items = self._items, []
        taken = (item if isinstance(item, Examples) else _looked_up(item, recall) for item in items)
        return [examples for examples in taken if examples]


def _looked_up(news: News, recall: Recall) -> Examples | None:
    """A correction whose decision has left the log is dropped."""
    found = [logged[np.isin(logged.id_hash, news.id_hash)] for logged in recall(np.unique(news.place))]
    if not sum(map(len, found)):
        return None
    logged = Decisions.concat(found)
    ids, first = np.unique(logged.id_hash, return_index=True)
    news = news[np.isin(news.id_hash, ids)]
    return news.about(logged[first[np.searchsorted(ids, news.id_hash)]])
