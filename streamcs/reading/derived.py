"""The fields that the `derived` setting names, each of which is an expression over other fields."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.errors import InputError
from streamcs.reading.canonical import places
from streamcs.reading.canonical.editing import blank_where
from streamcs.reading.canonical.kinds import PLACEHOLDERS
from streamcs.reading.canonical.parts import NUMERIC_PARTS, WithBlanks
from streamcs.reading.conditions.condition import Facts, Formula
from streamcs.reading.conditions.grammar import NAMES, Mistake, Node, parse
from streamcs.reading.conditions.where import AnyField
from streamcs.reading.values.text import as_key, is_blank
from streamcs.schema import kinds_of, named_fields, source_of
from streamcs.settings import Settings


class Derivations:
    """Checks the derived fields of some settings, and says what each is made from.

    >>> derivations = Derivations(Settings(derived={"each": "amount / items", "at": "join(street, zip)"}))
    >>> fields = derivations.of({"amount": pa.array([10]), "items": pa.array(["4"])}, rows=1)
    >>> fields["each"].to_pylist(), derivations.sources(["at", "email:domain"])
    ([2.5], ['street', 'zip', 'email'])
    """

    def __init__(self, settings: Settings) -> None:
        self.kinds = kinds_of(settings)
        self.geoip = settings.geoip
        self._decimal = settings.decimal
        self._names = AnyField(
            {*named_fields(settings), *settings.sensitive, *(settings.derived or {})}, self.kinds
        )
        self._formulas: dict[str, Formula] = {}
        self._inputs: dict[str, list[str]] = {}  # with no formula, they are joined as text
        for name, text in (settings.derived or {}).items():
            try:
                self._add(name, parse(text))
            except Mistake as mistake:
                raise InputError(
                    f"Derived field {name!r}, character {mistake.at + 1}: {mistake.why}"
                ) from None
        known_later = {settings.label or "label", settings.label_time} & set(
            self.sources(settings.derived or {})
        )
        for later in known_later:
            raise InputError(
                f"A derived field cannot use {later!r}, which is not known when a payment is scored."
            )
        for file in self.geoip:
            places.opened(file)

    def __contains__(self, name: str) -> bool:
        """Whether the field is made from others."""
        return name in self._inputs or bool(source_of(name).part)

    def of(self, fields: Mapping[str, pa.Array], rows: int) -> "Fields":
        return Fields(fields, rows, self)

    def sources(self, names: Iterable[str]) -> list[str]:
        """The fields of a record that these are, or are made from. An entity may join several."""
        return list(dict.fromkeys(source for name in names for source in self._sources(name, ())))

    def is_number(self, name: str) -> bool:
        """Of a derived field."""
        inputs = self._inputs.get(name, ())
        is_another_name = len(inputs) == 1 and self.is_number(inputs[0])
        return name in self._formulas or is_another_name or source_of(name).part in NUMERIC_PARTS

    def worked_out(self, name: str, fields: "Fields") -> pa.Array | None:
        """None if no derived field has this name."""
        if formula := self._formulas.get(name):
            hasher = self._names.hasher
            facts: Facts = {raw: raw.read_from(fields, hasher, self._decimal) for raw in formula.raw_columns}
            with np.errstate(all="ignore"):
                return pa.array(formula.value(facts), pa.float64(), from_pandas=True)
        if name not in self._inputs:
            return None
        first, *others = (fields[one] for one in self._inputs[name])
        return _joined(first, others) if others else first

    def _add(self, name: str, tree: Node) -> None:
        if tree.kind not in ("join", *NAMES):
            self._formulas[name] = Formula(tree, self._names)
            self._inputs[name] = self._formulas[name].fields
            return
        joined = tree.operands or (tree,)
        for node in joined:
            if node.kind not in NAMES:
                raise Mistake(node.at, "Expected a field here. Quotes make text, and backticks a name.")
        self._inputs[name] = [self._names.spelling(node) for node in joined]

    def _sources(self, name: str, made_for: tuple[str, ...]) -> Iterator[str]:
        field = source_of(name).field
        if field in made_for:
            raise InputError(f"The derived field {field!r} is made from itself.")
        if field not in self._inputs:
            yield field
        for one in self._inputs.get(field, ()):
            yield from self._sources(one, (*made_for, field))


class Fields(WithBlanks):
    """A batch's fields, with those that are derived. Each is worked out when it is first asked for."""

    def __init__(self, fields: Mapping[str, pa.Array], rows: int, derivations: Derivations) -> None:
        super().__init__(fields, rows, derivations.geoip)
        self._derivations = derivations

    def __missing__(self, name: str) -> pa.Array:
        column = self._derivations.worked_out(name, self)
        if column is None:
            return super().__missing__(name)
        self[name] = column
        return column

    def key(self, name: str) -> pa.StringArray:
        """The text by which a field's values are hashed."""
        return self.canonical(name, self._derivations.kinds.get(name, ""))


def _joined(first: pa.Array, others: list[pa.Array]) -> pa.StringArray:
    """It is blank where the first is, since a postcode with no street is nobody's address."""
    start = as_key(first)
    rest = [pc.if_else(is_blank(texts), None, texts) for texts in map(as_key, others)]
    joined = pc.binary_join_element_wise(start, *rest, " ", null_handling="skip")
    return blank_where(pc.or_(is_blank(start), pc.is_in(start, PLACEHOLDERS)), joined)
