"""Fields that are a part of another, such as `card:first6`, `card:last4` and `email:domain`."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from streamcs.reading.values.text import as_key
from streamcs.schema import source_of

_ALL_BUT_THE_DOMAIN = r"(?s)^(?:.*@|[^@]*$)"


class WithBlanks(dict[str, pa.Array]):
    """A batch's fields, in which any name can be looked up. A part is derived, and an absent one blank."""

    def __init__(self, fields: Mapping[str, pa.Array], rows: int) -> None:
        super().__init__(fields)
        self.rows = rows

    def __missing__(self, name: str) -> pa.Array:
        source, part = source_of(name)
        if part:
            return _part_of(self[source], part)
        return pa.nulls(self.rows, pa.string())


def _part_of(column: pa.Array, part: str) -> pa.StringArray:
    """The domain, or the first or last characters, of each value.

    A value that is too short for the part, or has no domain, gives a blank.
    """
    texts = as_key(column)
    if part == "domain":
        return pc.utf8_lower(pc.replace_substring_regex(texts, _ALL_BUT_THE_DOMAIN, ""))
    for separator in " -":  # as card numbers are grouped
        texts = pc.replace_substring(texts, separator, "")
    if part.startswith("first"):
        length = int(part.removeprefix("first"))
        characters = pc.utf8_slice_codeunits(texts, 0, length)
    else:
        length = int(part.removeprefix("last"))
        characters = pc.utf8_slice_codeunits(texts, -length)
    return pc.if_else(pc.less(pc.utf8_length(texts), length), "", characters)
