"""The compiled steps that read one JSON value. Each takes the bytes, a position and the record's end.

Indexes are cast to `U64` to spare Numba its check for negative ones.
"""

import numpy as np

from streamcs.columns.compiled import Array, inner

U64 = np.uint64
# The kinds of value. A long float is one that is left to Arrow, which rounds it rightly.
NULL, WHOLE, FLOAT, TEXT, LONG_FLOAT = 1, 2, 4, 8, 16
BAD = -1  # in place of a kind or a position
QUOTE, BACKSLASH, LETTER_U = b'"\\u'
SPACE = ord(" ")
LOWER_CASE = 0x20  # the bit that also turns [ into {
# The byte that each letter stands for after a backslash, or zero.
UNESCAPED = np.zeros(256, np.uint8)
UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')

_DOT, _MINUS, _PLUS, _ZERO, _LETTER_E = b".-+0e"
_TAB, _NEWLINE, _RETURN = b"\t\n\r"
_WORDS = np.frombuffer(b"null\0true\0false", np.uint8).reshape(3, 5)
_HEX_DIGITS = np.full(256, -(1 << 20))  # so that any other byte makes a code point negative
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # all that a float holds exactly
_MOST_DIGITS = 19  # that fit in 64 bits
_LONGEST_FLOAT = 100


@inner
def byte_at(data: Array, at: int, end: int) -> int:
    """Past the record's end it is zero, which JSON allows nowhere."""
    return int(data[U64(at)]) if at < end else 0


@inner
def next_token(data: Array, at: int, end: int) -> tuple[int, int]:
    """The next byte that is not white space, and its position."""
    byte = byte_at(data, at, end)
    while byte <= SPACE and byte in (SPACE, _NEWLINE, _RETURN, _TAB):
        at += 1
        byte = byte_at(data, at, end)
    return byte, at


@inner
def code_point(data: Array, at: int, end: int) -> int:
    """The value of four hexadecimal digits. It is negative if they are not that, or are half of a pair."""
    point = 0
    for digit in range(4):
        point = 16 * point + _HEX_DIGITS[byte_at(data, at + digit, end)]
    return BAD if 0xD800 <= point < 0xE000 else point


@inner
def closing_quote(data: Array, at: int, end: int) -> int:
    """The position of the quote that ends the string which `at` is in, or `BAD`."""
    while byte_at(data, at, end) != QUOTE:
        byte = byte_at(data, at, end)
        if byte == BACKSLASH:
            at += 1
            byte = byte_at(data, at, end)
            if not (UNESCAPED[byte] or (byte == LETTER_U and code_point(data, at + 1, end) >= 0)):
                return BAD
        elif byte < SPACE:
            return BAD
        at += 1
    return at


@inner
def _more_digits(data: Array, at: int, end: int, number: np.uint64) -> tuple[np.uint64, int]:
    """The number with the next digits appended, and the position after them."""
    while U64(byte_at(data, at, end) - _ZERO) < U64(10):
        number = number * U64(10) + U64(data[U64(at)] - _ZERO)
        at += 1
    return number, at


@inner
def read_number(data: Array, start: int, end: int) -> tuple[int, int, float, int]:
    """Its kind, its value as a whole number and as a float, and the position after it."""
    is_negative = byte_at(data, start, end) == _MINUS
    first_digit = start + is_negative
    digits, at = _more_digits(data, first_digit, end, U64(0))
    count = at - first_digit
    if not count or (count > 1 and data[U64(first_digit)] == _ZERO):
        return BAD, 0, 0.0, at

    kind = WHOLE
    decimals = 0
    if byte_at(data, at, end) == _DOT:
        digits, after = _more_digits(data, at + 1, end, digits)
        decimals = after - at - 1
        count += decimals
        kind = FLOAT if decimals else BAD
        at = after
    if byte_at(data, at, end) | LOWER_CASE == _LETTER_E and kind != BAD:
        exponent = at + 1 + (byte_at(data, at + 1, end) in (_MINUS, _PLUS))
        _, at = _more_digits(data, exponent, end, U64(0))
        is_finite = 0 < at - exponent <= 2 and count < _LONGEST_FLOAT
        return LONG_FLOAT if is_finite else BAD, 0, 0.0, at
    if kind == WHOLE and (count > _MOST_DIGITS or digits >> U64(63)):
        return BAD, 0, 0.0, at
    if kind == FLOAT and (
        count > _MOST_DIGITS or digits >> U64(53)
    ):  # one division would not round it rightly
        return LONG_FLOAT if count < _LONGEST_FLOAT else BAD, 0, 0.0, at
    sign = -1 if is_negative else 1
    return kind, sign * int(np.int64(digits)), sign * (np.int64(digits) / _POWERS_OF_TEN[U64(decimals)]), at


@inner
def read_word(data: Array, at: int, end: int, first_letter: int) -> tuple[int, int]:
    """The kind of null, true or false, and the position after it. The last two count as text."""
    word = 2
    if first_letter == _WORDS[0, 0]:
        word = 0
    elif first_letter == _WORDS[1, 0]:
        word = 1
    length = 5 if word == 2 else 4
    for letter in range(length):
        if byte_at(data, at + letter, end) != _WORDS[word, letter]:
            return BAD, at
    return TEXT if word else NULL, at + length
