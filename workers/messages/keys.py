"""The keys that keep a card's transactions in one partition."""

from streamcs.reading.values.text import as_key
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema


def plain_keys(rows: Transactions, schema: Schema) -> list[bytes]:
    """As a user would key them: by the first entity, which the source must hold, or else by the id."""
    parts = [as_key(rows.source.field(name)).to_pylist() for entity in schema.entities[:1] for name in entity]
    keys = zip(rows.id.to_pylist(), *parts, strict=True)
    return [("+".join(key) if key and all(key) else id).encode() for id, *key in keys]


def hashed_key(key: int, partitions: int) -> tuple[bytes, int]:
    """The rekeyer's key and partition for this hash."""
    return b"%016x" % key, key % partitions
