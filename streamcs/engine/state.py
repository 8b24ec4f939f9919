"""A driver that outlives its process: all that it has learned and remembers, in one file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from streamcs.columns.container import Format, nest, part
from streamcs.engine.clock import EventClock
from streamcs.engine.engine import Engine, with_maturity
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.errors import FormatError, InputError
from streamcs.features.featuriser import layout_of
from streamcs.output import create
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions
from streamcs.rules.list_file import ListData
from streamcs.rules.lists import Entries, Lists
from streamcs.rules.rule_file import RuleFile, rulebook_of
from streamcs.schema import Schema, plain
from streamcs.settings import Settings
from streamcs.settings.readers import spelled

# What has been learned rests on these.
_FIXED = (
    "id",
    "time",
    "amount",
    "entity",
    "numbers",
    "categories",
    "ages",
    "preset",
    "maturity",
    "label_window",
)


class _Term(msgspec.Struct, array_like=True):
    """An ensemble, and how many decisions were made before its first."""

    after: int
    version: str
    members: list[str]


class _Head(msgspec.Struct):
    settings: dict[str, Any]
    fingerprint: str
    hash_check: str
    rows: int
    decided: int
    clock: tuple[int, int]
    terms: list[_Term]
    members: list[str]
    rules: str | None
    lists: list[str]


_FORMAT = Format("state", 1, _Head)


class State:
    """It keeps each ensemble for as long as the decisions that it made, to explain them."""

    def __init__(self, settings: Settings, engine: Engine) -> None:
        """The settings are complete, and the driver is open-ended."""
        self.settings, self.schema, self.engine = with_maturity(settings), Schema.of(settings), engine
        self.clock, self.rows, self._decided = EventClock(), 0, 0  # the rows include those that were rejected
        self._terms, self._members = list[_Term](), dict[str, bytes]()

    def run(self, rows: Transactions, limit: int | None = None) -> Iterator[tuple[Transactions, Decisions]]:
        """They are in time order among themselves. `limit` is the clock's, if these are only a part."""
        for scored, decisions in self.engine.run(rows, self.clock.advance(rows.time, limit)):
            ensemble = self.engine.ensemble
            if not self._terms or self._terms[-1].version != ensemble.version:
                self._forget_old_terms(len(decisions))
                self._terms.append(_Term(self._decided, ensemble.version, [*ensemble.members]))
                self._members |= {name: member.packed for name, member in ensemble.members.items()}
            self._decided += len(decisions)
            yield scored, decisions

    def decisions_of(self, id_hash: int) -> Iterator[tuple[Decisions, Ensemble]]:
        batches = self.engine.past.batches
        first = self._decided - sum(map(len, batches))
        for batch in batches:
            for row in np.flatnonzero(batch.id_hash == id_hash).tolist():
                term = next(term for term in reversed(self._terms) if term.after <= first + row)
                members = {name: Member.unpack(self._members[name]) for name in term.members}
                yield (
                    batch[row : row + 1],
                    Ensemble(members, layout_of(self.schema), term.version, self.settings.base_rate),
                )
            first += len(batch)

    def save(self, path: str | PathLike[str]) -> None:
        with create(Path(path), "wb") as file:
            file.write(self.packed())

    def packed(self) -> bytes:
        """It holds no hash_key."""
        layout, rulebook, members = layout_of(self.schema), self.engine.rulebook, self.engine.trainer.members
        packed = self._members | {name: member.packed for name, member in members.items()}
        arrays = self.engine.arrays() | nest(
            "member", {name: np.frombuffer(it, np.uint8) for name, it in packed.items()}
        )
        text, lists = (rulebook.text, rulebook.lists) if rulebook else (None, Lists())
        for name in lists:
            arrays |= nest(f"list.{name}", lists.entries(name).arrays())
        counts = self.rows, self._decided, (self.clock.now, self.clock.ahead)
        head = _Head(
            self.settings.written(),
            layout.fingerprint,
            layout.hash_check,
            *counts,
            self._terms,
            [*members],
            text,
            [*lists],
        )
        return _FORMAT.pack(head, arrays)

    @classmethod
    def load(cls, path: str | PathLike[str], changes: Mapping[str, Any], **ruled: Any) -> Self:
        try:
            return cls.unpack(Path(path).read_bytes(), changes, **ruled)
        except OSError as error:
            raise InputError(
                f"Cannot read {path}: {error.strerror}. `streamcs backtest --state` makes the first state."
            ) from None
        except FormatError as error:
            raise InputError(f"Cannot use {path}: {error}.") from None

    @classmethod
    def unpack(
        cls,
        data: bytes,
        changes: Mapping[str, Any],
        rules: str | PathLike[str] | None = None,
        lists: Mapping[str, ListData] | None = None,
    ) -> Self:
        """`changes` are to the settings. Rules and lists that are given replace the stored ones."""
        head, arrays = _FORMAT.unpack(data)
        schema = Schema.of(settings := _changed(Settings.of(head.settings), changes))
        if layout_of(schema).hash_check != head.hash_check:
            raise InputError("The state was made with another hash_key. Set STREAMCS_HASH_KEY to that one.")
        if layout_of(schema).fingerprint != head.fingerprint:
            raise InputError(
                "These settings would change the state's features. Make a new one with a backtest."
            )
        kept = Lists()
        for name in head.lists:
            kept.change(name, Entries.of(part(f"list.{name}", arrays)))
        text = (
            RuleFile("the state's rules", head.rules) if rules is None and head.rules is not None else rules
        )
        state = cls(
            settings,
            Engine(
                schema,
                settings,
                is_open_ended=True,
                rulebook=rulebook_of(text, lists, schema, settings, kept),
            ),
        )
        state._members = {name: it.tobytes() for name, it in part("member", arrays).items()}
        state.engine.load(arrays, {name: Member.unpack(state._members[name]) for name in head.members})
        state.clock, state.rows, state._decided, state._terms = (
            EventClock(*head.clock),
            head.rows,
            head.decided,
            head.terms,
        )
        return state

    def _forget_old_terms(self, newest: int) -> None:
        first = self._decided + newest - sum(map(len, self.engine.past.batches))
        while self._terms[1:] and self._terms[1].after <= first:
            del self._terms[0]
        self._members = {name: self._members[name] for term in self._terms for name in term.members}


def _changed(stored: Settings, changes: Mapping[str, Any]) -> Settings:
    """The settings that made the state may be given again, though they name fewer columns than it found."""
    given = Settings.of(
        {"hash_key": ""} | stored.written() | {name: it for name, it in changes.items() if name not in _FIXED}
    )
    for name in changes.keys() & _FIXED:
        ours, theirs = getattr(stored, name), getattr(Settings.of({name: changes[name]}), name)
        is_features = name in ("numbers", "categories", "ages")
        known = {*map(plain, (*ours, *stored.ignore, *stored.sensitive))} if is_features else set()
        if not (
            {*map(plain, theirs)} <= known if is_features else plain(spelled(theirs)) == plain(spelled(ours))
        ):
            raise InputError(
                f"The state was made with {name} = {spelled(ours) or 'none'}, which cannot change. Make a "
                "new one with a backtest."
            )
    return replace(given, ignore=tuple(dict.fromkeys(stored.ignore + given.ignore)))
