"""Single values that the consoles of one database share, such as how far the index has come."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec
from sqlalchemy import Connection, bindparam, select

from .database import replace_rows
from .tables import facts

Value = TypeVar("Value")
_VALUE_OF = select(facts.c.value).where(facts.c.name == bindparam("name"))


@dataclass(frozen=True)
class Fact(Generic[Value]):
    """It is stored as JSON. Until it is, its value is what its type gives with no arguments."""

    name: str
    type: type[Value]

    def get(self, connection: Connection) -> Value:
        stored = connection.scalar(_VALUE_OF, {"name": self.name})
        return self.type() if stored is None else msgspec.json.decode(stored, type=self.type)

    def put(self, connection: Connection, value: Value) -> None:
        replace_rows(connection, facts, [{"name": self.name, "value": msgspec.json.encode(value).decode()}])


# Why each of the follower's jobs is failing, if it is. Every page shows it.
TROUBLE = Fact("trouble", dict[str, str])
