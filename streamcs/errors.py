"""The errors that streamcs raises on purpose. Their messages are written for the user."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A setting or a file cannot be used as it is. The message says what to change."""


class FormatError(ValueError):
    """Stored bytes are corrupt, foreign, or from a newer release."""


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    nearest = get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def listed(names: Collection[str], last: str = "and") -> str:
    quoted = [repr(name[:40]) for name in names]
    if len(quoted) > 12:
        return f"{', '.join(quoted[:12])} and {len(quoted) - 12} more"
    return f"{', '.join(quoted[:-1])} {last} {quoted[-1]}" if len(quoted) > 1 else "".join(quoted) or "none"
