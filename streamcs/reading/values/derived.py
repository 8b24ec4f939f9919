"""Fields that are a part of another, such as `card:first6`, `card:last4` and `email:domain`."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from streamcs.reading.values.text import as_key
from streamcs.schema import source_of


class WithBlanks(dict[str, pa.Array]):
    """Some fields. Any other is derived from them, or is blank."""

    def __init__(self, fields: Mapping[str, pa.Array], rows: int) -> None:
        super().__init__(fields)
        self._rows = rows

    def __missing__(self, name: str) -> pa.Array:
        source, how = source_of(name)
        return derived(self[source], how) if how else pa.nulls(self._rows, pa.string())


def derived(column: pa.Array, how: str) -> pa.StringArray:
    """A value that is too short for the part, or has no domain, gives a blank."""
    texts = as_key(column)
    if how == "domain":
        return pc.utf8_lower(pc.replace_substring_regex(texts, r"(?s)^(?:.*@|[^@]*$)", ""))
    texts = pc.replace_substring(pc.replace_substring(texts, " ", ""), "-", "")  # as card numbers are grouped
    size = int(how.lstrip("firstla"))
    some = (
        pc.utf8_slice_codeunits(texts, 0, size) if "first" in how else pc.utf8_slice_codeunits(texts, -size)
    )
    return pc.if_else(pc.less(pc.utf8_length(texts), size), "", some)
