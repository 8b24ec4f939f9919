"""Kafka clients for one purpose, so that a slow one holds up no other."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from streamcs.errors import InputError

from ...errors import Failure, Unreachable
from ...kafka.cluster import Cluster
from ...kafka.errors import KafkaError, is_fatal
from ...settings import WorkerSettings

Clients = TypeVar("Clients")
_SECONDS_TO_WAIT = 10


class Link(Generic[Clients]):
    """Holds the Kafka clients for one of the console's jobs.

    They are made when first needed, used by one thread at a time, and made again after a failure.
    """

    def __init__(self, settings: WorkerSettings, connect: Callable[[Cluster], Clients]) -> None:
        self._settings = settings
        self._connect = connect
        self._turn = threading.Lock()
        self._cluster: Cluster | None = None
        self._clients: Clients | None = None

    @contextmanager
    def use(self) -> Iterator[Clients]:
        if not self._turn.acquire(timeout=_SECONDS_TO_WAIT):
            raise Unreachable("Kafka is slow to answer. Try again soon.")
        try:
            if self._clients is None:
                self.close()
                self._cluster = Cluster(self._settings)
                self._clients = self._connect(self._cluster)
            yield self._clients
        except InputError:  # a person's mistake, which leaves the clients as they were
            raise
        except KafkaError as error:
            self.close()
            if is_fatal(error):
                raise Failure(f"Kafka refuses the console: {error}. See docs/security.md.") from None
            raise Unreachable(f"Kafka does not answer ({type(error).__name__}).") from None
        except Exception:
            self.close()
            raise
        finally:
            self._turn.release()

    def close(self) -> None:
        self._clients = None
        if self._cluster:
            self._cluster.close()
