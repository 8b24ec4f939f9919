"""Repeats some jobs in the background, in whichever of the consoles that share a database holds a lease."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from streamcs.errors import FormatError, InputError

from ..errors import Failure
from .storage.database import TROUBLE, Database
from .storage.leases import Lease

_log = logging.getLogger(__name__)
_LEASE_SECONDS = 6
_SECONDS_AFTER_A_FAILURE = 1
Job = Callable[[], float]  # it does a little, and returns the seconds to rest


class Jobs:
    """Each job has a thread, so that one that waits for Kafka or a receiver holds up no other."""

    def __init__(
        self,
        database: Database,
        lease: str,
        jobs: Mapping[str, Job],
        on_losing_the_lease: Callable[[], None] = lambda: None,
    ) -> None:
        self._database = database
        self._lease = Lease(database, lease, _LEASE_SECONDS)
        self._jobs = jobs
        self._on_losing_the_lease = on_losing_the_lease
        self._has_lease = threading.Event()
        self._stopping = threading.Event()
        self._noted: dict[str, str | None] = {}  # each job's trouble, as the database has it

    def start(self) -> None:
        threading.Thread(target=self._keep_lease, daemon=True, name="lease").start()
        for name, job in self._jobs.items():
            threading.Thread(target=self._repeat, args=(name, job), daemon=True, name=name).start()

    def stop(self) -> None:
        """A job may be cut short anywhere, so this does not wait for them."""
        self._stopping.set()
        with suppress(SQLAlchemyError):
            self._lease.give_up()

    def _keep_lease(self) -> None:
        while not self._stopping.is_set():
            has_lease = False
            try:
                has_lease = self._lease.take()
            except SQLAlchemyError as error:
                _log.error("The database does not answer (%s).", type(error).__name__)
            if has_lease:
                self._has_lease.set()
            else:
                self._has_lease.clear()
                self._noted.clear()
                self._on_losing_the_lease()
            self._stopping.wait(_LEASE_SECONDS / (3 if has_lease else 6))

    def _repeat(self, name: str, job: Job) -> None:
        while not self._stopping.is_set():
            if not self._has_lease.wait(1):
                continue
            seconds: float = _SECONDS_AFTER_A_FAILURE
            trouble = None
            try:
                seconds = job()
            except (Failure, FormatError, InputError) as error:
                trouble = str(error)
            except SQLAlchemyError as error:  # which `_keep_lease` logs, if it lasts
                trouble = f"The console's {name} cannot use the database ({type(error).__name__})."
            except Exception:
                _log.exception("The console's %s failed, and is tried again.", name)
                trouble = f"The console's {name} fails. Its log says why."
            with suppress(SQLAlchemyError):
                if self._noted.get(name, "") != trouble:
                    self._note(name, trouble)
                    self._noted[name] = trouble
            self._stopping.wait(seconds)

    def _note(self, job: str, trouble: str | None) -> None:
        with self._database.reading() as connection:
            if TROUBLE.get(connection).get(job) == trouble:
                return
        _log.warning("The console's %s: %s", job, trouble or "it works again.")
        with self._database.writing() as connection:
            others = {name: text for name, text in TROUBLE.get(connection).items() if name != job}
            TROUBLE.put(connection, others | {job: trouble} if trouble else others)
