"""The errors that streamcs raises on purpose. Their messages are written for the user."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

_MOST_NAMES = 12
_LONGEST_NAME = 40


class InputError(ValueError):
    """A setting or a file cannot be used as it is. The message says what to change."""


class FormatError(ValueError):
    """Stored bytes are corrupt, foreign, or from a newer release."""


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    nearest = get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def listed(names: Collection[str], last: str = "and") -> str:
    """Names in quotes, for a message.

    >>> listed(["a", "b", "c"], "or")
    "'a', 'b' or 'c'"
    """
    quoted = [repr(name[:_LONGEST_NAME]) for name in names]
    if len(quoted) > _MOST_NAMES:
        return f"{', '.join(quoted[:_MOST_NAMES])} and {len(quoted) - _MOST_NAMES} more"
    if len(quoted) > 1:
        return f"{', '.join(quoted[:-1])} {last} {quoted[-1]}"
    return quoted[0] if quoted else "none"
