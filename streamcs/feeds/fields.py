"""Tells when a field goes blank, or changes its units or its values.

Each field has a few checks, and each check finds some rows odd. A check's score grows while far more rows are
odd than usual, and falls otherwise (Page's cumulative sum). A spell is a run of rows with a score above zero.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamcs.columns import absent
from streamcs.columns.compiled import Array, compiled, inner
from streamcs.columns.units import DAY
from streamcs.records.incidents import IncidentKind

ACCEPTED_AFTER = 7 * DAY  # a change that lasts this long is the new usual
_ROWS_TO_BREAK = 50  # if all are odd, and none usually is
_ROWS_TO_DOUBT = 8
_MOST_TOLERANCE = 0.9
_ROWS_TO_LEARN = 256
_ROWS_AVERAGED = 4096
_ROWS_A_VALUE_IS_NEW = 200
_VALUES_REMEMBERED = 2**15
_MOST_USES = 8
_DAYS_TO_LEARN_LEVELS = 3  # since a number may swing with the time of day. An amount is judged at once
_PEAKS_FADE_IN = 60 * DAY
# A number is odd this many standard deviations from the mean of its logarithm, within these limits.
_DEVIATIONS = 1.25
_LEAST_DISTANCE = np.log(2)
_MOST_DISTANCE = np.log(10)
_COST_OF_A_BLANK = 0.05  # to a check of values, so that a few rows of a rare field do not break it
_ABSENT_NUMBER = absent.NUMBER.view(np.uint32)

# What a check makes of a row.
_NO_VALUE = -1
_USUAL = 0
_ODD = 1

_CHECK = np.dtype(
    [
        ("score", "<f8"),
        ("usual", "<f8"),  # share of odd rows
        ("rows", "<f8"),  # that it was learned from
        ("tolerance", "<f8"),  # the share of the other rows that may turn odd
        ("peak", "<f8"),  # of this spell's score
        ("highest", "<f8"),  # of the earlier spells' peaks
        ("next_highest", "<f8"),
        ("peaked_at", "<i8"),
        ("ended_at", "<i8"),  # of the last spell
        ("since", "<i8"),  # the spell's start
        ("since_row", "<i8"),
        ("is_broken", "<i8"),
    ]
)
_LEVEL = np.dtype([("mean", "<f8"), ("variance", "<f8"), ("rows", "<f8"), ("low", "<f8"), ("high", "<f8")])
_VALUE = np.dtype([("key", "<u4"), ("first_row", "<u4"), ("uses", "<i4")])


class Turn(IntEnum):
    BROKE = 1
    MENDED = 2
    ACCEPTED = 3


class Change(NamedTuple):
    """A field has broken, or is broken no longer."""

    row: int  # in the batch
    turn: Turn
    kind: IncidentKind
    field: str
    since: int  # when its spell began
    last_odd: int  # when the spell was at its worst


class _Checks(NamedTuple):
    """A line for each check: those of numbers in threes, and then those of texts and of flags in pairs."""

    checks: Array
    levels: Array  # of each number's logarithm
    values: Array  # the latest values of the texts, by their hashes
    rows: Array  # how many have been judged
    first_time: Array


class FieldWatch:
    """Follows the fields of a stream of rows. The first number is the amount.

    A flag is a yes or no that should keep to its usual share.
    """

    def __init__(self, numbers: Sequence[str], texts: Sequence[str], flags: Sequence[str] = ()) -> None:
        of_a_number = (IncidentKind.BLANK, IncidentKind.UNITS, IncidentKind.UNITS)
        of_a_text = (IncidentKind.BLANK, IncidentKind.VALUES)
        self._names = [(name, kind) for name in numbers for kind in of_a_number]
        self._names += [(name, kind) for name in texts for kind in of_a_text]
        self._names += [(name, IncidentKind.NO_LABELS) for name in flags for _ in (True, False)]
        tolerances = {IncidentKind.BLANK: 0.5, IncidentKind.NO_LABELS: _MOST_TOLERANCE}
        checks = np.zeros(len(self._names), _CHECK)
        checks["tolerance"] = [tolerances.get(kind, 0.7) for _, kind in self._names]
        levels = np.zeros(len(numbers), _LEVEL)
        self._state = _Checks(
            checks, levels, np.zeros(_VALUES_REMEMBERED, _VALUE), *np.zeros((2, 1), np.int64)
        )

    def read(
        self, numbers: Array, texts: Array, time: Array, is_skipped: Array, flags: Array | None = None
    ) -> list[Change]:
        """Judge the next rows. `texts` are hashes. Columns of `numbers` beyond the named ones are ignored."""
        flags = np.empty((len(time), 0), bool) if flags is None else flags
        columns = map(np.ascontiguousarray, (numbers, texts, flags, time, is_skipped))
        changes = []
        for row, check, turn, since, last_odd in _read(self._state, *columns):
            field, kind = self._names[check]
            changes.append(Change(row, Turn(turn), kind, field, since, last_odd))
        return changes

    def in_doubt(self) -> set[str]:
        """The fields whose latest values have nearly all been odd, whether or not they are broken yet."""
        checks = self._state.checks
        is_doubted = checks["score"] > _ROWS_TO_DOUBT * (1 - checks["tolerance"])
        doubted = [self._names[check] for check in np.flatnonzero(is_doubted).tolist()]
        return {field for field, kind in doubted if kind != IncidentKind.BLANK}

    def accept(self, field: str) -> None:
        """Take a field as it is now for the usual."""
        for check, (name, _) in enumerate(self._names):
            if name == field:
                _start_afresh(self._state, check)

    def arrays(self) -> dict[str, Array]:
        used = np.flatnonzero(self._state.values["key"])
        parts = self._state._replace(values=self._state.values[used])._asdict()
        return {name: array.view(np.uint8) for name, array in parts.items()} | {"used": used.astype("u2")}

    def load(self, arrays: Mapping[str, Array]) -> None:
        for name, array in self._state._asdict().items():
            array[arrays["used"] if name == "values" else ...] = arrays[name].view(array.dtype)


@compiled
def _read(
    state: _Checks, numbers: Array, texts: Array, flags: Array, times: Array, is_skipped: Array
) -> list[tuple[int, int, int, int, int]]:
    """Returns the row, the check, the `Turn` and the spell's two times, for each change."""
    changes = []
    checks = state.checks
    first_of_texts = 3 * len(state.levels)
    first_of_flags = first_of_texts + 2 * texts.shape[1]
    odd = np.empty(len(checks), np.int8)
    bits = numbers.view(np.uint32)
    for row, time in enumerate(times):
        if is_skipped[row]:
            continue
        if not state.rows[0]:
            state.first_time[0] = time
        state.rows[0] += 1
        for column in range(len(state.levels)):
            _check_number(state, column, numbers[row, column], bits[row, column] == _ABSENT_NUMBER, odd)
        if time < state.first_time[0] + _DAYS_TO_LEARN_LEVELS * DAY:
            odd[4:first_of_texts:3] = odd[5:first_of_texts:3] = _NO_VALUE
        for column in range(texts.shape[1]):
            _check_text(state, first_of_texts + 2 * column, texts[row, column], odd)
        for column in range(flags.shape[1]):
            _check_flag(state, first_of_flags + 2 * column, flags[row, column], odd)
        for at in range(len(checks)):
            check = checks[at]
            turn = 0
            if odd[at] == _ODD or check["score"] > 0:
                turn = _follow_spell(check, odd[at], time, state.rows[0])
            if turn:
                changes.append((row, at, turn, check["since"], check["peaked_at"]))
            if turn == Turn.ACCEPTED.value:
                _start_afresh(state, at)
            if odd[at] >= _USUAL and _is_calm(check):
                check["rows"] = min(check["rows"] + 1, _ROWS_AVERAGED)
                check["usual"] += (odd[at] - check["usual"]) / check["rows"]
    return changes


@inner
def _check_number(state: _Checks, column: int, number: float, is_absent: bool, odd: Array) -> None:
    blank, low, high = 3 * column, 3 * column + 1, 3 * column + 2
    level = state.levels[column]
    odd[blank] = _NO_VALUE if is_absent else np.isnan(number)
    odd[low] = odd[high] = _NO_VALUE
    if np.isnan(number):
        return
    if level["rows"] >= _ROWS_TO_LEARN // 4:
        odd[low] = number < level["low"]
        odd[high] = number > level["high"]
    # A few of the rows are enough to follow the level, and spare most of the logarithms.
    is_sampled = level["rows"] < _ROWS_TO_LEARN or state.rows[0] % 8 == 0
    if is_sampled and _is_calm(state.checks[low]) and _is_calm(state.checks[high]):
        level["rows"] = min(level["rows"] + 1, _ROWS_AVERAGED // 8)
        distance = np.arcsinh(number) - level["mean"]
        level["mean"] += distance / level["rows"]
        level["variance"] += (distance**2 * (1 - 1 / level["rows"]) - level["variance"]) / level["rows"]
        reach = min(max(_DEVIATIONS * np.sqrt(level["variance"]), _LEAST_DISTANCE), _MOST_DISTANCE)
        level["low"] = np.sinh(level["mean"] - reach)
        level["high"] = np.sinh(level["mean"] + reach)


@inner
def _check_text(state: _Checks, blank: int, key: np.uint64, odd: Array) -> None:
    new = blank + 1
    odd[blank] = _NO_VALUE if key == absent.CATEGORY else key == 0
    odd[new] = _NO_VALUE
    if odd[blank] != _USUAL:
        return
    mixed = (key + np.uint64(blank)) * np.uint64(0x9E3779B97F4A7C15)
    value = state.values[(mixed >> np.uint64(40)) % np.uint64(_VALUES_REMEMBERED)]
    short_key = np.uint32(mixed) | np.uint32(1)
    value["uses"] = min(value["uses"] + (1 if value["key"] == short_key else -1), _MOST_USES)
    if value["uses"] < 0:  # a common value is not pushed out by a rare one
        value["key"] = short_key
        value["first_row"] = state.rows[0]
        value["uses"] = 0
    check = state.checks[new]
    rows_in_spell = state.rows[0] - check["since_row"] if check["score"] else 0
    age = np.uint32(state.rows[0] - value["first_row"])
    if state.rows[0] > 2 * _ROWS_A_VALUE_IS_NEW:
        odd[new] = value["key"] != short_key or age < rows_in_spell + _ROWS_A_VALUE_IS_NEW


@inner
def _check_flag(state: _Checks, yes: int, flag: bool, odd: Array) -> None:
    """While either answer is far too common, nothing is learned of the other."""
    no = yes + 1
    odd[yes] = flag if _is_calm(state.checks[no]) else _NO_VALUE
    odd[no] = (not flag) if _is_calm(state.checks[yes]) else _NO_VALUE


@inner
def _is_calm(check: Array) -> bool:
    return bool(check["score"] <= _ROWS_TO_DOUBT * (1 - check["tolerance"]))


@inner
def _follow_spell(check: Array, odd: int, time: int, row: int) -> int:
    """Score one row. Returns the `Turn` that it brings, or zero."""
    if check["rows"] < _ROWS_TO_LEARN:
        return 0
    if not check["score"]:
        check["since"] = time
        check["since_row"] = row
    # Where many rows are odd as a rule, the mix of the traffic moves their share, so it takes more to break.
    tolerance = max(check["tolerance"], min(_MOST_TOLERANCE, 0.5 + 2 * check["usual"]))
    allowed = check["usual"] + (1 - check["usual"]) * tolerance
    check["score"] = max(0.0, check["score"] + (-_COST_OF_A_BLANK if odd == _NO_VALUE else odd - allowed))
    if check["score"] > check["peak"]:
        check["peak"] = check["score"]
        check["peaked_at"] = time
    least = _ROWS_TO_BREAK * (1 - tolerance)
    if check["tolerance"] < _MOST_TOLERANCE:
        least /= max(1 - check["usual"], 1 - _MOST_TOLERANCE)
    if not check["score"] or check["score"] < check["peak"] - least:
        return _end_spell(check, time)
    if check["is_broken"]:
        return Turn.ACCEPTED.value if time > check["since"] + ACCEPTED_AFTER else 0
    # A field that has had two such spells lately has to do far worse.
    check["is_broken"] = check["score"] >= max(least, 2 * check["next_highest"])
    return Turn.BROKE.value if check["is_broken"] else 0


@inner
def _end_spell(check: Array, time: int) -> int:
    fading = 1 - min(1.0, (time - check["ended_at"]) / _PEAKS_FADE_IN)
    highest = check["highest"] * fading
    check["next_highest"] = max(check["next_highest"] * fading, min(highest, check["peak"]))
    check["highest"] = max(highest, check["peak"])
    turn = Turn.MENDED.value if check["is_broken"] else 0
    check["ended_at"] = time
    check["score"] = check["peak"] = check["is_broken"] = 0
    return turn


@compiled
def _start_afresh(state: _Checks, at: int) -> None:
    """Forget what is usual for a check, and for a number also its level."""
    check = state.checks[at]
    check["score"] = check["peak"] = check["rows"] = check["is_broken"] = 0
    if at < 3 * len(state.levels):
        state.levels[at // 3]["rows"] = 0
