"""The numbers under which the index files ids, entities and categories: keyed hashes, with a sign."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import combine
from streamcs.reading.conditions.matching import usual_spelling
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


def id_hash_of(schema: Schema, text: str) -> int:
    return int(signed(schema.hasher(as_key(pa.array([text])))).item())


def entities_named(schema: Schema, text: str) -> list[Entity]:
    """All that a text may stand for, as written or in its usual spelling. A + joins an entity's parts."""
    entities = []
    for kind, fields in enumerate(schema.entities):
        parts = pa.array(text.split("+", len(fields) - 1))
        if len(parts) == len(fields):
            for spelled in (as_key(parts), usual_spelling(parts)):
                hashes = np.split(schema.hasher(spelled), len(fields))
                entities.append(Entity(kind, signed(combine(hashes)).item()))
    return list(dict.fromkeys(entities))
