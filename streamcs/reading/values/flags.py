"""What another system said of a payment: a score, 1 or 0, or a word such as `declined`."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.reading.values.numbers import UNREADABLE, read_numbers
from streamcs.reading.values.text import as_key, map_distinct
from streamcs.records.actions import Action

_YES = "yes y t"
_DECLINED = "block blocked decline declined deny denied reject rejected refuse refused"
_CHALLENGED = "challenge challenged step_up stepped_up 3ds"
_REVIEWED = "alert alerted flag flagged review manual_review refer referred fraud"
# The payment did not go through, but it was not the fraud system that stopped it.
_FAILED = "issuer_declined invalid failed failure error cancelled canceled voided expired"
_PASSED = (
    "no n f ok pass passed allow allowed accept accepted approve approved authorised authorized legitimate "
    "succeeded success successful complete completed pending processing paid captured settling settled "
    "refunded disputed"
)
# A status may also say who acted or at which step, as in `authorization_declined` and `blocked_by_rule`.
_BANKS_STEPS = {
    "authorization",
    "authorisation",
    "auth",
    "capture",
    "settlement",
    "issuer",
    "bank",
    "processor",
}
_OTHER_STEPS = {
    "payment",
    "charge",
    "transaction",
    "order",
    "gateway",
    "risk",
    "rule",
    "auto",
    "partially",
    "by",
}


def _words(*, yes: tuple[str, ...], no: tuple[str, ...]) -> dict[str, float]:
    return dict.fromkeys(" ".join(yes).split(), 1.0) | dict.fromkeys(" ".join(no).split(), 0.0)


_IS_ALERT = _words(yes=(_YES, _DECLINED, _CHALLENGED, _REVIEWED), no=(_FAILED, _PASSED))
_IS_BLOCKED = _words(yes=(_YES, _DECLINED, _FAILED), no=(_CHALLENGED, _REVIEWED, _PASSED))
_ALERTS = dict.fromkeys(_DECLINED.split(), Action.DECLINE) | dict.fromkeys(
    _CHALLENGED.split(), Action.STEP_UP
)


def read_flags(column: pa.Array, decimal: str | None) -> Array:
    """The incumbent's column: a number as it is, 1 for a word that means an alert, and 0 for the others.

    A blank is NaN, and anything else is `UNREADABLE`.
    """
    return _numbers_or_words(column, decimal, _IS_ALERT)


def read_named_alerts(column: pa.Array) -> Array:
    """The action that each of the incumbent's alerts is: a review, unless its word says otherwise."""
    if pa.types.is_floating(column.type):  # a score, whose values would each be looked up
        return np.full(len(column), Action.REVIEW, np.uint8)
    return map_distinct(as_key(column), lambda text: _ALERTS.get(_plain(text), Action.REVIEW), np.uint8)


def read_blocked(column: pa.Array, decimal: str | None) -> Array:
    """Like `read_flags`, but 1 means that no money moved, whoever stopped it."""
    return _numbers_or_words(column, decimal, _IS_BLOCKED)


def is_yes_or_no(values: Array) -> Array:
    """Whether each value is 1, 0 or blank, and so not a score."""
    return np.asarray(np.isnan(values) | (values == 0) | (values == 1))


def _numbers_or_words(column: pa.Array, decimal: str | None, words: Mapping[str, float]) -> Array:
    def read_word(text: str) -> float:
        return words.get(_plain(text), UNREADABLE)

    values = read_numbers(column, decimal)
    word_rows = np.flatnonzero(np.isinf(values))
    if len(word_rows):
        values = values.copy()
        values[word_rows] = map_distinct(as_key(column.take(word_rows)), read_word, float)
    return values


def _plain(text: str) -> str:
    """A status in one known word, if it can be.

    >>> _plain("Capture succeeded"), _plain("authorization_declined"), _plain("not_approved")
    ('succeeded', 'issuer_declined', 'not_approved')
    """
    words = re.split(r"[\s_.-]+", text.lower())
    outcome = "_".join(word for word in words if word not in _BANKS_STEPS and word not in _OTHER_STEPS)
    is_the_banks = not _BANKS_STEPS.isdisjoint(words)
    return "issuer_declined" if is_the_banks and outcome in _DECLINED.split() else outcome
