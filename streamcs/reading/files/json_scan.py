"""One compiled pass over JSON records that picks out the named fields.

It takes only what is plainly valid. Whatever is odd, it leaves to a general parser.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array, compiled, inner

# What a value is. A column's kinds are the sum of these bits.
NULL, WHOLE, FLOAT, TEXT, LONG_FLOAT = 1, 2, 4, 8, 16
_DEAD, _ROOT, _IN_ARRAY, _UNWANTED, _BAD = 0, 1, -1, -1, -1
_QUOTE, _BACKSLASH, _COLON, _COMMA, _DOT, _MINUS, _PLUS, _ZERO, _OBJECT, _ARRAY = b'"\\:,.-+0{['
_E, _U = b"eu"
_WORDS = np.frombuffer(b"null\0true\0false", np.uint8).reshape(3, 5)
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[[*b'"\\/bfnrt']] = [*b'"\\/\b\f\n\r\t']
_HEX = np.array(
    [int(chr(byte), 16) if chr(byte) in "0123456789abcdefABCDEF" else -(1 << 20) for byte in range(256)]
)
_TENS = np.array([float(10**power) for power in range(23)])  # all that a float holds exactly
U64 = np.uint64


class Names(NamedTuple):
    """An automaton that follows a dotted path byte by byte."""

    letters: Array  # each byte's column in `steps`
    steps: Array
    columns: Array  # the field that each state names

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        paths = [name.encode() for name in names]
        alphabet = sorted(set(b"".join(paths)))
        letters = np.zeros(256, np.uint32)
        letters[alphabet] = np.arange(len(alphabet)) + 1
        starts = dict.fromkeys(path[:size] for path in paths for size in range(len(path) + 1))
        states = {start: state for state, start in enumerate(starts, _ROOT)}
        steps = np.zeros((len(states) + 2, len(alphabet) + 1), np.uint32)
        for start, state in states.items():
            if start:
                steps[states[start[:-1]], letters[start[-1]]] = state
        columns = np.full(len(steps), _UNWANTED)
        columns[[states[path] for path in paths]] = np.arange(len(paths))
        return cls(letters, steps, columns)


@inner
def _byte(data: Array, at: int, end: int) -> int:
    """Past the record's end it is zero, which JSON allows nowhere."""
    return int(data[U64(at)]) if at < end else 0


@inner
def _token(data: Array, at: int, end: int) -> tuple[int, int]:
    """The next byte that is not a space, and its place."""
    byte = _byte(data, at, end)
    while byte <= 32 and byte in (32, 10, 13, 9):
        at += 1
        byte = _byte(data, at, end)
    return byte, at


@inner
def _code_point(data: Array, at: int, end: int) -> int:
    """Of four hexadecimal digits. It is negative if they are not that, or are half of a pair."""
    point = 0
    for digit in range(4):
        point = 16 * point + _HEX[_byte(data, at + digit, end)]
    return _BAD if 0xD800 <= point < 0xE000 else point


@inner
def _closing_quote(data: Array, at: int, end: int) -> int:
    while _byte(data, at, end) != _QUOTE:
        byte = _byte(data, at, end)
        if byte == _BACKSLASH:
            at += 1
            byte = _byte(data, at, end)
            if not (_ESCAPED[byte] or (byte == _U and _code_point(data, at + 1, end) >= 0)):
                return _BAD
        elif byte < 32:
            return _BAD
        at += 1
    return at


@inner
def _digits(data: Array, at: int, end: int, number: np.uint64) -> tuple[np.uint64, int]:
    while U64(_byte(data, at, end) - _ZERO) < U64(10):
        number, at = number * U64(10) + U64(data[U64(at)] - _ZERO), at + 1
    return number, at


@inner
def _number(data: Array, start: int, end: int) -> tuple[int, int, float, int]:
    """Its kind, its value as a whole number or as a float, and the place after it."""
    first = start + (_byte(data, start, end) == _MINUS)
    digits, at = _digits(data, first, end, U64(0))
    count, power, kind, sign = at - first, 0, WHOLE, 1 if first == start else -1
    if not count or (count > 1 and data[U64(first)] == _ZERO):
        return _BAD, 0, 0.0, at
    if _byte(data, at, end) == _DOT:
        digits, after = _digits(data, at + 1, end, digits)
        power, at = at + 1 - after, after
        count, kind = count - power, FLOAT if power else _BAD
    if _byte(data, at, end) | 0x20 == _E and kind != _BAD:
        first = at + 1 + (_byte(data, at + 1, end) in (_MINUS, _PLUS))
        at = _digits(data, first, end, U64(0))[1]
        return LONG_FLOAT if 0 < at - first <= 2 and count < 100 else _BAD, 0, 0.0, at
    if kind == WHOLE and (count > 19 or digits >> U64(63)):
        return _BAD, 0, 0.0, at
    if kind == FLOAT and (count > 19 or digits >> U64(53)):  # one division would not round it rightly
        return LONG_FLOAT if count < 100 else _BAD, 0, 0.0, at
    return kind, sign * int(np.int64(digits)), sign * (np.int64(digits) / _TENS[U64(-power)]), at


@inner
def _word(data: Array, at: int, end: int, first: int) -> tuple[int, int]:
    """null, or true or false, which count as text."""
    word = 0 if first == _WORDS[0, 0] else 1 if first == _WORDS[1, 0] else 2
    size = 4 + word // 2
    for place in range(size):
        if _byte(data, at + place, end) != _WORDS[word, place]:
            return _BAD, at
    return TEXT if word else NULL, at + size


@compiled
def scan(offsets: Array, data: Array, names: Names, width: int) -> tuple[Array, Array, Array]:
    """Which records were taken, and for each field and record a kind and a value.

    A value is a whole number, a float's bits, or else where its text starts and ends.
    """
    (letters, steps, columns), rows = names, len(offsets) - 1
    is_taken, kinds = np.zeros(rows, np.bool_), np.zeros((width, rows), np.uint8)
    values = np.empty((width, rows), np.int64)
    floats, inside, seen = (
        values.view(np.float64),
        np.empty(limits.NESTING, np.int64),
        np.full(len(steps), -1),
    )
    for row in range(rows):
        end = int(offsets[row + 1])
        byte, at = _token(data, int(offsets[row]), end)
        depth, fields, state = 0, 0, _DEAD
        is_sound = byte == _OBJECT and end - offsets[row] <= limits.RECORD_BYTES
        while is_sound:
            column, has_more = columns[U64(state)], byte | 0x20 == _OBJECT
            if has_more:
                if depth == limits.NESTING or column != _UNWANTED:
                    break
                path = int(steps[state, letters[_DOT]]) if depth else _ROOT
                inside[depth], depth, closing = _IN_ARRAY if byte == _ARRAY else path, depth + 1, byte + 2
                byte, at = _token(data, at + 1, end)
                has_more = byte != closing
            else:
                start, whole, real = at, 0, 0.0
                if byte == _QUOTE:
                    start, at = at + 1, _closing_quote(data, at + 1, end)
                    kind = _BAD if at == _BAD else TEXT
                elif byte > _COLON:
                    kind, at = _word(data, at, end, byte)
                else:
                    kind, whole, real, at = _number(data, at, end)
                if kind == _BAD:
                    break
                if column != _UNWANTED:
                    kinds[U64(column), row] = kind
                    if kind == FLOAT:
                        floats[U64(column), row] = real
                    else:
                        values[U64(column), row] = whole if kind == WHOLE else start << 32 | at
                byte, at = _token(data, at + (byte == _QUOTE), end)
            if not has_more:
                while depth and byte == (_ARRAY if inside[U64(depth - 1)] == _IN_ARRAY else _OBJECT) + 2:
                    byte, at = _token(data, at + 1, end)
                    depth -= 1
                if not depth or byte != _COMMA:
                    is_taken[row] = not depth and at == end
                    break
                byte, at = _token(data, at + 1, end)
            state = inside[U64(depth - 1)]
            if state == _IN_ARRAY:
                state = _DEAD
                continue
            is_sound, at, fields = byte == _QUOTE, at + 1, fields + 1
            byte = _byte(data, at, end)
            while byte != _QUOTE and byte >= 32 and byte != _BACKSLASH:
                state, at = int(steps[U64(state), letters[U64(byte)]]), at + 1
                byte = _byte(data, at, end)
            is_sound &= byte == _QUOTE and fields <= limits.FIELDS and (state == _DEAD or seen[state] != row)
            byte, at = _token(data, at + 1, end)
            is_sound &= byte == _COLON
            seen[U64(state)], (byte, at) = row, _token(data, at + 1, end)
        if not is_taken[row]:
            kinds[:, row] = 0
    return is_taken, kinds, values


@compiled
def texts(data: Array, kinds: Array, values: Array, kind: int) -> tuple[Array, Array]:
    """The offsets and bytes of the values of this kind, with escapes undone. The others take no bytes."""
    size, offsets = 0, np.zeros(len(kinds) + 1, np.int32)
    for row in range(len(kinds)):
        size += ((values[row] & 0xFFFFFFFF) - (values[row] >> 32)) * (kinds[row] == kind)
    text, size = np.empty(size, np.uint8), 0
    for row in range(len(kinds)):
        at, end = values[row] >> 32, values[row] & 0xFFFFFFFF
        while kinds[row] == kind and at < end:
            byte, at = data[U64(at)], at + 1
            if byte == _BACKSLASH and data[at] != _U:
                byte, at = _ESCAPED[data[at]], at + 1
            elif byte == _BACKSLASH:
                point, at = _code_point(data, at + 1, end), at + 5
                more = (point >= 0x80) + (point >= 0x800)
                byte = (0, 0xC0, 0xE0)[more] | point >> 6 * more
                for left in range(more - 1, -1, -1):
                    text[size], size, byte = byte, size + 1, 0x80 | (point >> 6 * left) & 0x3F
            text[U64(size)], size = byte, size + 1
        offsets[row + 1] = size
    return offsets, text[:size]


@compiled
def settle(kinds: Array, values: Array) -> Array:
    """Each column's kinds. Where numbers are floats or fit in one, all become floats, and blanks NaN."""
    found, floats = np.zeros(len(kinds), np.uint8), values.view(np.float64)
    for column in range(len(kinds)):
        some = largest = 0
        for row in range(kinds.shape[1]):
            some |= kinds[column, row]
            largest |= abs(values[column, row]) if kinds[column, row] == WHOLE else 0
        found[column] = some = some & ~NULL
        if some & FLOAT and not some & TEXT and not largest >> 53:
            found[column] = FLOAT
            for row in range(kinds.shape[1]):
                kind, whole = kinds[column, row], float(values[column, row])
                floats[column, row] = (
                    floats[column, row] if kind == FLOAT else whole if kind == WHOLE else np.nan
                )
    return found
