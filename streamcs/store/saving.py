"""Adds a run to a state's database, and takes one back.

A run's rows are written first, and count only once the fact "current" names it. So a server can write them a
few at a time, between its answers, and a save that is cut short changes nothing.
"""

import secrets
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any

import numpy as np

from streamcs.columns.units import NEVER
from streamcs.errors import InputError
from streamcs.labelling.cases import CASE, Stage
from streamcs.records.labels import Label, Labels
from streamcs.records.standing_label import other_label_in
from streamcs.store.database import Database, as_json
from streamcs.store.formats import HEAD, SNAPSHOT, STANDING, Logged, Saved, packed_labels
from streamcs.store.inbox import Inbox
from streamcs.store.run import Run

_BYTES_AT_ONCE = 1 << 18
_CASES_AT_ONCE = 128
_LABELS_AT_ONCE = 20_000
_SWEEPS = 16  # each save looks for closed cases in one of so many parts of the table
_STEPS_OF_A_SWEEP = 64
_TOKENS_KEPT = 10_000  # by which a reader knows that the run it last saw is still a part of the state
_OF_A_RUN = ("runs", "standings", "snapshots", "members", "cases", "decisions", "labels", "journal")


class Undo(Enum):
    """What `undo` will go back to after a save."""

    THE_RUN_BEFORE = auto()
    AS_BEFORE = auto()  # the save only amends the current run
    NOTHING = auto()  # callers have had these answers


def add_run(
    database: Database,
    saved: Saved,
    *,
    carries_on: bool,
    undo: Undo,
    pause: Callable[[], None] = lambda: None,
) -> Run:
    """Unless it `carries_on` from the current run, `saved` must be whole. `pause` follows each write."""
    with database.writing():
        current = Run.named(database, "current")
        number = current.number + 1 if current else 1
        _drop_runs(database, "run >= ?", number)  # one that was undone, or was cut short
        run = Run(database, number, current.base if current and carries_on else number, secrets.token_hex(8))
        database.put("runs", [(number, run.base, run.token, HEAD.pack(saved.head))])
    for table, rows in _rows_of(saved, number):
        with database.writing():
            database.put(table, rows)
        pause()
    with database.writing():
        database.put("standings", [(number, STANDING.pack(saved.standing))])
        previous = {Undo.THE_RUN_BEFORE: number - 1, Undo.AS_BEFORE: database.fact("previous")}.get(undo)
        database.set_fact("previous", previous if previous and previous < number else None)
        database.set_fact("current", number)
        if carries_on:
            moving = "UPDATE journal SET run = ? WHERE run = ? AND number > ?"
            database.rows(moving, number, number - 1, saved.head.journal_end)
        elif (pin := Inbox(database).pin) and not saved.members.keys() >= set(pin.members):
            Inbox(database).set_pin(None)
    return run


def tidy(database: Database, pause: Callable[[], None] = lambda: None) -> None:
    """Delete what neither the current run nor the previous one needs, so that the file stays bounded."""
    with database.writing():
        kept = [run for name in ("current", "previous") if (run := Run.named(database, name))]
        numbers = as_json(run.number for run in kept)
        heads = [run.head for run in kept]
        _drop_runs(database, "run < ?", min(run.base for run in kept))
        others = "run NOT IN (SELECT value FROM json_each(?))"
        database.rows(f"UPDATE runs SET head = NULL WHERE head NOT NULL AND {others}", numbers)
        database.rows(f"DELETE FROM runs WHERE run < ? AND {others}", kept[0].number - _TOKENS_KEPT, numbers)
        database.rows(f"DELETE FROM standings WHERE {others}", numbers)
        pin = Inbox(database).pin
        names = {name for head in heads for name in head.member_names}.union(pin.members if pin else ())
        database.rows(
            "DELETE FROM members WHERE name NOT IN (SELECT value FROM json_each(?))", as_json(names)
        )

    def delete_in_steps(table: str, condition: str, value: Any, rows: int) -> None:
        """`rows` come to about as much as is written at once."""
        some = f"SELECT rowid FROM {table} WHERE {condition} LIMIT {rows}"
        while True:
            with database.writing():
                if not database.changed(f"DELETE FROM {table} WHERE rowid IN ({some})", value):
                    return
            pause()

    delete_in_steps("snapshots", others, numbers, rows=2)
    delete_in_steps("journal", others, numbers, rows=200)
    delete_in_steps("decisions", "first + rows <= ?", min(head.first_logged for head in heads), rows=2)
    now = min(head.clock[0] for head in heads)
    query = "SELECT min(first_scored_at) FROM decisions"
    for table in ("labels", "processor_events"):
        delete_in_steps(table, "at < ?", min(now, database.value(query) or now), rows=200)
    _sweep_cases(database, kept[0].number % _SWEEPS, min(head.closed_before for head in heads), pause)


def swap_with_previous(database: Database) -> None:
    """Take the last run back. Doing so again brings it back."""
    with database.writing():
        previous = Run.named(database, "previous")
        if not previous:
            raise InputError(
                f"There is nothing to undo: {database.name} has no earlier run that it can go to."
            )
        database.set_fact("previous", database.fact("current"))
        database.set_fact("current", previous.number)


def _drop_runs(database: Database, condition: str, number: int) -> None:
    if database.value(f"SELECT 1 FROM runs WHERE {condition}", number):
        for table in _OF_A_RUN:
            database.rows(f"DELETE FROM {table} WHERE {condition}", number)


def _sweep_cases(database: Database, sweep: int, minute: int, pause: Callable[[], None]) -> None:
    """A case's `closes` never moves back, so no earlier copy of it outlasts the latest."""
    width = 2**64 // (_SWEEPS * _STEPS_OF_A_SWEEP)
    for step in range(sweep * _STEPS_OF_A_SWEEP, (sweep + 1) * _STEPS_OF_A_SWEEP):
        first = step * width - 2**63
        with database.writing():
            closed = "DELETE FROM cases WHERE id BETWEEN ? AND ? AND closes < ?"
            database.rows(closed, first, first + width - 1, minute)
        pause()


def _rows_of(saved: Saved, run: int) -> Iterator[tuple[str, list[tuple[Any, ...]]]]:
    """Each table's rows, a few at a time. The labels go first, before a server has later ones."""
    for labels in _outside_labels(saved).pieces(_LABELS_AT_ONCE):
        yield "labels", [(None, run, saved.head.clock[0], packed_labels(labels))]
    snapshot = memoryview(SNAPSHOT.pack(None, saved.arrays))
    for part, start in enumerate(range(0, len(snapshot), _BYTES_AT_ONCE)):
        yield "snapshots", [(run, part, snapshot[start : start + _BYTES_AT_ONCE])]
    for name, packed in saved.members.items():
        yield "members", [(name, run, packed)]
    for logged in saved.logged:
        yield "decisions", [_shelf_row(logged, run)]
    ids = saved.case_ids.astype(np.int64)
    in_order = np.argsort(ids)  # the table's own, in which rows are quickest to add
    for start in range(0, len(ids), _CASES_AT_ONCE):
        rows = in_order[start : start + _CASES_AT_ONCE]
        cases = saved.cases.take(rows)
        as_bytes = cases.view(f"V{CASE.itemsize}").tolist()
        columns = zip(ids[rows].tolist(), cases["closes"].tolist(), as_bytes, strict=True)
        yield "cases", [(id, run, closes, data) for id, closes, data in columns]


def _shelf_row(logged: Logged, run: int) -> tuple[Any, ...]:
    period, decisions = logged
    times = (decisions.scored_at[0], decisions.scored_at[-1], decisions.time.min(), decisions.time.max())
    ids = decisions.id_hash.astype("<u8").tobytes()
    return period.first_decision, run, len(decisions), *map(int, times), ids, logged.packed()


def _outside_labels(saved: Saved) -> Labels:
    """Those of the cases that have changed. A case does not say when its label came."""
    label = other_label_in(saved.cases["label"])
    no_times = np.full(len(label), NEVER)
    labels = Labels(saved.case_ids, label, at=no_times, time=no_times)
    return labels[(label != Label.NONE) & (saved.cases["stage"] != Stage.WAITING)]
