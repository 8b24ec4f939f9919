"""A day's files, scored from a saved state."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, iso, micros
from streamcs.engine.decision_table import DecisionTable
from streamcs.engine.state import State
from streamcs.errors import InputError
from streamcs.intake.history import History
from streamcs.intake.label_file import LabelFile
from streamcs.intake.repeats import row_keys
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.reading.inference.sample import NoRows
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions


def score_files(state: State, data: Data, labels: "Data | None", progress: Progress) -> Iterator[pa.Table]:
    """The decisions. Rows that the state has decided before are left out. The caller saves it."""
    settings, engine = state.settings, state.engine
    table = DecisionTable(engine)
    with History(
        data, settings, progress, labelled=bool(settings.label) and labels is None, rows_before=state.rows
    ) as history:
        history.load(
            tuple(dict.fromkeys([*table.raw_fields, *(engine.rulebook.fields if engine.rulebook else ())]))
        )
        rows = _new_rows(state, Transactions.concat([*history]), progress) if len(history) else None
        label_file = None if labels is None else _label_file(state, history, labels, progress)
        state.rows = history.rows_read
    if rows is None:
        progress.warn("There are no transactions to score.")
    elif doubt := engine.clock.warning_about(rows.time):
        progress.warn(doubt)
    if label_file:
        progress.note(f"Read {len(label_file.labels):,} labels.")
        if rows is not None:  # with no time of its own, a label for one of these comes after them all
            rows = label_file.applied_to(rows)
            rows = rows.having(
                label_time=np.where(
                    rows.label_time == NEVER, state.engine.clock.limit(rows.time), rows.label_time
                )
            )
        earlier = label_file.labels[~label_file.is_used]
        engine.expect(earlier.having(at=np.where(earlier.at == NEVER, state.engine.clock.now, earlier.at)))
    for scored in () if rows is None else state.run(rows):
        yield table.of(scored)


def _label_file(state: State, history: History, labels: Data, progress: Progress) -> LabelFile | None:
    """Days and months may be in the payments' order, but the labels' times have no other format in common."""
    given = replace(
        state.settings, time_format=None, label=state.settings.label if state.settings.fraud_value else None
    )
    try:
        return LabelFile.beside(history, labels, given, progress, state.engine.log.batches)
    except NoRows as error:
        if not error.is_empty:
            raise
    return None


def _new_rows(state: State, rows: Transactions, progress: Progress) -> Transactions:
    def keys(some: Transactions | Decisions, first_field: int) -> Array:
        numbers = some.numbers[:, first_field:][:, : len(state.schema.numbers)]
        return row_keys(some, None if state.settings.id else numbers)

    known = np.concatenate([np.empty(0, np.uint64), *(keys(batch, 1) for batch in state.engine.log.batches)])
    is_known = np.isin(keys(rows, 0), known)
    if is_known.all():
        raise InputError(
            f"All {len(rows):,} of these transactions have been scored already. Nothing was changed."
        )
    if rows.time[-1] < state.engine.clock.now - micros(state.settings.label_horizon):
        raise InputError(
            f"These transactions end at {iso(rows.time[-1])}, too long before the state's latest, at "
            f"{iso(state.engine.clock.now)}, to tell whether they have been scored. Nothing was changed."
        )
    if is_known.any():
        progress.warn(f"{is_known.sum():,} transactions have been scored already, and are left out.")
    return rows[~is_known]
