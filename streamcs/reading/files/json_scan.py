"""One compiled pass over JSON records that picks out the named fields.

It takes only what is plainly valid, and leaves whatever is odd to a general parser.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array, compiled, inner
from streamcs.reading.files.json_values import (
    BACKSLASH,
    BAD,
    FLOAT,
    LOWER_CASE,
    QUOTE,
    SPACE,
    TEXT,
    U64,
    WHOLE,
    byte_at,
    closing_quote,
    next_token,
    read_number,
    read_word,
)

_COLON, _COMMA, _DOT, _OPEN_OBJECT, _OPEN_ARRAY = b":,.{["
_TO_CLOSING = 2  # from [ to ], and from { to }
# The automaton's states: no wanted path begins like this, and nothing has been read yet.
_NO_MATCH = 0
_ROOT = 1
_IN_ARRAY = -1  # in place of an object's state
_UNWANTED = -1  # in place of a field's number
# Records mostly have their fields in one order. A guess is the name that last came after a certain state:
# where its bytes are, from its quote to its colon, and the states before and after it.
_GUESS = np.dtype([("start", "<i8"), ("length", "<i8"), ("before", "<i8"), ("after", "<i8")])


class Names(NamedTuple):
    """An automaton that follows a dotted path byte by byte. Its states are the starts of wanted paths."""

    letters: Array  # each byte's column in `steps`
    steps: Array  # the next state, by state and letter
    fields: Array  # the number of the field whose whole path each state is

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        paths = [name.encode() for name in names]
        alphabet = sorted(set(b"".join(paths)))
        letters = np.zeros(256, np.uint32)
        letters[alphabet] = np.arange(len(alphabet)) + 1
        prefixes = dict.fromkeys(path[:length] for path in paths for length in range(len(path) + 1))
        states = {prefix: state for state, prefix in enumerate(prefixes, _ROOT)}
        steps = np.zeros((len(states) + 2, len(alphabet) + 1), np.uint32)
        for prefix, state in states.items():
            if prefix:
                steps[states[prefix[:-1]], letters[prefix[-1]]] = state
        fields = np.full(len(steps), _UNWANTED)
        fields[[states[path] for path in paths]] = np.arange(len(paths))
        return cls(letters, steps, fields)


@inner
def _follow_name(data: Array, at: int, end: int, letters: Array, steps: Array, state: int) -> tuple[int, int]:
    """The state after a field's name, and the position of the first quote, escape or control character."""
    byte = byte_at(data, at, end)
    while byte != QUOTE and byte >= SPACE and byte != BACKSLASH:
        state = int(steps[U64(state), letters[U64(byte)]])
        at += 1
        byte = byte_at(data, at, end)
    return state, at


@inner
def _are_same(words: Array, one: int, other: int, length: int) -> bool:
    """Whether the bytes at two positions are the same, eight at a time."""
    while length > 8 and words[U64(one)] == words[U64(other)]:
        one += 8
        other += 8
        length -= 8
    return bool(length <= 8 and not (words[U64(one)] ^ words[U64(other)]) << U64(64 - 8 * length))


@inner
def _closing_bracket(state: int) -> int:
    return (_OPEN_ARRAY if state == _IN_ARRAY else _OPEN_OBJECT) + _TO_CLOSING


def scan(starts: Array, data: Array, names: Names, width: int) -> tuple[Array, Array, Array]:
    """Whether each record was taken, and for each of `width` fields and each record a kind and a value.

    A value is a whole number, a float's bits, or else where its text starts and ends, in 32 bits each.
    """
    if len(data) < 16:  # a single word would be another type of array, and so another compilation
        data = np.frombuffer(data.tobytes().ljust(16), np.uint8)
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # the eight bytes from each position
    return _scan(starts, data, words, names, width)


@compiled
def _scan(starts: Array, data: Array, words: Array, names: Names, width: int) -> tuple[Array, Array, Array]:
    letters, steps, field_of_state = names
    rows = len(starts) - 1
    is_taken = np.zeros(rows, np.bool_)
    kinds = np.zeros((width, rows), np.uint8)
    values = np.empty((width, rows), np.int64)
    floats = values.view(np.float64)
    # For each open bracket, the state at which its names start.
    enclosing = np.empty(limits.NESTING, np.int64)
    guesses = np.zeros(len(steps), _GUESS)  # by state
    last_row_with = np.full(len(steps), -1)  # by state, to notice a name that is given twice

    for row in range(rows):
        end = int(starts[row + 1])
        byte, at = next_token(data, int(starts[row]), end)
        depth = name_count = 0
        state = _NO_MATCH
        is_sound = byte == _OPEN_OBJECT and end - starts[row] <= limits.RECORD_BYTES
        # Each turn reads a value or an opening bracket, what closes after it, and then the next name.
        while is_sound:
            field = field_of_state[U64(state)]
            has_opened = byte | LOWER_CASE == _OPEN_OBJECT
            if has_opened:
                if depth == limits.NESTING or field != _UNWANTED:
                    break
                inner_state = int(steps[state, letters[_DOT]]) if depth else _ROOT
                enclosing[depth] = _IN_ARRAY if byte == _OPEN_ARRAY else inner_state
                depth += 1
                closing = byte + _TO_CLOSING
                byte, at = next_token(data, at + 1, end)
                has_opened = byte != closing  # an empty object or array is like any other value
            else:
                start = at
                whole = 0
                real = 0.0
                if byte == QUOTE:
                    start = at + 1
                    at = closing_quote(data, start, end)
                    kind = BAD if at == BAD else TEXT
                elif byte > _COLON:
                    kind, at = read_word(data, at, end, byte)
                else:
                    kind, whole, real, at = read_number(data, at, end)
                if kind == BAD:
                    break
                if field != _UNWANTED:
                    kinds[U64(field), row] = kind
                    if kind == FLOAT:
                        floats[U64(field), row] = real
                    else:
                        values[U64(field), row] = whole if kind == WHOLE else start << 32 | at
                byte, at = next_token(data, at + (byte == QUOTE), end)

            if not has_opened:
                while depth and byte == _closing_bracket(enclosing[U64(depth - 1)]):
                    byte, at = next_token(data, at + 1, end)
                    depth -= 1
                if not depth or byte != _COMMA:
                    is_taken[row] = not depth and at == end
                    break
                byte, at = next_token(data, at + 1, end)

            guess = guesses[U64(state)]
            state = enclosing[U64(depth - 1)]
            if state == _IN_ARRAY:
                state = _NO_MATCH
                continue
            length = guess["length"]
            may_fit = guess["before"] == state and 0 < length < min(end, len(words)) - at
            if may_fit and _are_same(words, at, guess["start"], length):
                state = guess["after"]
                at += length
            else:
                guess["start"] = at
                guess["before"] = state
                is_sound = byte == QUOTE
                state, at = _follow_name(data, at + 1, end, letters, steps, state)
                is_sound &= byte_at(data, at, end) == QUOTE
                byte, at = next_token(data, at + 1, end)
                is_sound &= byte == _COLON
                at += 1
                guess["after"] = state
                guess["length"] = (at - guess["start"]) * is_sound
            name_count += 1
            is_sound &= name_count <= limits.FIELDS and (state == _NO_MATCH or last_row_with[state] != row)
            last_row_with[U64(state)] = row
            byte, at = next_token(data, at, end)
        if not is_taken[row]:
            kinds[:, row] = 0
    return is_taken, kinds, values
