"""All that the console asks of a source. One that cannot answer raises `Failure` or `InputError`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from streamcs.records.incidents import Incident
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.store.formats import Books

from ...processors.events import ProcessorEvent
from ...rules.change_log import ChangeLog
from ..news import AlertNews, LoggedBatch, News
from ..storage.database import Database
from ..storage.payments import Payment


class DecisionSource(Protocol):
    """What a console follows: a deployment's topics, or a state.

    Its methods are called from several threads.
    """

    name: str

    @property
    def changes_take_effect(self) -> str:
        """When a verdict or a rule does, in words."""

    @property
    def schema(self) -> Schema: ...

    @property
    def settings(self) -> Settings: ...

    def news(self, position: str) -> News:
        """Some of what follows a position that it gave before. A blank one is the start."""

    def alerts(self, position: str) -> AlertNews:
        """Some of those that follow a position that it gave before. Any other stands for about now."""

    def processor_events(self) -> list[ProcessorEvent]:
        """Some that it has not given yet. After a restart or a failure, it gives them all again."""

    def deliver(self, database: Database) -> bool:
        """Pass on some verdicts from the outbox, each once, and remove them. Returns whether it had any."""

    def books(self) -> Books: ...

    def incidents(self) -> list[Incident]:
        """The oldest first."""

    def take_as_expected(self, incident_id: int) -> None: ...

    def decision(self, payment: Payment) -> LoggedBatch | None:
        """A batch of just that one, with its ensemble. None if it is no longer kept."""

    def latest_decisions(self, about: int, log_offsets: Sequence[tuple[int, int]]) -> Iterator[LoggedBatch]:
        """About so many, in each partition's order. The index says at which offsets it found them."""

    @property
    def partitions(self) -> int: ...

    def change_log(self) -> AbstractContextManager[ChangeLog]:
        """The rules and the lists, as they are now."""

    def close(self) -> None: ...
