"""The trainer stage: examples in, members out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.batch import append_joining
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.occurrences import last_of_each
from streamcs.columns.units import DAY, micros
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.intake.stream_time import time_reached
from streamcs.learning.delay import Delays
from streamcs.learning.filling import filled
from streamcs.learning.fitter import Fitter
from streamcs.learning.gate import Gate, HeldBack
from streamcs.learning.memory import Memory
from streamcs.learning.report_rate import AlertReports
from streamcs.learning.schedule import FIRST_PROVISIONAL, Schedule
from streamcs.records.actions import Action
from streamcs.records.examples import Examples, Kind
from streamcs.schema import Layout
from streamcs.settings import Settings

_COMPARABLE = 0.7  # a provisional member stays while it has seen this share of the newest one's frauds


class Trained(NamedTuple):
    """What came of one training."""

    at: int  # when its last example became known
    ensemble: Ensemble
    is_provisional: bool
    held_back: HeldBack | None  # if so, the ensemble is as it was


class _Corrections(NamedTuple):
    now: int  # the time that a chunk has reached
    due: Examples  # the last correction of each id by then
    later: Examples  # those that must wait for a later chunk


class _LabelsSoFar(NamedTuple):
    """What is known of labels at the end of a chunk."""

    delays: Delays
    due: Examples  # as the gate leaves them
    later: Examples


class Trainer:
    """Fills chunks with examples, and keeps the ensemble that they train.

    Each full chunk trains a member, which replaces the oldest.

    The schedule also calls for members that are trained with the part of a chunk that there is. A correction
    is no row of a chunk. It waits until the chunks reach its time, so the order of arrival changes nothing.

    >>> trainer = Trainer(layout, Settings(chunk_size=100, ensemble_size=2))
    >>> [list(trained.ensemble.members) for trained in trainer.add(examples(350))]
    [['local-1'], ['local-1', 'local-2'], ['local-2', 'local-3']]
    >>> trainer.fill, trainer.room
    (50, 50)
    """

    def __init__(self, layout: Layout, settings: Settings) -> None:
        self.members: dict[str, Member] = {}
        self.memory: Memory | None = None
        self.delays = Delays(micros(settings.time_to_mature), micros(settings.label_horizon))
        self.fill = 0  # the rows in the chunk that is filling
        self.chunks = 0  # how many have been filled
        self.sequence = 0  # how many members have been accepted
        self._latest_ensemble: Ensemble | None = None
        self._layout = layout
        self._settings = settings
        self._schedule = Schedule(settings)
        self._buffer: list[Examples] = []  # the chunk that is filling
        self._judged = 0  # how many of those rows the gate has already read
        self._corrections: list[Examples] = []
        self._gate = Gate(layout)
        fewest_labels = min(FIRST_PROVISIONAL, settings.rows_per_chunk) / 2
        self._fitter = Fitter(layout, fewest_labels, settings.step_up_stops)
        self._is_provisional = False

    @property
    def ensemble(self) -> Ensemble:
        version = f"{self._settings.site}-{self.sequence}"
        latest = self._latest_ensemble
        if not latest or latest.version != version or latest.members != self.members:
            latest = Ensemble(self.members, self._layout, version, self._settings.base_rate)
            self._latest_ensemble = latest
        return latest

    @property
    def room(self) -> int:
        """How many more rows it takes to start a training, at most."""
        return self._schedule.room(self.fill, self.chunks)

    @property
    def alert_reports(self) -> Mapping[Action, AlertReports]:
        """How many of the frauds that get each action are reported, as of the last training."""
        return dict(self._fitter.alert_reports)

    @property
    def unconfirmed_fraud_ratios(self) -> dict[Action, float]:
        """For the ledger's estimate. Step-ups need none, since no label takes one out of the unconfirmed."""
        beliefs = self.alert_reports.items()
        return {action: its.unconfirmed_fraud_ratio for action, its in beliefs if action != Action.STEP_UP}

    @property
    def delays_so_far(self) -> Delays:
        """The delays, with what has come since the last full chunk."""
        if not self._buffer:
            return self.delays
        chunk = Examples.concat(self._buffer)
        return self._labels_so_far(chunk, self._corrections_by_the_end_of(chunk)).delays

    def until_training(self, examples: Examples) -> int | None:
        """How many of these examples it takes to start a training, if they are enough."""
        rows = np.flatnonzero(examples.is_row)
        needed = self.rows_until_training(examples.time[rows])
        return int(rows[needed - 1]) + 1 if needed <= len(rows) else None

    def rows_until_training(self, times: Array) -> int:
        """How many rows it takes to start a training, if the next ones have these times."""
        return self._schedule.rows_until_refresh(times[: self.room]) or self.room

    def add(self, examples: Examples, *, fits: bool = True) -> list[Trained]:
        """Buffer the examples, and train as chunks fill. Without `fits`, only the memory is kept up."""
        trainings = []
        while len(examples):
            window = examples[: 2 * self.room]  # so that a long batch is not searched once for every chunk
            enough = self.until_training(window)
            taken = window[:enough]
            examples = examples[len(taken) :]
            append_joining(self._buffer, taken[taken.is_row])
            rows = int(taken.is_row.sum())
            self.fill += rows
            self._schedule.rows_since_training += rows
            if self._settings.recipe.is_boosted:
                append_joining(self._corrections, taken[~taken.is_row])
            trained = self._train(fits) if enough else None
            if trained:
                trainings.append(trained)
        return trainings

    def train_now(self) -> list[Trained]:
        """Train with the part of a chunk that there is, and with the labels that came after its last row."""
        self._buffer = self._buffer or [batch[:0] for batch in self._corrections if len(batch)][:1]
        trained = self._train(fits=True, labels_ahead=DAY) if self._buffer else None
        return [trained] if trained else []

    def forget_silences(self) -> None:
        """For going live, after which real reports come at their own pace."""
        self._gate.forget_silences()

    def resume(self, members: Mapping[str, Member], chunks: int) -> None:
        """After a chunk has been added again without fitting, take the members that it gave before."""
        self._is_provisional &= members.keys() == self.members.keys()
        self.members = dict(members)
        self.chunks = chunks

    def arrays(self) -> dict[str, Array]:
        return {
            "counts": np.array([self.chunks, self.sequence, self._is_provisional]),
            "chunk": np.array([self.fill, self._judged]),
            "schedule": self._schedule.as_array(),
            **nest("buffer", _stored(self._buffer)),
            **nest("corrections", _stored(self._corrections)),
            **nest("memory", {} if self.memory is None else self.memory.stored()),
            **nest("delays", self.delays.arrays()),
            **nest("gate", self._gate.arrays()),
            **nest("fitter", self._fitter.arrays()),
        }

    def load(self, arrays: Mapping[str, Array], members: Mapping[str, Member]) -> None:
        self.members = dict(members)
        self.chunks, self.sequence, self._is_provisional = arrays["counts"].tolist()
        self._buffer = _loaded(part("buffer", arrays))
        self._corrections = _loaded(part("corrections", arrays))
        self.fill, self._judged = arrays["chunk"].tolist()
        self._schedule.load(arrays["schedule"])
        memory = part("memory", arrays)
        self.memory = Memory.of(memory) if memory else None
        self.delays = self.delays.loaded(part("delays", arrays))
        self._gate.load(part("gate", arrays))
        self._fitter.load(part("fitter", arrays))

    def _train(self, fits: bool, labels_ahead: int = 0) -> Trained | None:
        chunk = Examples.concat(self._buffer)
        self._buffer = [chunk]
        is_full = self.fill >= self._settings.rows_per_chunk
        seed = self._settings.seed + self.chunks + (0 if is_full else self.fill)
        if self._settings.recipe.is_boosted:
            member, held_back = self._boosted_member(
                chunk, self._corrections_by_the_end_of(chunk, labels_ahead), seed, is_full, fits
            )
        else:
            member = self._single_tree(chunk, seed) if fits and len(chunk) else None
            held_back = None

        if member and not held_back:
            self._replace_oldest(member)
            self._is_provisional = not is_full and not self.chunks
        if is_full:
            self._buffer = []
            self.fill = 0
            self._judged = 0
            self.chunks += 1
        if not member and not held_back:
            return None
        return Trained(
            int(chunk.at[-1]) if len(chunk) else self.delays.now,
            self.ensemble,
            is_provisional=not is_full,
            held_back=held_back,
        )

    def _replace_oldest(self, member: Member) -> None:
        older = list(self.members.items())
        if self._is_provisional:  # these may have learned from far less
            fewest_frauds = _COMPARABLE * member.header.frauds if self._schedule.has_refreshes else np.inf
            older = [(name, one) for name, one in older if one.header.frauds > fewest_frauds]
        self.sequence += 1
        newest = (f"{self._settings.site}-{self.sequence}", member)
        self.members = dict([*older, newest][-self._settings.members_kept :])

    def _single_tree(self, chunk: Examples, seed: int) -> Member:
        from streamcs.learning.single_tree import train_tree  # its library takes a second to import

        rows = filled(chunk, np.ones(len(chunk)), np.random.default_rng(seed))
        return train_tree(rows, chunk.fraud, self._layout, self._settings.leaf_estimate, seed)

    def _boosted_member(
        self, chunk: Examples, corrections: _Corrections, seed: int, is_full: bool, fits: bool
    ) -> tuple[Member | None, HeldBack | None]:
        """Train on the memory with this chunk added. The chunk stays in the memory only once it is full."""
        random = np.random.default_rng(seed)
        held_back = self._gate.judge(chunk[self._judged :], corrections.due)
        self._judged = len(chunk)
        labels = self._labels_so_far(chunk, corrections)
        self._schedule.trained(labels.delays.now, labels.delays.stream_age)

        memory = self._memory_with(self._gate.cleaned(chunk), labels, random).thinned()
        self._fitter.forecasts = self._fitter.forecasts.adding(chunk, self.ensemble, labels.delays.now)
        member = None
        if not held_back:
            to_learn_from = self._fitter.with_hidden_labels(memory, labels.delays, seed)
            member = self._fitter.member(to_learn_from, random, seed) if fits else None
        if is_full:
            self.memory = memory
            self.delays = labels.delays
            self._corrections = [labels.later]
            self._gate.forget_before(self.delays.now - self.delays.horizon)
        return member, held_back

    def _memory_with(self, rows: Examples, labels: _LabelsSoFar, random: np.random.Generator) -> Memory:
        """The memory, one chunk older, with these rows and the corrections that are due."""
        delays, due, _ = labels
        replacements = due[due.kind == Kind.CORRECTION]
        examples = Examples.concat([rows, replacements])
        newest = Memory.of_chunk(examples, self.ensemble.probability(examples), random)
        earlier = newest[:0] if self.memory is None else self.memory
        memory = earlier.joined(newest[: len(rows)], due.id_hash, replacements=newest[len(rows) :])
        return memory.aged(delays, elapsed=delays.now - self.delays.now)

    def _labels_so_far(self, chunk: Examples, corrections: _Corrections) -> _LabelsSoFar:
        now, due, later = corrections
        due = self._gate.cleaned(due)
        return _LabelsSoFar(self.delays.updated(self._gate.cleaned(chunk), due, now), due, later)

    def _corrections_by_the_end_of(self, chunk: Examples, ahead: int = 0) -> _Corrections:
        """Corrections that are no further than `ahead` of it move its end on."""
        times = chunk.time[chunk.kind == Kind.OPEN]
        now = time_reached(times) if len(times) else self.delays.now
        corrections = Examples.concat([chunk[:0], *self._corrections])
        is_due = corrections.at <= now + ahead
        now = int(corrections.at[is_due].max(initial=now))
        due = corrections[is_due]
        return _Corrections(now, due[last_of_each(due.id_hash)], later=corrections[~is_due])


def _stored(batches: list[Examples]) -> dict[str, Array]:
    return Examples.concat(batches).stored() if batches else {}


def _loaded(arrays: Mapping[str, Array]) -> list[Examples]:
    return [Examples.of(arrays)] if arrays else []
