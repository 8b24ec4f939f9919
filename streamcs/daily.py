"""Scores a day's files from a saved state, and learns from that day's labels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, iso, micros
from streamcs.engine.decision_table import DecisionTable
from streamcs.errors import InputError
from streamcs.features.fields import own_numbers
from streamcs.intake.history import History
from streamcs.intake.label_file import LabelFile
from streamcs.intake.repeats import row_keys
from streamcs.intake.stream_time import LONG_LEAP
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.reading.inference.sample import NoRows
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.store.state import State, with_only_frauds


def score_files(
    state: State, data: Data, labels: "Data | None", progress: Progress, *, force: bool = False
) -> Iterator[pa.Table]:
    """The decisions on the rows that the state has not seen before. The caller saves the state.

    Rows that come over a week after the state's latest need `force`, since their dates may be wrong.
    """
    table = DecisionTable(state.engine)
    if state.new_verdicts:
        progress.note(f"Took up {state.new_verdicts:,} verdicts from the console.")
    with History(
        data, state.settings, progress, labelled=bool(state.settings.label), rows_before=state.rows
    ) as history:
        history.load(table.raw_fields_with_rules)
        rows = None
        if len(history):
            rows = _new_rows(state, with_only_frauds(Transactions.concat(list(history))), progress)
        label_file = None if labels is None else _label_file(state, history, labels, progress)
        state.rows = history.rows_read

    if rows is not None:
        _check_dates(state, rows.time, progress, force)
    elif data:
        progress.warn("There are no transactions to score.")
    if label_file:
        progress.note(f"Read {len(label_file.labels) + len(label_file.step_up_results):,} labels.")
        if rows is not None:
            rows = _with_own_labels(state, rows, label_file)
        _expect_other_labels(state, label_file)
        results = label_file.step_up_results
        state.receive(results.id_hash, results.label)  # one for a payment of today's waits for it
    if rows is not None:
        for scored in state.score(rows):
            yield table.of(scored)


def _new_rows(state: State, rows: Transactions, progress: Progress) -> Transactions:
    is_known = _are_logged(state, rows)
    if is_known.all():
        raise InputError(
            f"All {len(rows):,} of these transactions have been scored already. Nothing was changed."
        )
    if rows.time[-1] < state.clock.now - micros(state.settings.label_horizon):
        raise InputError(
            f"These transactions end at {iso(rows.time[-1])}, too long before the state's latest, at "
            f"{iso(state.clock.now)}, to tell whether they have been scored. Nothing was changed. "
            "If the last run was a mistake, `streamcs undo` takes it back."
        )
    if is_known.any():
        progress.warn(f"{is_known.sum():,} transactions have been scored already, and are left out.")
    state.expect_labels_of(rows[is_known], rows.time[is_known])  # a later export knows of more frauds
    return state.with_former_ids(rows[~is_known])


def _are_logged(state: State, rows: Transactions) -> Array:
    """Which rows have a decision. Where there are no ids, a row is known by its own fields."""
    has_ids = bool(state.settings.id)
    batches = state.engine.log.dated(rows.time.min(), rows.time.max())
    logged = [row_keys(one, None if has_ids else own_numbers(one, state.schema)) for one in batches]
    keys = row_keys(rows, None if has_ids else rows.numbers)
    return np.isin(keys, np.concatenate([np.empty(0, np.uint64), *logged]))


def _check_dates(state: State, times: Array, progress: Progress, force: bool) -> None:
    leap = state.clock.leap_in(times, longer_than=LONG_LEAP)
    if leap and not force:
        raise InputError(f"{leap} If the dates are right, add --force. Nothing was changed.")
    if warning := state.clock.warning_about(times):
        progress.warn(warning)


def _label_file(state: State, history: History, labels: Data, progress: Progress) -> LabelFile | None:
    """None for a day with no labels. Their times share no format with the payments' but the order of days."""
    settings = state.settings
    given = replace(settings, time_format=None, label=settings.label if settings.fraud_value else None)
    try:
        return LabelFile.beside(history, labels, given, progress, state.engine.log.pieces)
    except NoRows as error:
        if not error.is_empty:
            raise
    return None


def _with_own_labels(state: State, rows: Transactions, label_file: LabelFile) -> Transactions:
    """A label for one of these rows that has no time of its own comes after them all."""
    rows = label_file.applied_to(rows)
    is_undated = (label_file.verdicts(rows.id_hash) != Label.NONE) & (rows.label_time == NEVER)
    return rows.having(label_time=np.where(is_undated, state.clock.limit(rows.time), rows.label_time))


def _expect_other_labels(state: State, label_file: LabelFile) -> None:
    """A label for an earlier row that has no time of its own comes before today's rows."""
    labels = label_file.labels[~label_file.is_used]
    labels = labels.having(at=np.where(labels.at == NEVER, state.clock.now, labels.at))
    engine = state.engine
    logged_ids = engine.log.ids_at(np.unique(engine.labeller.cases.get(labels.id_hash)["log_offset"]))
    _, found, first_rows = np.intersect1d(labels.id_hash, logged_ids, return_indices=True)
    positions = np.zeros(len(labels), int)
    positions[found] = first_rows + 1
    engine.expect(labels[np.argsort(positions, kind="stable")])  # in the order of their payments
