"""Text as its plain words: without case, accents or punctuation, and with numbers apart from letters."""

import re
import unicodedata
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array, compiled
from streamcs.columns.hashing import buffers
from streamcs.reading.canonical.editing import changed_where, from_bytes, one_by_one

_GAP, _SILENT, _LETTER, _DIGIT, _HASH_SIGN = range(5)
_CLASSES = np.full(256, _GAP, np.uint8)
_CLASSES[list(b"'`")] = _SILENT
_CLASSES[[*range(ord("a"), ord("z") + 1), *range(ord("A"), ord("Z") + 1), *range(0x80, 256)]] = _LETTER
_CLASSES[list(b"0123456789")] = _DIGIT
_CLASSES[ord("#")] = _HASH_SIGN
_LOWER_CASE = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_LATIN_ACCENTS = re.compile("[\u0300-\u036f]")
# Unicode does not count these as a letter with an accent.
_LETTERS_OF_THEIR_OWN = str.maketrans(
    {"ø": "o", "æ": "ae", "œ": "oe", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ı": "i", "’": "", "‘": ""}
)


class Wording:
    """Rewrites texts as their plain words, in which some words stand for others, or for nothing.

    >>> Wording({"street": "st", "no": ""}).of(pa.array(["No. 12b  O'Brien STREET", "Åsen"])).to_pylist()
    ['12 b obrien st', 'asen']
    """

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._replaced = pa.array(replacements, pa.string())
        self._replacements = pa.array(replacements.values(), pa.string())

    def of(self, texts: pa.StringArray) -> pa.StringArray:
        texts = changed_where(pc.invert(pc.string_is_ascii(texts)), texts, one_by_one(_without_accents))
        first_words, starts, content = _split(*buffers(texts), _CLASSES, _LOWER_CASE)
        words = from_bytes(starts, content)
        words = pc.coalesce(self._replacements.take(pc.index_in(words, self._replaced)), words)
        kept = np.flatnonzero(np.diff(buffers(words).starts))
        if len(kept) < len(words):
            first_words, words = np.searchsorted(kept, first_words).astype(np.int32), words.take(kept)
        return pc.binary_join(pa.ListArray.from_arrays(first_words, words), " ")


def _without_accents(text: str) -> str:
    text = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    text = _LATIN_ACCENTS.sub("", text).translate(_LETTERS_OF_THEIR_OWN)
    return "".join(one if one.isascii() or unicodedata.category(one)[0] in "LMN" else " " for one in text)


@compiled
def _split(starts: Array, content: Array, classes: Array, lower_case: Array) -> tuple[Array, Array, Array]:
    """The number of each text's first word, where each word starts, and the words' bytes."""
    first_words = np.empty(len(starts), np.int32)
    word_starts = np.empty(starts[-1] - starts[0] + 1, np.int32)
    kept = np.empty(starts[-1] - starts[0], np.uint8)
    words = size = 0
    for row in range(len(starts) - 1):
        first_words[row] = words
        previous = _GAP
        for at in range(starts[row], starts[row + 1]):
            its_class = classes[content[at]]
            if its_class == _SILENT:
                continue
            if its_class != _GAP:
                if its_class != previous or its_class == _HASH_SIGN:
                    word_starts[words] = size
                    words += 1
                kept[size] = lower_case[content[at]]
                size += 1
            previous = its_class
    first_words[-1] = words
    word_starts[words] = size
    return first_words, word_starts[: words + 1], kept[:size]
