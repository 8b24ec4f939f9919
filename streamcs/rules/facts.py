"""The names that a condition may use, and the columns that they stand for in a batch."""

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.errors import suggestion
from streamcs.features.featuriser import layout_of
from streamcs.reading.conditions.grammar import Mistake, Node
from streamcs.reading.conditions.names import Column
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema, source_of
from streamcs.settings import Settings

_OWN = ("amount", "probability", "risk")


class Vocabulary:
    """A name is looked for in the decisions first, so that most rules need nothing more parsed."""

    def __init__(self, schema: Schema, settings: Settings) -> None:
        self.schema, self.decimal, layout = schema, settings.decimal, layout_of(schema)
        self.hasher, self.is_typed = schema.hasher, True
        self._numbers = {name: Column("numbers", at) for at, name in enumerate(layout.numbers)}
        self._numbers[schema.amount] = Column("amount")
        self._keys = {
            **{
                entity[0]: Column("entities", at)
                for at, entity in enumerate(schema.entities)
                if not entity[1:]
            },
            **{name: Column("categories", at) for at, name in enumerate(schema.categories)},
            schema.id: Column("id_hash"),
        }
        self._hindsight = {schema.label, settings.label_time}
        named = (
            *settings.ignore,
            *settings.sensitive,
            *settings.pass_through,
            *filter(None, [settings.currency, settings.incumbent]),
        )
        parts = (source_of(name)[0] for name in (*sum(schema.entities, ()), *named))
        self._fields = {*self._keys, *schema.numbers, *parts} - {*schema.ages, *schema.time, schema.amount}

    def is_number(self, name: Node) -> bool:
        return self._is_own(name) or name.text in self._numbers

    def is_field(self, name: Node) -> bool:
        """Whether it comes in the record, and so has a spelling."""
        return not self._is_own(name) and (
            name.text in self._fields or source_of(name.text)[0] in self._fields
        )

    def number(self, name: Node) -> Column:
        self._check(name)
        return (
            Column(name.text)
            if self._is_own(name)
            else self._numbers.get(name.text, Column("number", name.text))
        )

    def key(self, name: Node) -> Column:
        self._check(name)
        if not self.is_field(name):
            raise Mistake(name.at, f"{name.text!r} is a number, so compare it with one.")
        return self._keys.get(name.text, Column("key", name.text))

    def _is_own(self, name: Node) -> bool:
        """In backticks, `risk` is the user's field of that name."""
        return name.kind == "name" and name.text in _OWN

    def _check(self, name: Node) -> None:
        text = name.text
        if text in self._hindsight or source_of(text)[0] in self._hindsight:
            raise Mistake(name.at, f"{text!r} is not known when a transaction is scored.")
        if text in self.schema.time or text in self.schema.ages:
            instead = "@hour or @weekday" if text in self.schema.time else f"{text}@age"
            raise Mistake(name.at, f"{text!r} is a time. Use {instead}.")
        if self.is_number(name) or self.is_field(name):
            return
        entity = text.rpartition("@")[0]
        if entity not in self.schema.titles and self.is_field(name._replace(text=entity)):
            hint = f" {entity!r} has no history, since it is not among the entities."
        else:
            known = {*_OWN, *self._numbers, *self._fields} - self._hindsight
            hint = suggestion(text, sorted(filter(None, known))) or (
                " Text goes in quotes, and a field must be named in the settings, if only under ignore."
            )
        raise Mistake(name.at, f"There is no field or feature {text!r}.{hint}")


class Facts(dict[Column, Array]):
    """One batch's columns, each worked out when it is first asked for."""

    def __init__(self, vocabulary: Vocabulary, decisions: Decisions, source: pa.StructArray | None) -> None:
        self._vocabulary, self.decisions, self._source = vocabulary, decisions, source

    def __missing__(self, column: Column) -> Array:
        if not isinstance(column.at, str):
            whole = getattr(self.decisions, column.source)
            values = whole if column.at is None else np.ascontiguousarray(whole[:, column.at])
        elif self._source is None:
            raise LookupError(column.at)
        else:
            values = column.read(
                self._source.field(column.at), self._vocabulary.hasher, self._vocabulary.decimal
            )
        return self.setdefault(column, values)
