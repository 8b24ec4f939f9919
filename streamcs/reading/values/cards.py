"""Recognises card numbers by their length, their issuer's prefix and their check digit."""

import re
import unicodedata
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import buffers
from streamcs.reading.values.text import MASK, matches

_SHORTEST = 12
_LONGEST = 19
_LONG_NUMBER = r"^(?:\d[ -]?){11,18}\d$"
_NUMBER_IN_TEXT = re.compile(r"\d(?:[\s.‐-―-]{0,3}\d){11,}")  # which may be several numbers in a row
_DIGITS = re.compile(r"\d+")
_SCHEMES = (
    r"4\d{12}(?:\d{3}){0,2}",  # Visa
    r"(?:5[1-5]|2[2-7])\d{14}",  # Mastercard
    r"3[47]\d{13}",  # American Express
    r"3[0689]\d{12,17}",  # Diners Club
    r"35\d{14,17}|(?:2131|1800)\d{11}",  # JCB
    r"(?:5[06-8]|6\d)\d{10,17}",  # Maestro, Discover, UnionPay, Elo and Verve
    r"220[0-4]\d{12,15}",  # Mir
    r"8[12]\d{14,17}|9792\d{12}",  # RuPay, UnionPay and Troy
)
_ISSUED = f"^(?:{'|'.join(_SCHEMES)})$"
_DIGIT_SUM_OF_DOUBLE = np.array([0, 2, 4, 6, 8, 1, 3, 5, 7, 9], np.uint8)
# One in ten of any long numbers has the right check digit by chance.
_LEAST_SHARE_OF_CARDS = 0.5


def could_hold_card(texts: pa.StringArray) -> bool:
    """A quick look at their lengths, which spares most columns the patterns."""
    return bool(np.diff(buffers(texts).starts).max(initial=0) >= _SHORTEST)


def is_long_number(texts: pa.StringArray) -> Array:
    """Whether each text has as many digits as a card number may, and nothing else but spaces or dashes."""
    if not could_hold_card(texts):
        return np.zeros(len(texts), bool)
    return matches(texts, _LONG_NUMBER)


def is_card_number(texts: pa.StringArray) -> Array:
    """
    >>> is_card_number(pa.array(["4242 4242 4242 4242", "4242424242424241", "1234567812345670"])).tolist()
    [True, False, False]
    """
    is_card = is_long_number(texts)
    if is_card.any():
        digits = only_digits(texts.filter(is_card))
        is_card[is_card] = matches(digits, _ISSUED) & _has_right_check_digit(digits)
    return is_card


def are_cards(cards: int, long_numbers: int) -> bool:
    """Whether a column in which so many of the long numbers pass for cards does hold cards, and not ids."""
    return cards > _LEAST_SHARE_OF_CARDS * long_numbers


def only_digits(texts: pa.StringArray) -> pa.StringArray:
    return pc.replace_substring_regex(texts, r"[ -]", "")


def _has_right_check_digit(numbers: pa.StringArray) -> Array:
    """Luhn's check: with every second digit from the right doubled, all the digits add up to whole tens."""
    starts, content = buffers(pc.utf8_lpad(numbers, _LONGEST, "0"))
    digits = content[starts[0] : starts[-1]].reshape(-1, _LONGEST) - ord("0")
    total = digits[:, 0::2].sum(axis=1) + _DIGIT_SUM_OF_DOUBLE[digits[:, 1::2]].sum(axis=1)
    return np.asarray(total % 10 == 0)


def without_card_numbers(text: str) -> str:
    """The text, with all but the last four digits of each card number in it hidden.

    >>> without_card_numbers("order 12 4242 4242 4242 4242 123, ref4242424242424242; 1234567812345670")
    'order 12 ***4242 123, ref***4242; 1234567812345670'
    """
    return _NUMBER_IN_TEXT.sub(lambda numbers: _with_cards_hidden(numbers[0]), text)


def _with_cards_hidden(numbers: str) -> str:
    """Any run of these groups of digits may be a card. Where such runs overlap, all are hidden as one."""
    groups = list(_DIGITS.finditer(numbers))
    runs = {}
    for at, first in enumerate(groups):
        digits = ""
        for last in groups[at : at + _LONGEST]:
            digits += unicodedata.normalize("NFKC", last[0])
            if _SHORTEST <= len(digits) <= _LONGEST:
                runs[first.start(), last.end()] = digits
    shown = ""
    hidden_until = 0
    for (start, end), digits in compress(runs.items(), is_card_number(pa.array(runs.values(), pa.string()))):
        if start >= hidden_until:
            shown += numbers[hidden_until:start] + MASK + digits[-4:]
        hidden_until = max(hidden_until, end)
    return shown + numbers[hidden_until:]
