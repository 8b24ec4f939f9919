"""The numbers under which the index files ids, entities and categories: keyed hashes, with a sign."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import combine
from streamcs.reading.canonical.kinds import canonical
from streamcs.reading.conditions.spellings import usual_spelling
from streamcs.reading.values.text import as_key
from streamcs.schema import Schema


class Entity(NamedTuple):
    """One card, merchant or the like."""

    kind: int  # its position among the schema's entities
    hash: int

    def key(self, schema: Schema) -> int:
        return int(keys_of(schema, schema.titles[self.kind], np.array([self.hash])).item())


def signed(hashes: Array) -> Array:
    return hashes.astype(np.int64)


def unsigned(hashes: list[int]) -> Array:
    return np.array(hashes, np.int64).astype(np.uint64)


def keys_of(schema: Schema, field: str, hashes: Array) -> Array:
    """The field's name is mixed in, so that card 17 and merchant 17 have different keys."""
    return np.asarray(signed(hashes) ^ signed(schema.hasher(pa.array([field]))))


def incident_keys(schema: Schema, ids: Array) -> Array:
    return keys_of(schema, "@incident", ids)


def rule_keys(schema: Schema, names: pa.StringArray) -> Array:
    return keys_of(schema, "@rule", schema.hasher(names))


def rule_key(schema: Schema, name: str) -> int:
    return int(rule_keys(schema, pa.array([name])).item())


def id_hash_of(schema: Schema, text: str) -> int:
    return int(signed(schema.hasher(as_key(pa.array([text])))).item())


def entities_named(schema: Schema, text: str) -> list[Entity]:
    """All that a text may stand for, in any spelling or letter case. A + joins an entity's parts."""
    entities = []
    for kind, fields in enumerate(schema.entities):
        for cased in in_every_case(text):
            parts = [pa.array([part]) for part in cased.split("+", len(fields) - 1)]
            if len(parts) == len(fields):
                as_stored = [
                    canonical(part, schema.kind_of(name)) for name, part in zip(fields, parts, strict=True)
                ]
                for spelled in (as_stored, map(usual_spelling, parts)):
                    entities.append(Entity(kind, signed(combine([*map(schema.hasher, spelled)])).item()))
    return [entity for entity in dict.fromkeys(entities) if entity.hash]


def in_every_case(text: str) -> list[str]:
    """As it was typed first."""
    return list(dict.fromkeys([text, text.lower(), text.upper(), text.capitalize(), text.title()]))
