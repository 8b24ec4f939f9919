"""Lets one of several consoles do a job. A lease ends by itself, in case its holder has died."""

import uuid

from sqlalchemy import delete, select

from streamcs.columns.units import SECOND

from ...timing import wall_time
from .database import Database, replace_rows
from .tables import leases


class Lease:
    """The right to do one job, for a while."""

    def __init__(self, database: Database, name: str, seconds: int) -> None:
        self._database = database
        self._name = name
        self._duration = seconds * SECOND
        self._holder = uuid.uuid4().hex

    def take(self) -> bool:
        """Take it or renew it, unless another holds it."""
        with self._database.writing() as connection:
            now = wall_time()
            held = connection.execute(select(leases).where(leases.c.name == self._name)).first()
            if held and held.holder != self._holder and held.until > now:
                return False
            lease = {"name": self._name, "holder": self._holder, "until": now + self._duration}
            replace_rows(connection, leases, [lease])
            return True

    def give_up(self) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(leases).where(leases.c.holder == self._holder))
