"""The keys that keep a card's transactions in one partition."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.reading.canonical.kinds import canonical
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema


class Routing(NamedTuple):
    key: bytes
    partition: int | None  # None leaves it to the producer's hash of the key


def routings(rows: Transactions, schema: Schema, partitions: int, *, has_rekeyer: bool) -> list[Routing]:
    """How to send transactions so that they join those of the same card that are in the topic already.

    Their source must hold the fields of the first entity.
    """
    if not has_rekeyer:
        return [Routing(key, None) for key in plain_keys(rows, schema)]
    first_entity = rows.entities[:, 0]
    keys, targets = hashed_keys(np.where(first_entity, first_entity, rows.id_hash), partitions)
    return [Routing(*routing) for routing in zip(keys.to_pylist(), targets.tolist(), strict=True)]


def plain_keys(rows: Transactions, schema: Schema) -> list[bytes]:
    """As a user would key them: by the first entity, or by the id where that is blank."""
    first_entity = schema.entities[0] if schema.entities else ()
    columns = [canonical(rows.source.field(name), schema.kind_of(name)).to_pylist() for name in first_entity]
    keys = []
    for id, *parts in zip(rows.id.to_pylist(), *columns, strict=True):
        has_entity = bool(parts) and all(parts)
        keys.append("+".join(parts) if has_entity else id)
    return [key.encode() for key in keys]


def hashed_keys(hashes: Array, partitions: int) -> tuple[pa.BinaryArray, Array]:
    """The keys and partitions that the rekeyer gives transactions whose first entities have these hashes."""
    in_hex = hashes.astype(">u8").tobytes().hex().encode()
    keys = pa.array(np.frombuffer(in_hex, "S16"), pa.binary())
    return keys, (hashes % np.uint64(partitions)).astype(np.int64)
