"""A local state: an engine that goes by its rows' times or by a server's clock, and gets only real labels."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from os import PathLike
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import first_of_each, last_of_each, matches
from streamcs.columns.units import NEVER, SECOND, micros
from streamcs.engine.decision_log import DecisionLog
from streamcs.engine.engine import Engine, Scored
from streamcs.features.featuriser import layout_of
from streamcs.intake.stream_time import EventClock
from streamcs.labelling.cases import Stage
from streamcs.labelling.lookup import look_up
from streamcs.reading.values.text import as_key
from streamcs.records.actions import NO_RULE
from streamcs.records.decisions import Decisions
from streamcs.records.incidents import Incident
from streamcs.records.labels import Label, Labels
from streamcs.records.standing_label import verdict_in
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema
from streamcs.scoring.retries import are_retries, retry_keys
from streamcs.settings import Settings
from streamcs.settings.readers import Usual
from streamcs.store.filed_cases import FiledCases
from streamcs.store.formats import Books, Entry, Head, Logged, Saved, Standing, time_of
from streamcs.store.inbox import Verdicts
from streamcs.store.past_decisions import PastDecisions
from streamcs.store.run import Run
from streamcs.store.state_rules import StateRules
from streamcs.watching.walk import WordsOf

FilePath = str | PathLike[str]


_ORIGIN_BYTES = 8


class Source(NamedTuple):
    """The run that a state was last loaded from or saved as, and how much of its journal it has."""

    token: str
    journal_end: int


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
    """The driver behind a `Detector`, daily files and a server. A backtest can hand it its engine and clock.

    What it has saved stays on disk, in its `run`, until it is needed.
    """

    def __init__(self, engine: Engine, clock: EventClock | None = None) -> None:
        self.past = PastDecisions(engine)
        self.clock = clock or EventClock()
        self.rules = StateRules.of(engine.rulebook, engine.schema)
        self.origin = secrets.token_hex(_ORIGIN_BYTES)
        self._days_in_last_head = set[int]()  # those that had changed, and that it may not have saved yet
        self.rows = 0  # how many have been read, with those that were rejected
        self.first_live = 0  # the decisions before it are a backtest's
        self.is_served = False
        self.run: Run | None = None
        self.source = Source(token="", journal_end=0)
        self.undone: Run | None = None  # if its rows had no ids of their own
        self.new_verdicts = 0  # how many were taken up when it was loaded
        self.expected_incidents: list[int] = []  # of which it has been told since it was last saved
        self._filed = FiledCases()

    @property
    def engine(self) -> Engine:
        return self.past.engine

    @property
    def schema(self) -> Schema:
        return self.engine.schema

    @property
    def settings(self) -> Settings:
        return self.engine.settings

    def score(self, transactions: Transactions) -> Iterator[Scored]:
        """Score transactions that are in time order. A label that a row carries arrives when it is due."""
        if not len(transactions):
            return
        self.is_served = False
        scored_at = self.clock.advance(transactions.time)
        first_label_at = self._label_times(transactions, scored_at)
        for scored in self.engine.run(transactions, scored_at, first_label_at):
            self.past.add(scored)
            self.expect_labels_of(scored.transactions, scored.decisions.scored_at)
            yield scored

    def are_retries(self, rows: Transactions) -> Array:
        """Which rows are identical to one that the log has, or to an earlier one of these."""
        is_decided = self.are_decided(rows.id_hash)
        if len(rows) == 1 and not is_decided.item():
            return is_decided
        keys = retry_keys(rows, self.schema)
        harshest: dict[int, int] = {}
        for logged, _ in self.past.with_ids(rows.id_hash[is_decided]):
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
        if rows.label.any():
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

    def with_former_ids(self, rows: Transactions) -> Transactions:
        """A row with no id goes by its number, and a number is never given to another payment.

        A payment that was undone gets its number back, so that any verdict on it still holds.
        """
        former = self._undone_decisions()
        if not former or not len(rows):
            return rows
        former_keys = retry_keys(former.having(id_hash=np.zeros_like(former.id_hash)), self.schema)
        by_key = np.argsort(former_keys, kind="stable")
        keys = retry_keys(rows.having(id_hash=np.zeros_like(rows.id_hash)), self.schema)
        goes_by_number = rows.id_hash == self.schema.hasher(as_key(pa.array(rows.offset)))
        is_taken = np.isin(keys, former_keys[self.are_decided(former.id_hash)])
        numbered = first_of_each(keys, goes_by_number & ~is_taken)
        found, positions = matches(keys[numbered], former_keys[by_key])
        taken_from = np.arange(len(rows))
        taken_from[numbered[found]] = len(rows) + by_key[positions]
        return rows.having(
            id=pa.concat_arrays([rows.id, former.id]).take(taken_from),
            id_hash=np.append(rows.id_hash, former.id_hash)[taken_from],
        )

    def follow(self, entries: Sequence[Entry], journal_end: int, words_of: WordsOf = lambda row: {}) -> None:
        """Take in a server's journal, up to its entry `journal_end`. `words_of` counts rows through them all.

        A second's labels come after its decisions, so that the steps are few and large.
        """
        rows_done = 0
        in_order = sorted(entries, key=lambda one: (time_of(one) // SECOND, isinstance(one, Labels)))
        for _, step in groupby(in_order, key=type):
            alike = list(step)
            self.engine.advance(min(map(time_of, alike)))
            if logged := [one for one in alike if isinstance(one, Logged)]:
                decisions = Decisions.concat([one.decisions for one in logged])
                self.engine.follow(decisions, partial(_words_after, words_of, rows_done))
                rows_done += len(decisions)
                for period, its_own in logged:
                    self.past.count(period, len(its_own))
            else:
                self.engine.receive(Labels.concat([one for one in alike if isinstance(one, Labels)]))
        self.clock.now = max([self.clock.now, *map(time_of, entries)])
        self.source = self.source._replace(journal_end=journal_end)

    def missing(self, verdicts: Verdicts) -> Labels:
        """Those of the console's verdicts that the cases lack, as labels that arrive now."""
        cases = self.engine.labeller.cases.get(verdicts.id_hash)
        is_new = (cases["stage"] != Stage.WAITING) & (verdict_in(cases["label"]) != verdicts.verdict)
        if not self.settings.id:  # after a new backtest, a row's number may be another payment's
            found = look_up(verdicts.id_hash * is_new, cases["log_offset"][is_new], self.engine.log.read)
            if found:
                amount = verdicts.amount[found.rows]
                is_new[found.rows] = np.isnan(amount) | (amount == found.decisions.amount)
        now = np.full(len(cases), self.clock.now)
        return Labels(verdicts.id_hash, verdicts.verdict, at=now, time=now)[is_new]

    def take_as_expected(self, incident_ids: Iterable[int]) -> None:
        for id in set(incident_ids).difference(self.expected_incidents):
            self.engine.watcher.take_as_expected(id)
            self.expected_incidents.append(id)

    def books(self) -> Books:
        engine = self.engine
        ensemble = engine.ensemble
        is_in_use = bool(self.past.periods) and self.past.periods[-1].version == ensemble.version
        ratios = engine.trainer.unconfirmed_fraud_ratios
        days = engine.labeller.days
        return Books(
            ledger=dict(engine.labeller.ledger.totals),
            rules={rule: dict(totals) for rule, totals in engine.labeller.side_ledger.rules.items()},
            days=days.totals(days.changed | self._days_in_last_head),
            first_day=days.first_day,
            fraud_ratios={action.word: ratio for action, ratio in ratios.items()},
            ensemble=ensemble.version if ensemble.members else None,
            members=len(ensemble.members),
            trained_at=self.past.periods[-1].since if is_in_use else self.clock.now,
        )

    def to_save(self, incidents: list[Incident] | None = None) -> Saved:
        """All that its `run` lacks. The arrays may be the engine's own."""
        engine = self.engine
        case_ids, cases = self._filed.take_from(engine.labeller.cases)
        self.past.forget_old_ensembles()
        head = self._head()
        latest = {
            name: member.packed for name, member in (engine.trainer.members | engine.ensemble.members).items()
        }
        new_members = head.member_names - (self.run.head.member_names if self.run else set())
        return Saved(
            head,
            Standing(self.books(), engine.watcher.incidents() if incidents is None else incidents),
            engine.arrays(),
            self.past.after(self.run.head.decided if self.run else 0),
            case_ids,
            cases,
            {name: latest.get(name) or self.past.packed_member(name) for name in sorted(new_members)},
        )

    def rest_on(self, run: Run) -> None:
        """Leave on disk what this run has. It is of this state, though perhaps of an earlier moment."""
        self.run = run
        self.source = self.source._replace(token=run.token)
        self._filed = self.engine.labeller.cases.filed = FiledCases(run)
        self.past.saved_member = run.member
        self.past.unsaved_members.clear()
        later = self.engine.log.tail(self.past.decided - run.head.decided)
        self.engine.replace_log(DecisionLog([*run.shelves(), *later.pieces]))

    def fetch_all(self) -> None:
        """Bring all of it into memory, so that it needs no run, and the next save is whole."""
        past = self.past
        self._filed.give_back(self.engine.labeller.cases)
        past.unsaved_members |= {
            name: past.packed_member(name) for one in past.periods for name in one.members
        }
        self.engine.replace_log(DecisionLog(self.engine.log.batches))
        self.run = None

    def _head(self) -> Head:
        engine = self.engine
        layout = layout_of(self.schema)
        days = engine.labeller.days
        self._days_in_last_head, days.changed = days.changed, set()
        return Head(
            origin=self.origin,
            settings=self.settings.written(),
            fingerprint=layout.fingerprint,
            hash_check=layout.hash_check,
            signed=self.schema.signed,
            is_served=self.is_served,
            rows=self.rows,
            decided=self.past.decided,
            first_logged=self.past.first_logged,
            first_live=self.first_live,
            closed_before=engine.labeller.cases.closed_before,
            journal_end=self.source.journal_end,
            clock=(self.clock.now, self.clock.rows_ahead),
            periods=list(self.past.periods),
            version=engine.trainer.ensemble.version,
            chunks=engine.trainer.chunks,
            members=list(engine.trainer.members),
            scoring=list(engine.ensemble.members),
            ledger=dict(engine.labeller.ledger.totals),
            side_ledger=dict(engine.labeller.side_ledger.totals),
            days=days.totals(),
            first_day=days.first_day,
            label_counts=dict(engine.labeller.counts),
        )

    def _label_times(self, rows: Transactions, scored_at: Array) -> Array:
        due = rows.having(time=scored_at).label_due(micros(self.settings.label_delay))
        return np.where(rows.label == Label.NONE, NEVER, due)

    def _undone_decisions(self) -> Decisions | None:
        if not self.undone or not self.run or self.undone.head.fingerprint != self.run.head.fingerprint:
            return None
        with self.undone.database.reading():
            batches = [one.decisions for one in self.undone.logged_from(self.run.head.decided)]
        return Decisions.concat(batches) if batches else None


def _words_after(words_of: WordsOf, rows_before: int, row: int) -> Mapping[str, str | None]:
    return words_of(rows_before + row)
