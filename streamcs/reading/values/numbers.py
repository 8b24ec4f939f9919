"""Numbers as people write them: $1,234.50, 1.234,50 €, (12.00), 12-, 12.00 DR."""

import re
from contextlib import suppress
from math import inf, isnan, nan

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.reading.values.currencies import ISO_DECIMALS
from streamcs.reading.values.text import GUARDS, as_text, map_distinct

UNREADABLE = inf
EITHER_MARK = "?"  # what `decimal_mark` says of 1,234 and 1.234
_LONGEST = 64
_BLANKS = ("", "-", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
_WORDS = dict.fromkeys(_BLANKS, nan) | {"true": 1.0, "false": 0.0}
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪₦₫₱฿]|[A-Z]{3}|Rs\.?|kr\.?|zł|Kč)"
_DEBIT_OR_CREDIT = r"(?i:[DC]R)\.?(?![A-Za-z$])"
_NUMBER = re.compile(
    rf"""
    (?P<side_before>{_DEBIT_OR_CREDIT}\s)?
    (?P<open_bracket>\()?               \s*
    (?P<sign>[-+−–])?                   \s*
    (?P<currency_before>{_CURRENCY})?   \s*
    (?P<inner_sign>[-+−–(])?            \s*
    (?P<digits>[.,]?\d(?:[\d.,'’\s]*\d)?[.,]?)
    (?P<exponent>[eE][-+]?\d{{1,3}})?   \s*
    (?P<currency_after>{_CURRENCY})?    \s*
    (?P<trailing_sign>[-−–])?           \s*
    (?P<close_bracket>\))?              \s*
    (?P<side_after>{_DEBIT_OR_CREDIT})?
    """,
    re.VERBOSE,
)
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}(?:([.,'’\s])(?:\d{2,3}\1)*\d{3})")
_MAYBE_BASE64 = re.compile(r"[A-Z]{3}\d|\d[A-Z]{3}")  # three bytes can look like a currency and a digit


def read_numbers(column: pa.Array, decimal: str | None, *, is_money: bool = False) -> Array:
    """Floats, with NaN for a blank and an infinity for what is no finite number."""
    kind = column.type
    if pa.types.is_null(kind):  # as many fields of a small batch are
        return np.full(len(column), np.nan)
    if pa.types.is_union(kind):
        from_texts = read_numbers(column.field(0), decimal, is_money=is_money)
        floats = read_numbers(column.field(1), decimal, is_money=is_money)
        return np.where(np.isnan(floats), from_texts, floats)
    if pa.types.is_floating(kind) and kind != pa.float64() and is_money:
        column = column.cast(pa.string())  # 19.99 in single precision is still 19.99
    elif pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
    if decimal != "," and pa.types.is_string(column.type):
        with suppress(pa.ArrowInvalid):  # plain numbers, which are most, take this quick way
            return np.asarray(column.cast(pa.float64()).to_numpy(zero_copy_only=False))
    mark = decimal if pa.types.is_string(kind) else "."
    return map_distinct(as_text(column), lambda text: read_number(text, mark, is_money), np.float64)


def read_number(text: str, decimal: str | None, is_money: bool = False) -> float:
    """One number. `decimal` is the mark to assume where the digits do not show it.

    >>> read_number("1.234,50 €", None), read_number("(12.00)", None), read_number("383.47 DR", None)
    (1234.5, -12.0, -383.47)
    """
    word = _WORDS.get(text.lower())
    if word is not None:
        return UNREADABLE if is_money and not isnan(word) else word
    match = _match(text)
    if not match or not _is_well_formed(match):
        return UNREADABLE
    digits = _with_a_decimal_point(match["digits"], decimal)
    if digits is None:
        return UNREADABLE
    value = float(digits + (match["exponent"] or ""))
    is_negative = _has_minus(match) or _side(match) == "DR"
    return -value if is_negative else value


def decimal_mark(digits: str) -> str | None:
    """The decimal mark that these digits imply: '.', ',', `EITHER_MARK`, or None if they have no mark."""
    if _THOUSANDS_OR_DECIMALS.fullmatch(digits):
        return EITHER_MARK
    marks = [character for character in digits if character in ".,"]
    if not marks:
        return None
    if len(marks) > 1 and len(set(marks)) == 1:  # they part thousands, so the other is the decimal mark
        return "," if marks[0] == "." else "."
    return marks[-1]


def digits_in(text: str) -> str:
    """A number's digits and marks, without its sign or currency. It is blank if this is no number."""
    match = _match(text)
    return match["digits"] if match else ""


def currency_in(text: str) -> str:
    """The currency's sign or code that is written with an amount, in upper case, or a blank."""
    match = _match(text)
    return _currency(match).upper() if match else ""


def side_in(text: str) -> str:
    """DR or CR, if an amount is marked as a debit or a credit, or a blank."""
    match = _match(text)
    return _side(match) if match else ""


def _match(text: str) -> re.Match[str] | None:
    if len(text) > _LONGEST:
        return None
    if any(character.isdigit() and not character.isascii() for character in text):
        return None
    return _NUMBER.fullmatch(" ".join(text.strip(GUARDS).split()))


def _is_well_formed(match: re.Match[str]) -> bool:
    opens_bracket = bool(match["open_bracket"]) or match["inner_sign"] == "("
    if opens_bracket != bool(match["close_bracket"]):
        return False
    if _side(match) == "CR" and _has_minus(match):
        return False
    return not _MAYBE_BASE64.fullmatch(match[0]) or _currency(match) in ISO_DECIMALS


def _with_a_decimal_point(digits: str, decimal: str | None) -> str | None:
    """The digits as Python would write them, or None if their marks make no sense or are ambiguous."""
    mark = decimal_mark(digits)
    if mark == EITHER_MARK:
        if decimal is None and "," in digits:
            return None
        mark = decimal or "."
    whole, fraction = digits, ""
    if mark:
        whole, _, fraction = digits.partition(mark)
    if fraction and not fraction.isdigit():
        return None
    if whole and not whole.isdigit() and not _GROUPED_DIGITS.fullmatch(whole):
        return None
    whole = re.sub(r"[^0-9]", "", whole)
    return f"0{whole}.{fraction}0"


def _has_minus(match: re.Match[str]) -> bool:
    signs = match.group("open_bracket", "sign", "inner_sign", "trailing_sign")
    return any(sign and sign != "+" for sign in signs)


def _currency(match: re.Match[str]) -> str:
    return match["currency_before"] or match["currency_after"] or ""


def _side(match: re.Match[str]) -> str:
    side = match["side_before"] or match["side_after"] or ""
    return side[:2].upper()
