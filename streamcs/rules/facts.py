"""The names that a rule may use, and the columns that they stand for in a batch."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from streamcs.errors import suggestion
from streamcs.features.featuriser import layout_of
from streamcs.reading.canonical import places
from streamcs.reading.canonical.parts import WithBlanks
from streamcs.reading.conditions.grammar import Mistake, Node
from streamcs.reading.conditions.matching import FieldKeys
from streamcs.reading.conditions.names import Column, DecisionColumn, Raw, respelled
from streamcs.reading.derived import Derivations
from streamcs.reading.inference.feature_kinds import is_named_as_a_code
from streamcs.reading.inference.sample import Sample
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema, source_of
from streamcs.settings import Settings

_OF_THE_DECISION = ("amount", "probability", "risk")
_AS_A_NUMBER = ":number"


class Vocabulary:
    """Gives each name in a rule its column.

    A name is looked for in the decisions first, so that most rules need nothing more parsed.
    """

    is_typed = True

    def __init__(self, schema: Schema, settings: Settings, text_fields: Collection[str] = ()) -> None:
        """Gather the names from the settings.

        To compare one of the `text_fields` as a number is a mistake, since that rule could never hit.
        """
        self.schema = schema
        self.settings = settings
        self.hasher = schema.hasher
        self.decimal = settings.decimal
        self._text_fields = text_fields
        self._derivations = Derivations(settings)
        self._known_only_later = {schema.label, settings.label_time}

        self._numbers = {
            name: DecisionColumn("numbers", at) for at, name in enumerate(layout_of(schema).numbers)
        }
        self._numbers[schema.amount] = DecisionColumn("amount")
        self._keys = {
            entity[0]: DecisionColumn("entities", at)
            for at, entity in enumerate(schema.entities)
            if len(entity) == 1
        }
        self._keys |= {name: DecisionColumn("categories", at) for at, name in enumerate(schema.categories)}
        self._keys[schema.id] = DecisionColumn("id_hash")

        named = [name for entity in schema.entities for name in entity]
        named += [*settings.ignore, *settings.sensitive, *settings.pass_through, *schema.categories]
        named += [*self._derivations.kinds, *(settings.derived or ())]
        named += [name for name in (settings.currency, settings.incumbent) if name]
        self._fields = {*self._keys, *schema.numbers, *(source_of(name).field for name in named)}
        self._fields.update(self._derivations.sources(named))
        self._fields -= {*schema.ages, *schema.time, schema.amount}

    def spelling(self, name: Node) -> str:
        if _is_of_the_decision(name):
            return name.text
        refused = {*self.schema.ages, *self.schema.time, *filter(None, self._known_only_later)}
        return respelled(name.text, {*self._numbers, *self._fields, *refused})

    def is_number(self, name: Node) -> bool:
        is_a_feature = _is_of_the_decision(name) or name.text in self._numbers
        return is_a_feature or name.text.endswith(_AS_A_NUMBER) or self._derivations.is_number(name.text)

    def kind(self, name: Node) -> str:
        part = source_of(name.text).part
        return self._derivations.kinds.get(name.text, part if part in ("country", "domain") else "")

    def logged_domain(self, field: str) -> DecisionColumn | None:
        """Where a decision has the hash of an email's domain."""
        return self._keys.get(f"{field}:domain")

    def is_field(self, name: Node) -> bool:
        """Whether it comes in the record, and so has a spelling."""
        if _is_of_the_decision(name):
            return False
        return name.text in self._fields or source_of(name.text).field in self._fields

    def number(self, name: Node) -> Column:
        is_said_to_be_a_number = name.text.endswith(_AS_A_NUMBER)
        name = name._replace(text=name.text.removesuffix(_AS_A_NUMBER))
        self._check(name)
        if _is_of_the_decision(name):
            return DecisionColumn(name.text)
        if name.text in self._numbers:
            return self._numbers[name.text]
        is_text = name.text in self._text_fields or source_of(name.text).part == "domain"
        if is_text and not is_said_to_be_a_number:
            raise Mistake(
                name.at,
                f"{name.text!r} is text, so this would never hold. Use ==, in or contains. "
                f"If it does hold numbers, write {name.text}{_AS_A_NUMBER}.",
            )
        return Raw(name.text, "number")

    def key(self, name: Node) -> Column:
        self._check(name)
        if not self.is_field(name):
            raise Mistake(name.at, f"{name.text!r} is a number, so compare it with one.")
        return self._keys.get(name.text) or Raw(name.text, "key", self.kind(name))

    def _check(self, name: Node) -> None:
        text = name.text
        if text in self._known_only_later or source_of(text).field in self._known_only_later:
            raise Mistake(name.at, f"{text!r} is not known when a transaction is scored.")
        if text in self.schema.time:
            raise Mistake(name.at, f"{text!r} is a time. Use @hour or @weekday.")
        if text in self.schema.ages:
            raise Mistake(name.at, f"{text!r} is a time. Use {text}@age.")
        is_unknown_part = source_of(text).part and not self.is_field(name)
        if source_of(text).part in places.PARTS and not self.settings.geoip and text not in self._keys:
            raise Mistake(name.at, f"{text!r} needs the geoip setting.")
        if is_unknown_part or (not self.is_number(name) and not self.is_field(name)):
            raise Mistake(name.at, f"There is no field or feature {text!r}.{self._hint(name)}")

    def _hint(self, name: Node) -> str:
        entity = name.text.rpartition("@")[0]
        if entity not in self.schema.titles and self.is_field(name._replace(text=entity)):
            return f" {entity!r} has no history, since it is not among the entities."
        known = {*_OF_THE_DECISION, *self._numbers, *self._fields} - self._known_only_later
        return suggestion(name.text, sorted(known)) or (
            " Text goes in quotes, and a field must be named in the settings, if only under ignore."
        )


def text_fields(settings: Settings, sample: Sample | None) -> set[str]:
    """The fields that have no number among their values in the sample.

    Of those that it does not show, they are the categories that are not named as codes are, such as `mcc`.
    """
    names = {name for name in settings.categories if not is_named_as_a_code(name)}
    if sample is None:
        return names
    for name in sample.fields:
        some = Sample({name: sample.fields[name].unique()[:1000]}, sample.typed, sample.rows)
        numbers = some.numbers(name, settings)
        if np.isfinite(numbers).any():
            names.discard(name)
        elif np.isinf(numbers).any():
            names.add(name)
    return names


class Facts(dict[Column, Any]):
    """One batch's columns, each worked out when it is first asked for."""

    def __init__(self, vocabulary: Vocabulary, decisions: Decisions, source: pa.StructArray | None) -> None:
        """Take the columns from the decisions, and raw fields from `source`, which the decision log lacks."""
        self._vocabulary = vocabulary
        self._decisions = decisions
        self._fields = None
        if source is not None and pa.types.is_struct(source.type):
            names = [field.name for field in source.type]
            self._fields = WithBlanks(dict(zip(names, source.flatten(), strict=True)), len(source))

    def __missing__(self, column: Column) -> Any:
        self[column] = self._logged(column) if isinstance(column, DecisionColumn) else self._raw(column)
        return self[column]

    def _logged(self, logged: DecisionColumn) -> Any:
        values = getattr(self._decisions, logged.attribute)
        return values if logged.column is None else np.ascontiguousarray(values[:, logged.column])

    def _raw(self, raw: Raw) -> Any:
        if self._fields is not None:
            return raw.read_from(self._fields, self._vocabulary.hasher, self._vocabulary.decimal)
        if raw.logged is None:
            raise LookupError(raw.field)
        domain = self._vocabulary.logged_domain(raw.field)
        return FieldKeys(self[raw.logged], logged=[self[domain]] if domain else [])


def _is_of_the_decision(name: Node) -> bool:
    """Whether a name is the decision's own amount, probability or risk.

    In backticks, `risk` is the user's field of that name.
    """
    return name.kind == "name" and name.text in _OF_THE_DECISION
