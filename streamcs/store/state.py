"""A local state: an engine that goes by its rows' times, gets only real labels, and is saved in one file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import Format, nest, part
from streamcs.columns.occurrences import last_of_each, matches
from streamcs.columns.units import NEVER, micros
from streamcs.engine.engine import Engine, Scored
from streamcs.ensemble.member import Member
from streamcs.errors import FormatError, InputError
from streamcs.features.featuriser import layout_of
from streamcs.intake.hash_key import with_stored_key
from streamcs.intake.stream_time import EventClock
from streamcs.labelling.cases import Stage
from streamcs.ledger.ledger import Ledger
from streamcs.ledger.side_ledger import SideLedger
from streamcs.records.actions import NO_RULE
from streamcs.records.labels import Label, Labels
from streamcs.records.standing_label import verdict_in
from streamcs.records.transactions import Transactions
from streamcs.rules.list_file import ListData
from streamcs.rules.lists import ListEntries, Lists
from streamcs.rules.rule_file import RuleFile, rulebook_of
from streamcs.schema import Schema
from streamcs.scoring.retries import are_retries, retry_keys
from streamcs.settings import Settings
from streamcs.settings.readers import Usual
from streamcs.store import upgrades
from streamcs.store.changed_settings import changed_settings
from streamcs.store.past_decisions import PastDecisions, Period
from streamcs.store.state_file import VerdictFile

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


_FORMAT = Format("state", 4, _Head, upgrades.STATE)


def with_only_frauds(rows: Transactions) -> Transactions:
    """In a live row only a fraud is news. A zero or a blank means that none has been reported yet."""
    return rows.having(label=np.where(rows.label == Label.FRAUD, rows.label, np.int8(Label.NONE)))


def with_live_maturity(settings: Settings) -> Settings:
    """Settle a new state's `maturity`. It waits as the workers do, unless told how late all labels come."""
    has_delay = not isinstance(settings.label_delay, Usual) and not settings.label_time
    if settings.maturity is None and has_delay:
        return replace(settings, maturity=settings.label_delay)
    return replace(settings, maturity=settings.time_to_mature)


class State:
    """The driver behind a `Detector` and daily files. A backtest can hand it its engine and its clock."""

    def __init__(self, engine: Engine, clock: EventClock | None = None) -> None:
        self.engine = engine
        self.schema = engine.schema
        self.clock = clock or EventClock()
        self.past = PastDecisions(engine, [], {}, decided=0)
        self.rows = 0  # how many have been read, with those that were rejected
        self.new_verdicts = 0  # how many were taken up when it was loaded

    @property
    def settings(self) -> Settings:
        return self.engine.settings

    def score(self, transactions: Transactions) -> Iterator[Scored]:
        """Score transactions that are in time order. A label that a row carries arrives when it is due."""
        if not len(transactions):
            return
        scored_at = self.clock.advance(transactions.time)
        first_label_at = self._label_times(transactions, scored_at)
        for scored in self.engine.run(transactions, scored_at, first_label_at):
            self.past.add(scored)
            self.expect_labels_of(scored.transactions, scored.decisions.scored_at)
            yield scored

    def are_retries(self, rows: Transactions) -> Array:
        """Which rows are identical to one that the log has, or to an earlier one of these."""
        keys = retry_keys(rows, self.schema)
        harshest: dict[int, int] = {}
        for logged, _ in self.past.with_ids(rows.id_hash[self.are_decided(rows.id_hash)]):
            actions = np.maximum(logged.action, logged.rule_actions())
            harshest |= dict(zip(retry_keys(logged, self.schema).tolist(), actions.tolist(), strict=True))
        earlier = np.array([harshest.get(key, NO_RULE) for key in keys.tolist()], int)
        return are_retries(rows, keys, earlier, self.engine.rulebook, self.clock.now)

    def first_decisions(self, retries: Transactions) -> Iterator[Scored]:
        """Each retry with the decision that it repeats, which takes its offset. A later part overrides."""
        keys = retry_keys(retries, self.schema)
        for logged, ensemble in self.past.with_ids(retries.id_hash):
            logged_keys = retry_keys(logged, self.schema)
            last = last_of_each(logged_keys)
            rows, positions = matches(keys, logged_keys[last])
            if len(rows):
                decisions = logged[last[positions]].having(offset=retries.offset[rows])
                yield Scored(retries[rows], decisions, ensemble)

    def expect_labels_of(self, rows: Transactions, scored_at: Array) -> None:
        """Queue the labels that these rows carry."""
        at = self._label_times(rows, scored_at)
        self.engine.expect(Labels(rows.id_hash, rows.label, at=at, time=at))

    def receive(self, ids: Array, label: Array) -> None:
        """Apply labels, verdicts or the results of step-ups, as of now."""
        now = np.full(len(ids), self.clock.now)
        self.engine.receive(Labels(ids, label, at=now, time=now))
        self.engine.train()

    def are_decided(self, ids: Array) -> Array:
        """Which of these ids have a decision that a label can still reach."""
        return np.asarray(self.engine.labeller.cases.get(ids)["stage"] != Stage.WAITING)

    def _label_times(self, rows: Transactions, scored_at: Array) -> Array:
        due = rows.having(time=scored_at).label_due(micros(self.settings.label_delay))
        return np.where(rows.label == Label.NONE, NEVER, due)

    def _take_up_verdicts(self, latest: Mapping[int, int]) -> None:
        """Apply those of the console's verdicts that the cases lack."""
        ids = np.fromiter(latest, np.uint64)
        verdicts = np.fromiter(latest.values(), np.int8)
        is_new = self.are_decided(ids) & (
            verdict_in(self.engine.labeller.cases.get(ids)["label"]) != verdicts
        )
        self.receive(ids[is_new], verdicts[is_new])
        self.new_verdicts = int(is_new.sum())

    def packed(self) -> bytes:
        engine = self.engine
        layout = layout_of(self.schema)
        lists = engine.rulebook.lists if engine.rulebook else Lists()
        members = self.past.packed_members.copy()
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
            decided=self.past.decided,
            clock=(self.clock.now, self.clock.rows_ahead),
            periods=self.past.periods,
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
        state._take_up_verdicts(VerdictFile(Path(path)).read())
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
            stored_lists.change(name, ListEntries.of(part(f"list.{name}", arrays)))
        stored_rules = None if head.rules is None else RuleFile("the state's rules", head.rules)
        rulebook = rulebook_of(
            stored_rules if rules is None else rules, lists, schema, settings, stored_lists
        )

        packed_members = {name: array.tobytes() for name, array in part("member", arrays).items()}
        engine = Engine(settings, rulebook)
        engine.load(arrays, {name: Member.unpack(packed_members[name]) for name in head.members})
        engine.labeller.ledger = Ledger(head.ledger)
        engine.labeller.side_ledger = SideLedger(head.side_ledger)
        if head.lacks_currency:
            engine.settings = upgrades.with_past_currency(engine.settings, engine.log.batches)
        state = cls(engine, EventClock(*head.clock))
        state.rows = head.rows
        state.past = PastDecisions(engine, head.periods, packed_members, head.decided)
        return state


def latest_time(packed: bytes) -> int:
    """The time that a packed state has reached. This needs no hash_key."""
    head, _ = _FORMAT.unpack(packed)
    return head.clock[0]


def _check_features(schema: Schema, head: _Head) -> None:
    if layout_of(schema).fingerprint != head.fingerprint:
        raise InputError("These settings would change the state's features. Make a new one with a backtest.")
