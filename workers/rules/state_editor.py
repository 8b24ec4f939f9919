"""The change log of a local state, which is a table in its database."""

from streamcs.rules.changes import RuleChange
from streamcs.store import loading
from streamcs.store.database import Database
from streamcs.store.inbox import Inbox

from .change_log import ChangeLog


class StateEditor(ChangeLog):
    """Reads a state's rules and lists, and publishes changes to them, whoever is running it."""

    def __init__(self, database: Database, hash_key: str | None) -> None:
        self.head = loading.current_run(database).head
        settings = loading.settings_of(self.head, hash_key)
        super().__init__(loading.schema_of(self.head, settings), settings)
        self._database = database
        self._inbox = Inbox(database)
        self.refresh()

    def now(self) -> int:
        return super().now() if self.head.is_served else self.head.clock[0]

    def refresh(self) -> None:
        """Read what others have published since."""
        for change in self._inbox.rule_changes(self.schema.hasher.check, after=len(self.history)):
            self._take_in(change)

    def _store(self, change: RuleChange) -> None:
        with self._database.writing():
            self._inbox.publish([change])
            self.refresh()
