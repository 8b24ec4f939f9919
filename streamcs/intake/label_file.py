"""Labels from files of their own, such as chargebacks, joined to the transactions by id."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol, Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, micros
from streamcs.errors import InputError
from streamcs.intake.history import History
from streamcs.intake.label_matching import HasIds, LabelMatches
from streamcs.intake.label_reading import LabelSource, read_labels
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.records.labels import Label, Labels
from streamcs.records.standing_label import final_labels
from streamcs.records.transactions import Transactions
from streamcs.settings import Settings


class Earlier(HasIds, Protocol):
    """Decisions that were made before."""

    @property
    def scored_at(self) -> Array | tuple[int, int]: ...


class LabelFile:
    """The one label that stands for each transaction, in the order of the ids' hashes.

    The results of step-ups are kept apart, in the order in which they came.
    """

    def __init__(self, labels: Labels, sources: Iterable[LabelSource] = ()) -> None:
        self.labels = final_labels(labels[~labels.are_step_up_results])
        results = labels[labels.are_step_up_results]
        self.step_up_results = results[np.argsort(results.at, kind="stable")]
        self._sources = list(sources)
        self.is_used = np.zeros(len(self.labels), bool)  # whether each has been looked up

    @classmethod
    def beside(
        cls,
        history: History,
        data: Data,
        given: Settings,
        progress: Progress,
        earlier: Iterable[Earlier] = (),
    ) -> Self:
        """Read the labels for a history that has been loaded. They may also be for `earlier` decisions."""
        settings = history.settings
        if not settings.id:
            raise InputError("Labels are joined by id, and the transactions have none. Name it with --id.")
        if not given.time_format and settings.time_format in ("day-first", "month-first"):
            given = replace(given, time_format=settings.time_format)
        given = replace(given, time_zone=settings.time_zone)
        schema = replace(history.schema, label=given.label or history.schema.label)
        labels, sources = read_labels(data, schema, given, history.scratch, progress)
        _check_matches(sources, history, earlier, progress)
        history.check_incumbent(frauds=labels.id_hash[labels.label == Label.FRAUD])
        return cls(labels, sources)

    def verdicts(self, id_hashes: Array) -> Array:
        """The label of each of these transactions, or `Label.NONE`."""
        label = np.full(len(id_hashes), Label.NONE, np.int8)
        rows, found = self._find(id_hashes)
        label[rows] = found.label
        return label

    def ids_of(self, labels: Labels) -> list[str]:
        """The ids of these labels' transactions, as the files wrote them."""
        ids: dict[int, str] = {}
        for source in self._sources:
            ids.update(zip(source.labels.id_hash.tolist(), source.ids.to_pylist(), strict=True))
        return [ids[id_hash] for id_hash in labels.id_hash.tolist()]

    def applied_to(self, transactions: Transactions) -> Transactions:
        """The transactions, with their labels and the times at which those arrive."""
        rows, found = self._find(transactions.id_hash)
        label = transactions.label.copy()
        label[rows] = found.label
        label_time = transactions.label_time.copy()
        label_time[rows] = found.at
        return transactions.having(label=label, label_time=label_time)

    def _find(self, id_hashes: Array) -> tuple[Array, Labels]:
        """The rows of `id_hashes` that have a label, and their labels."""
        if not len(self.labels):
            return np.empty(0, np.int64), self.labels
        nearest = np.searchsorted(self.labels.id_hash, id_hashes).clip(max=len(self.labels) - 1)
        rows = np.flatnonzero(self.labels.id_hash[nearest] == id_hashes)
        self.is_used[nearest[rows]] = True
        return rows, self.labels[nearest[rows]]


def _check_matches(
    sources: list[LabelSource], history: History, earlier: Iterable[Earlier], progress: Progress
) -> None:
    matches = [LabelMatches(source, history.schema.hasher) for source in sources]
    last_decided = -NEVER
    for decisions in earlier:
        last_decided = max(last_decided, int(decisions.scored_at[-1]))
        for match in matches:
            match.add(decisions)
    first, last = NEVER, last_decided
    for transactions in history:
        first = min(first, int(transactions.time[0]))
        last = max(last, int(transactions.time[-1]))
        for match in matches:
            match.add(transactions)

    # A label that is dated outside this period is expected to match nothing.
    is_first = last_decided == -NEVER
    period = range(first if is_first else last_decided, last + micros(history.settings.label_horizon))
    for match in matches:
        match.check(period, history.settings.max_bad_share, progress, is_first=is_first)
