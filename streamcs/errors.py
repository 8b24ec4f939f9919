"""The errors that streamcs raises on purpose. Their messages are written for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A setting or a file cannot be used as it is. The message says what to change."""


class FormatError(ValueError):
    """Stored bytes are corrupt, foreign, or from a newer release."""


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    nearest = get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
