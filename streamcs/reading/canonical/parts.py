"""Fields that are a part of another, such as `card:first6`, `ip:network` and `email:domain`."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from streamcs.reading.canonical import places
from streamcs.reading.canonical.editing import Characters, blank_where, one_by_one
from streamcs.reading.canonical.emails import domains_of, is_throwaway
from streamcs.reading.canonical.ips import networks_of
from streamcs.reading.canonical.kinds import canonical
from streamcs.reading.values.cards import is_long_number
from streamcs.reading.values.text import as_key, is_blank, map_distinct
from streamcs.schema import source_of

NUMERIC_PARTS = ("throwaway", "respelling")
_NO_GAPS = Characters(" -", is_inverted=True)  # as card numbers are grouped


class WithBlanks(dict[str, pa.Array]):
    """A batch's fields, in which any name can be looked up. A part is derived, and an absent one blank."""

    def __init__(self, fields: Mapping[str, pa.Array], rows: int, geoip: tuple[str, ...] = ()) -> None:
        """A decoder gives a part that it was asked for as nulls, unless the records have such a field."""
        is_given = (not source_of(name).part or column.null_count < rows for name, column in fields.items())
        super().__init__(item for item, is_kept in zip(fields.items(), is_given, strict=True) if is_kept)
        self.rows = rows
        self._geoip = geoip
        self._canonical: dict[tuple[str, str], pa.StringArray] = {}

    def __missing__(self, name: str) -> pa.Array:
        source, part = source_of(name)
        if not part:
            return pa.nulls(self.rows, pa.string())
        self[name] = self._part_of(source, part)
        return self[name]

    def canonical(self, name: str, kind: str) -> pa.StringArray:
        """A field in the form of a kind, which is worked out once."""
        if (name, kind) not in self._canonical:
            self._canonical[name, kind] = canonical(self[name], kind)
        return self._canonical[name, kind]

    def _part_of(self, source: str, part: str) -> pa.Array:
        """A value that is too short for the part, or has no such part, gives a blank."""
        if part == "network":
            return networks_of(self.canonical(source, "ip"))
        if part in places.PARTS:
            return one_by_one(lambda ip: places.look_up(ip, part, self._geoip))(self.canonical(source, "ip"))
        if part == "throwaway":
            domains = self[f"{source}:domain"]
            return pa.array(map_distinct(domains, is_throwaway, float), mask=is_blank(domains))
        texts = as_key(self[source])
        if part == "respelling":
            emails = self.canonical(source, "email")
            dropped = pc.subtract(pc.binary_length(texts), pc.binary_length(emails))
            return pc.if_else(is_blank(emails), None, dropped)
        if part == "domain":
            return domains_of(texts)
        if part == "bin":
            return _characters(pc.if_else(is_long_number(texts), texts, ""), "first6")
        return _characters(texts, part)


def _characters(texts: pa.StringArray, part: str) -> pa.StringArray:
    texts = _NO_GAPS.kept_in(texts)
    length = length_of(part)
    if part.startswith("first"):
        characters = pc.utf8_slice_codeunits(texts, 0, length)
    else:
        characters = pc.utf8_slice_codeunits(texts, -length)
    return blank_where(pc.less(pc.utf8_length(texts), length), characters)


def length_of(part: str) -> int:
    """How many characters a part such as `first6` or `bin` has. It is zero where that varies."""
    digits = part.removeprefix("first").removeprefix("last")
    return 6 if part == "bin" else int(digits) if digits.isdigit() else 0
