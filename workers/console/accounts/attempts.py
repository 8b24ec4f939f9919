"""Slows down the guessing of passwords, both at one name and from one address."""

import math

from sqlalchemy import Connection, delete, select, update

from streamcs.columns.units import HOUR, SECOND

from ...timing import wall_time
from ..storage.database import replace_rows
from ..storage.tables import sign_in_attempts
from .people import digest, usual_name

_FREE_AT_A_NAME = 3
_FREE_FROM_AN_ADDRESS = 20  # a whole office may have one
_LONGEST_WAIT_SECONDS = 300
_FORGOTTEN_AFTER = HOUR


class Attempt:
    """One try at signing in.

    It counts as a failure until it has succeeded, so that many at once gain nothing.
    """

    def __init__(self, name: str, address: str) -> None:
        # Digests, since people type their passwords into the wrong field.
        self._name_key = digest(f"name {usual_name(name)}")
        self._address_key = digest(f"address {address}")

    def begin(self, connection: Connection) -> int:
        """Returns zero if it may go ahead, and otherwise the seconds to wait. Each failure doubles them."""
        now = wall_time()
        table = sign_in_attempts
        connection.execute(delete(table).where(table.c.at < now - _FORGOTTEN_AFTER))
        free = {self._name_key: _FREE_AT_A_NAME, self._address_key: _FREE_FROM_AN_ADDRESS}
        failures = dict.fromkeys(free, 0)
        allowed_at = now
        for earlier in connection.execute(select(table).where(table.c.key.in_(list(free)))):
            failures[earlier.key] = earlier.failures
            if earlier.failures >= free[earlier.key]:
                seconds = min(2 ** (1 + earlier.failures - free[earlier.key]), _LONGEST_WAIT_SECONDS)
                allowed_at = max(allowed_at, earlier.at + seconds * SECOND)
        if allowed_at > now:
            return math.ceil((allowed_at - now) / SECOND)
        replace_rows(
            connection, table, [{"key": key, "failures": failures[key] + 1, "at": now} for key in free]
        )
        return 0

    def succeed(self, connection: Connection) -> None:
        table = sign_in_attempts
        connection.execute(delete(table).where(table.c.key == self._name_key))
        connection.execute(
            update(table).where(table.c.key == self._address_key).values(failures=table.c.failures - 1)
        )
