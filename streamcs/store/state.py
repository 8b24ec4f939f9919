"""An engine that outlives its process: all that it has learned and remembers, in one file."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from streamcs.columns.container import Format, nest, part
from streamcs.engine.engine import Engine, Scored
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.errors import FormatError, InputError
from streamcs.features.featuriser import layout_of
from streamcs.intake.hash_key import with_stored_key
from streamcs.intake.stream_time import EventClock
from streamcs.ledger.ledger import Ledger
from streamcs.ledger.side_ledger import SideLedger
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions
from streamcs.rules.list_file import ListData
from streamcs.rules.lists import Entries, Lists
from streamcs.rules.rule_file import RuleFile, rulebook_of
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.store import upgrades
from streamcs.store.changed_settings import changed_settings
from streamcs.store.past_ensembles import PastEnsembles, Period
from streamcs.store.verdict_file import VerdictFile

FilePath = str | PathLike[str]


class _Head(msgspec.Struct):
    settings: dict[str, Any]  # without the hash_key
    fingerprint: str
    hash_check: str
    rows: int
    decided: int
    clock: tuple[int, int]
    periods: list[Period] = msgspec.field(name="terms")
    members: list[str]  # of the present ensemble
    rules: str | None
    lists: list[str]
    ledger: dict[str, int]
    side_ledger: dict[str, Any]
    lacks_currency: bool = False


_FORMAT = Format("state", 3, _Head, upgrades.STATE)


class State:
    """An engine that keeps every decision, with what is needed to explain them and to number further rows."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.settings = engine.settings
        self.schema = engine.schema
        self.rows = 0  # how many have been read, with those that were rejected
        self.new_verdicts = 0  # how many were taken up when it was loaded
        self._past_ensembles = PastEnsembles([], {}, decided=0)

    def run(self, transactions: Transactions, limit: int | None = None) -> Iterator[Scored]:
        """As `Engine.run`."""
        for scored in self.engine.run(transactions, limit):
            self._past_ensembles.add(scored.ensemble, len(scored.decisions), logged=len(self.engine.log))
            yield scored

    def decisions_of(self, id_hash: int) -> Iterator[tuple[Decisions, Ensemble]]:
        """Each decision on this id, with the ensemble that made it."""
        first_of_batch = self._past_ensembles.decided - len(self.engine.log)
        for batch in self.engine.log.batches:
            for row in np.flatnonzero(batch.id_hash == id_hash).tolist():
                version, members = self._past_ensembles.that_made(first_of_batch + row)
                ensemble = Ensemble(members, layout_of(self.schema), version, self.settings.base_rate)
                yield batch[row : row + 1], ensemble
            first_of_batch += len(batch)

    @property
    def decided(self) -> int:
        """How many decisions there have ever been. The log has the last of them."""
        return self._past_ensembles.decided

    @property
    def ensemble_since(self) -> int:
        """When the latest ensemble made its first decision, or the first that is still logged."""
        periods = self._past_ensembles.periods
        if not periods or not self.engine.log.batches:
            return self.engine.clock.now
        scored_at = np.concatenate([batch.scored_at for batch in self.engine.log.batches])
        return int(scored_at[-min(self.decided - periods[-1].first_decision, len(scored_at))])

    def logged_after(self, decided: int) -> Iterator[tuple[Decisions, Ensemble]]:
        """The logged decisions that came after so many, in runs that one ensemble made."""
        if decided >= self.decided or not self.engine.log.batches:
            return
        logged = Decisions.concat(self.engine.log.batches)
        first_logged = self.decided - len(logged)
        starts = [period.first_decision for period in self._past_ensembles.periods]
        for start, end in pairwise([*starts, self.decided]):
            start = max(start, decided, first_logged)
            if start < end:
                version, members = self._past_ensembles.that_made(start)
                ensemble = Ensemble(members, layout_of(self.schema), version, self.settings.base_rate)
                yield logged[start - first_logged : end - first_logged], ensemble

    def packed(self) -> bytes:
        engine = self.engine
        layout = layout_of(self.schema)
        lists = engine.rulebook.lists if engine.rulebook else Lists()
        members = self._past_ensembles.packed_members.copy()
        members |= {name: member.packed for name, member in engine.trainer.members.items()}

        arrays = engine.arrays()
        arrays |= nest("member", {name: np.frombuffer(packed, np.uint8) for name, packed in members.items()})
        for name in lists:
            arrays |= nest(f"list.{name}", lists.entries(name).stored())
        head = _Head(
            settings=self.settings.written(),
            fingerprint=layout.fingerprint,
            hash_check=layout.hash_check,
            rows=self.rows,
            decided=self._past_ensembles.decided,
            clock=(engine.clock.now, engine.clock.rows_ahead),
            periods=self._past_ensembles.periods,
            members=list(engine.trainer.members),
            rules=engine.rulebook.text if engine.rulebook else None,
            lists=list(lists),
            ledger=dict(engine.labeller.ledger.totals),
            side_ledger=dict(engine.labeller.side_ledger.totals),
        )
        return _FORMAT.pack(head, arrays)

    @classmethod
    def load(
        cls,
        path: FilePath,
        changes: Mapping[str, Any],
        rules: FilePath | None = None,
        lists: Mapping[str, ListData] | None = None,
    ) -> Self:
        """As `unpack`, from a file. It takes up the verdicts that the console has left beside that file."""
        try:
            state = cls.unpack(Path(path).read_bytes(), changes, rules, lists)
        except OSError as error:
            raise InputError(
                f"Cannot read {path}: {error.strerror}. `streamcs backtest --state` makes the first state."
            ) from None
        except FormatError as error:
            raise InputError(f"Cannot use {path}: {error}.") from None
        state.new_verdicts = VerdictFile(Path(path)).apply_to(state.engine)
        return state

    @classmethod
    def unpack(
        cls,
        data: bytes,
        changes: Mapping[str, Any],
        rules: FilePath | None = None,
        lists: Mapping[str, ListData] | None = None,
    ) -> Self:
        """`changes` are to the settings. Rules and lists that are given replace the stored ones."""
        head, arrays = _FORMAT.unpack(data)
        settings = changed_settings(Settings.of(head.settings), changes)
        settings = with_stored_key(settings, head.hash_check)
        schema = Schema.of(settings)
        _check_features(schema, head)

        stored_lists = Lists()
        for name in head.lists:
            stored_lists.change(name, Entries.of(part(f"list.{name}", arrays)))
        stored_rules = None if head.rules is None else RuleFile("the state's rules", head.rules)
        rulebook = rulebook_of(
            stored_rules if rules is None else rules, lists, schema, settings, stored_lists
        )

        packed_members = {name: array.tobytes() for name, array in part("member", arrays).items()}
        engine = Engine(settings, rulebook=rulebook, is_live=True)
        engine.load(arrays, {name: Member.unpack(packed_members[name]) for name in head.members})
        engine.labeller.ledger = Ledger(head.ledger)
        engine.labeller.side_ledger = SideLedger(head.side_ledger)
        engine.clock = EventClock(*head.clock)
        if head.lacks_currency:
            engine.settings = upgrades.with_past_currency(engine.settings, engine.log.batches)
        state = cls(engine)
        state.rows = head.rows
        state._past_ensembles = PastEnsembles(head.periods, packed_members, head.decided)
        return state


def latest_time(packed: bytes) -> int:
    """The time that a packed state has reached. This needs no hash_key."""
    head, _ = _FORMAT.unpack(packed)
    return head.clock[0]


def _check_features(schema: Schema, head: _Head) -> None:
    if layout_of(schema).fingerprint != head.fingerprint:
        raise InputError("These settings would change the state's features. Make a new one with a backtest.")
