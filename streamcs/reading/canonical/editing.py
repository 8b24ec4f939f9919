"""Small changes to a column of text. A pattern is slow, so each is tried only on the rows that need it."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import buffers

Change = Callable[[pa.StringArray], pa.StringArray]
_BLANK = pa.scalar("")


def changed_where(
    is_chosen: Array | pa.BooleanArray, texts: pa.StringArray, change: Change
) -> pa.StringArray:
    mask = pa.array(is_chosen) if isinstance(is_chosen, np.ndarray) else is_chosen
    if mask.true_count == len(texts):
        return change(texts)
    return pc.replace_with_mask(texts, mask, change(texts.filter(mask))) if mask.true_count else texts


def blank_where(is_chosen: pa.BooleanArray, texts: pa.StringArray) -> pa.StringArray:
    return pc.if_else(is_chosen, _BLANK, texts) if is_chosen.true_count else texts


def replacing(pattern: str, replacement: str) -> Change:
    return lambda texts: pc.replace_substring_regex(texts, pattern, replacement)


def one_by_one(change: Callable[[str], str]) -> Change:
    """It is called once for each distinct text."""

    def change_all(texts: pa.StringArray) -> pa.StringArray:
        distinct = texts.dictionary_encode()
        changed = pa.array([change(text) for text in distinct.dictionary.to_pylist()], pa.string())
        return changed.take(distinct.indices)

    return change_all


def before(separator: str, texts: pa.StringArray) -> pa.StringArray:
    """Each text up to its first separator, or whole if it has none."""
    return pc.list_element(pc.split_pattern(texts, separator, max_splits=1), 0)


class Characters:
    """A set of ASCII characters.

    >>> Characters("0123456789").kept_in(pa.array(["(202) 555", "none"])).to_pylist()
    ['202555', '']
    """

    def __init__(self, characters: str, *, is_inverted: bool = False) -> None:
        self._has_byte = np.isin(np.arange(256), list(characters.encode())) != is_inverted

    def kept_in(self, texts: pa.StringArray) -> pa.StringArray:
        """The texts with no other character."""
        starts, content = buffers(texts)
        is_kept = self._has_byte[content[: starts[-1]]]
        if is_kept.all():
            return texts
        kept = np.flatnonzero(is_kept)
        return from_bytes(np.searchsorted(kept, starts), content[kept])

    def are_in(self, texts: pa.StringArray) -> Array:
        """Whether each text has any of them."""
        starts, content = buffers(texts)
        found = np.flatnonzero(self._has_byte[content[: starts[-1]]])
        return np.asarray(np.diff(np.searchsorted(found, starts)) > 0)


def from_bytes(starts: Array, content: Array) -> pa.StringArray:
    """The opposite of `buffers`."""
    return pa.StringArray.from_buffers(
        len(starts) - 1, pa.py_buffer(starts.astype(np.int32)), pa.py_buffer(content)
    )
