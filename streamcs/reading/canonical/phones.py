"""Phone numbers, written with a plus and their country's calling code."""

import pyarrow as pa
import pyarrow.compute as pc

from streamcs.reading.canonical.editing import Change, Characters, blank_where, changed_where, replacing

LIKE_A_PHONE = r"^(?:\(?\+ ?)?(?:[ ()./-]{0,3}\d){7,15}$"
# No calling code is the start of another, and those that are not named here have three digits.
CALLING_CODE = r"^\+(?P<code>[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|\d{3})"

_DIALLED = Characters("+0123456789")
_DIGITS = Characters("0123456789")
_TRUNK_PREFIXES = {"1": "1", "7": "8", "36": "06", "39": None}  # elsewhere a zero. In Italy it is kept
_FEWEST_DIGITS = 7
_SHORTEST_WITH_ITS_CODE = 11
_NOBODYS_NUMBERS = pa.array(
    [digit * length for digit in "0123456789" for length in range(_FEWEST_DIGITS, 16)]
    + ["1234567890", "0123456789", "123456789", "12345678"]
)


def canonical_phones(texts: pa.StringArray, home: str = "") -> pa.StringArray:
    """A number with no calling code gains `home`, or else stays as its digits. A placeholder is blank.

    >>> spellings = ["+44 (0)20 7946 0958", "020-7946-0958", "0044 20 7946 0958", "000 000 0000"]
    >>> canonical_phones(pa.array(spellings), home="44").to_pylist()
    ['+442079460958', '+442079460958', '+442079460958', '']
    """
    has_zero_in_brackets = pc.and_(pc.starts_with(texts, "+"), pc.match_substring(texts, "(0)"))
    texts = changed_where(has_zero_in_brackets, texts, lambda some: pc.replace_substring(some, "(0)", ""))
    has_plus = pc.starts_with(_DIALLED.kept_in(texts), "+")
    digits = _DIGITS.kept_in(texts)
    is_nobodys = _are_nobodys(digits)
    numbers = changed_where(has_plus, digits, _with_start("+"))
    numbers = _with_start_replaced(numbers, "011" if home == "1" else "00", "+")
    if home:
        numbers = changed_where(
            pc.invert(pc.starts_with(numbers, "+")), numbers, _as_dialled_from_abroad(home)
        )
    if home and _TRUNK_PREFIXES.get(home, "0") == "0":
        without_zeros = replacing(rf"^\+{home}0+", f"+{home}")
        numbers = changed_where(pc.starts_with(numbers, f"+{home}0"), numbers, without_zeros)
    return blank_where(pc.or_(is_nobodys, _are_nobodys(pc.ascii_ltrim(numbers, "+"))), numbers)


def as_dialled_at_home(numbers: pa.StringArray, home: str) -> list[pa.StringArray]:
    """Canonical numbers without this calling code: with the trunk prefix, and without."""
    prefixes = {"", _TRUNK_PREFIXES.get(home, "0") or ""}
    return [_with_start_replaced(numbers, f"+{home}", prefix) for prefix in sorted(prefixes)]


def _as_dialled_from_abroad(home: str) -> Change:
    """A long number that starts with the calling code has lost only its plus."""
    trunk = _TRUNK_PREFIXES.get(home, "0")

    def change(numbers: pa.StringArray) -> pa.StringArray:
        is_long = pc.greater_equal(pc.binary_length(numbers), _SHORTEST_WITH_ITS_CODE)
        national = numbers
        if trunk:
            has_trunk = pc.and_(pc.starts_with(numbers, trunk), pc.or_(is_long, trunk.startswith("0")))
            national = changed_where(
                has_trunk, numbers, lambda some: pc.utf8_slice_codeunits(some, len(trunk))
            )
        has_code = pc.and_(pc.starts_with(numbers, home), is_long)
        return _with_start("+")(pc.if_else(has_code, numbers, _with_start(home)(national)))

    return change


def _are_nobodys(digits: pa.StringArray) -> pa.BooleanArray:
    return pc.or_(pc.is_in(digits, _NOBODYS_NUMBERS), pc.less(pc.binary_length(digits), _FEWEST_DIGITS))


def _with_start(start: str) -> Change:
    return lambda texts: pc.binary_replace_slice(texts, 0, 0, start)


def _with_start_replaced(texts: pa.StringArray, start: str, replacement: str) -> pa.StringArray:
    def replace(some: pa.StringArray) -> pa.StringArray:
        return pc.binary_replace_slice(some, 0, len(start), replacement)

    return changed_where(pc.starts_with(texts, start), texts, replace)
