"""Which of an id's decisions is on the books. The labeller, a backtest and the console all ask here.

An id has one case, since a label names only the id. Its first decision opens the case, and is the one that is
learned from. A later one takes its place in the books if it raises an alert, has another amount or
action, or corrects it to what the caller was told. A refund under the same id changes nothing.
"""

from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import as_each_finds, first_of_each, last_of_each
from streamcs.labelling.cases import Cases, Stage
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions

_FROM_LABELS = ("label", "step_up")
_FROM_FIRST_DECISION = ("time", "log_offset", "stage", "is_example")


class Moves(NamedTuple):
    """Some rows of a batch of decisions, with their cases before and after each."""

    rows: Array
    before: Array
    after: Array


class Entered(NamedTuple):
    """What a batch of decisions did to the cases. Any other row is the same money again."""

    opening: Moves
    replacing: Moves
    spent: Array  # the replaced cases whose alerts had gone out, and so still have to be paid for


def takes_the_place(is_news: Array | bool, amount: Array | float, differs: Array | bool) -> Array:
    """Whether a later decision counts in place of its id's earlier one.

    An alert or a correction is news. A decision `differs` from the earlier one by its amount or its action.
    """
    return np.asarray(is_news | ((amount > 0) & differs))


def enter(cases: Cases, decisions: Decisions, found: Array, own: Array) -> Entered:
    """Store the decisions' cases. `found` is each id's case so far, and `own` the one that it would open."""
    ids = decisions.id_hash
    rows = first_of_each(ids, found["stage"] == Stage.WAITING)
    opening = _moves(rows, found.take(rows), own, kept=_FROM_LABELS)
    cases.put(ids[rows], opening.after)
    if len(rows) == len(ids):
        return Entered(opening, Moves(rows[:0], own[:0], own[:0]), spent=own[:0])

    is_news = decisions.is_new_alert | decisions.is_correction
    repeats = np.setdiff1d(np.flatnonzero(is_news | (own["exposure"] > 0)), rows, assume_unique=True)
    standing = cases.get(ids[repeats])
    later = own.take(repeats)
    earlier = as_each_finds(standing, later, ids[repeats])
    differs = (later["exposure"] != earlier["exposure"]) | (later["action"] != earlier["action"])
    counts = takes_the_place(is_news[repeats], later["exposure"], differs)
    rows = repeats[counts]
    replacing = _moves(rows, standing[counts], own, kept=_FROM_LABELS + _FROM_FIRST_DECISION)
    replacing = replacing._replace(before=as_each_finds(replacing.before, replacing.after, ids[rows]))
    last = last_of_each(ids[rows])
    cases.put(ids[rows[last]], replacing.after[last])
    was_acted_on = (replacing.before["action"] != Action.APPROVE) & ~decisions.is_correction[rows]
    return Entered(opening, replacing, spent=replacing.before[was_acted_on])


def _moves(rows: Array, before: Array, own: Array, kept: tuple[str, ...]) -> Moves:
    """These rows' own cases take the place of those before them, but for the fields that are `kept`."""
    after = own.take(rows)
    for name in kept:
        after[name] = before[name]
    after["closes"] = np.maximum(after["closes"], before["closes"])
    return Moves(rows, before, after)
