"""Keeps a broken feed, or a storm, from spoiling the members. It judges a feed just as the watcher does."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.columns import absent
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.units import DAY, NEVER, iso
from streamcs.feeds.fields import ACCEPTED_AFTER, FieldWatch, Turn
from streamcs.feeds.floods import Floods
from streamcs.feeds.silence import Silence
from streamcs.intake.stream_time import StreamClock
from streamcs.learning.storms import Storms
from streamcs.records.examples import Examples, Kind
from streamcs.schema import Layout

HOLD_REASONS = ("labels", "amounts", "column")
_LABEL = "@label"  # to an example that comes with its label, that is one more field


class HeldBack(NamedTuple):
    reason: str  # one of HOLD_REASONS
    detail: str


class Spell(msgspec.Struct, array_like=True):
    """A time in which a field was broken."""

    reason: str
    field: str
    start: int
    end: int = NEVER


class Gate:
    """Reads the trainer's rows in their order, and remembers when each field was broken.

    A broken field is taken out of its rows, and the rows and their frauds stay. Only a row with a broken
    amount or label is left out, since nothing can be learned without those.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._fields = FieldWatch(layout.numbers[: layout.fields], layout.categories, flags=[_LABEL])
        self._floods = Floods()
        self._reports = Silence.of_reports()
        self._clock = StreamClock()
        self._spells: list[Spell] = []
        self._storms = Storms()

    def judge(self, rows: Examples, corrections: Examples) -> HeldBack | None:
        """Read the new rows and reports, and say whether to keep the members as they are.

        That is so once for each field that breaks, and for as long as amounts or labels are broken.
        """
        new_spells = self._read(rows) if len(rows) else []
        self._reports.read(np.sort(corrections.at[corrections.fraud]))
        if self._reports.breaks_at < self._clock.now < self._reports.breaks_at + ACCEPTED_AFTER:
            return HeldBack("labels", f"no fraud has been reported since {iso(self._reports.last)}")
        lasting = [spell for spell in self._spells if spell.end == NEVER and spell.reason != "column"]
        is_settled = (rows.kind == Kind.SETTLED).any()
        spells = [spell for spell in lasting + new_spells if spell.reason != "labels" or is_settled]
        if not spells:
            return None
        first = min(spells, key=lambda spell: HOLD_REASONS.index(spell.reason))
        what = "the share of frauds" if first.reason == "labels" else first.field
        return HeldBack(first.reason, f"{what} has been unlike its past since {iso(first.start)}")

    def cleaned(self, examples: Examples) -> Examples:
        """Without what was broken in them, and without the surplus of a storm."""
        time = _times_of(examples)
        is_kept = ~self._storms.are_surplus(time, examples.amount)
        if self._spells:
            examples = examples.having(numbers=examples.numbers.copy(), categories=examples.categories.copy())
        for spell in self._spells:
            rows = (time >= spell.start) & (time <= spell.end)
            if spell.reason == "amounts":
                is_kept &= ~rows
            elif spell.reason == "labels":
                is_kept &= ~(rows & (examples.kind == Kind.SETTLED))
            elif spell.field in self._layout.categories:
                examples.categories[rows, self._layout.categories.index(spell.field)] = absent.CATEGORY
            elif spell.field in self._layout.numbers:
                examples.numbers[rows, self._layout.numbers.index(spell.field)] = absent.NUMBER
        return examples.subset(np.flatnonzero(is_kept))

    def forget_silences(self) -> None:
        self._reports = Silence.of_reports()
        self._reports.last = self._clock.now  # so that the past's reports are not read again

    def forget_before(self, time: int) -> None:
        self._spells = [spell for spell in self._spells if spell.end >= time]
        self._storms.forget_before(time)

    def arrays(self) -> dict[str, Array]:
        return {
            "spells": packed_spells(self._spells),
            **nest("storms", self._storms.arrays()),
            **nest("watch", nest("fields", self._fields.arrays())),
            "watch.floods": self._floods.as_array(),
            "watch.reports": self._reports.as_array(),
            "watch.clock": self._clock.state,
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        """After a change of features there are only the spells, and any that was lasting has ended."""
        self._spells = msgspec.json.decode(arrays["spells"].tobytes(), type=list[Spell])
        self._storms.load(part("storms", arrays))
        watch = part("watch", arrays)
        if not watch:
            self._spells = [spell for spell in self._spells if spell.end < NEVER]
            return
        self._fields.load(part("fields", watch))
        self._floods.load(watch["floods"])
        self._reports.load(watch["reports"])
        self._clock.state = watch["clock"].copy()

    def _read(self, rows: Examples) -> list[Spell]:
        """Returns the spells that begin in these rows."""
        time = _times_of(rows)
        clock = self._clock.read(time)
        flags = rows.fraud[:, None]
        self._storms.read(clock, rows.amount)
        is_flood = self._floods.read(clock)
        new_spells = []
        for change in self._fields.read(
            rows.numbers, rows.categories, time.clip(max=clock + DAY), is_flood, flags
        ):
            if change.turn == Turn.BROKE:
                new_spells.append(Spell(self._reason_for(change.field), change.field, change.since))
                self._spells.append(new_spells[-1])
            elif spell := next(
                (one for one in self._spells if (one.field, one.end) == (change.field, NEVER)), None
            ):
                spell.end = change.last_odd
        return new_spells

    def _reason_for(self, field: str) -> str:
        if field == _LABEL:
            return "labels"
        return "amounts" if field == self._layout.numbers[0] else "column"


def packed_spells(spells: list[Spell]) -> Array:
    return np.frombuffer(msgspec.json.encode(spells), np.uint8)


def _times_of(examples: Examples) -> Array:
    return np.where(examples.kind == Kind.SETTLED, examples.at, examples.time)
