"""Numbers as people write them: $1,234.50, 1.234,50 €, (12.00), 12-."""

import re
from contextlib import suppress
from math import inf, nan

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.reading.values.currencies import DECIMALS
from streamcs.reading.values.text import as_text, map_distinct

UNREADABLE = inf
_WORDS = dict.fromkeys(["", "-", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"], nan)
_WORDS |= {"true": 1.0, "false": 0.0}
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪₦₫₱฿]|[A-Z]{3}|Rs\.?|kr\.?|zł|Kč)"
_DECORATED = re.compile(
    rf"(?P<open>\()?\s*(?P<sign>[-+−–])?\s*(?P<before>{_CURRENCY})?\s*(?P<inner>[-+−–(])?\s*"
    rf"(?P<digits>[.,]?\d(?:[\d.,'’\s]*\d)?[.,]?)(?P<exponent>[eE][-+]?\d{{1,3}})?"
    rf"\s*(?P<after>{_CURRENCY})?\s*(?P<trailing>[-−–])?\s*(?P<close>\))?"
)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,'’\s])(?:\d{2,3}\1)*\d{3})")
_BASE64 = re.compile(r"[A-Z]{3}\d|\d[A-Z]{3}")  # three bytes can look like a currency and a digit
_LONGEST = 64


def read_numbers(column: pa.Array, decimal: str | None, *, is_money: bool = False) -> Array:
    """Floats, with NaN for a blank and an infinity for what is no finite number."""
    if pa.types.is_union(kind := column.type):
        as_written, floats = (read_numbers(column.field(at), decimal, is_money=is_money) for at in (0, 1))
        return np.where(np.isnan(floats), as_written, floats)
    if pa.types.is_floating(kind) and kind != pa.float64() and is_money:
        column = column.cast(pa.string())  # 19.99 in single precision is still 19.99
    elif pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
    if decimal != "," and pa.types.is_string(column.type):
        with suppress(pa.ArrowInvalid):
            return np.asarray(column.cast(pa.float64()).to_numpy(zero_copy_only=False))
    mark = decimal if pa.types.is_string(kind) else "."
    return map_distinct(as_text(column), lambda text: read_number(text, mark, is_money), np.float64)


def read_number(text: str, decimal: str | None, is_money: bool = False) -> float:
    if (word := _WORDS.get(text.lower())) is not None:
        return UNREADABLE if is_money and word == word else word
    match = _match(text)
    if not match or bool(match["close"]) != (bool(match["open"]) or match["inner"] == "("):
        return UNREADABLE
    if _BASE64.fullmatch(text) and (match["before"] or match["after"]) not in DECIMALS:
        return UNREADABLE
    digits = match["digits"]
    mark = decimal_mark(digits)
    if mark == "?":
        if decimal is None and "," in digits:
            return UNREADABLE
        mark = decimal or "."
    whole, _, fraction = digits.partition(mark or "\0")
    if not (fraction + "0").isdigit() or not ((whole + "0").isdigit() or _GROUPED.fullmatch(whole)):
        return UNREADABLE
    value = float(f"0{re.sub(r'[^0-9]', '', whole)}.{fraction}0{match['exponent'] or ''}")
    signs = [sign for sign in match.group("open", "sign", "inner", "trailing") if sign and sign != "+"]
    return -value if signs else value


def decimal_mark(digits: str) -> str | None:
    """The mark that these digits imply: '.', ',', '?' if it could be either, or None if they have none."""
    if _EITHER.fullmatch(digits):
        return "?"
    marks = [character for character in digits if character in ".,"]
    if len(marks) > 1 and len(set(marks)) == 1:
        return "," if marks[0] == "." else "."
    return marks[-1] if marks else None


def digits_and_currency(text: str) -> tuple[str, str | None]:
    match = _match(text)
    return (match["digits"], match["before"] or match["after"]) if match else ("", None)


def _match(text: str) -> re.Match[str] | None:
    if len(text) > _LONGEST or any(character.isdigit() for character in text if not character.isascii()):
        return None
    return _DECORATED.fullmatch(" ".join(text.split()))
