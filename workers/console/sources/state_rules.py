"""The change log of a state, which has the rules and lists in force. Their history is in a file by it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from streamcs.columns.container import Format
from streamcs.columns.units import NEVER
from streamcs.errors import FormatError, InputError
from streamcs.output import create
from streamcs.rules.lists import Lists
from streamcs.rules.rule_file import RuleFile
from streamcs.store.state import State

from ...rules.change_log import ChangeLog
from ...rules.changes import Head, RuleChange

RULE_HISTORY = Format("rule history", 1, type(None))


class StateChangeLog(ChangeLog):
    """Publishes rules and lists into a state, and keeps their history."""

    def __init__(self, state: State, state_path: Path, save: Callable[[State], None]) -> None:
        super().__init__(state.schema, state.settings)
        self._state = state
        self._save = save
        self._path = state_path.with_name(f"{state_path.name}.rules")
        for change in self._read():
            if change.head.hash_check == self.schema.hasher.check:
                self._take_in(change)
        for change in self._changes_made_outside():
            self._take_in(change)

    def now(self) -> int:
        return self._state.clock.now

    def _store(self, change: RuleChange) -> None:
        """The state goes first. If the history is then not written, the change counts as made outside."""
        self._take_in(change)
        self._state.engine.rulebook = self.rulebook(RuleFile("the rules", self.published.text))
        self._save(self._state)
        self._write_history()

    def _changes_made_outside(self) -> list[RuleChange]:
        """As by `streamcs score --rules` or `streamcs undo`. When they were made is not known."""
        rulebook = self._state.engine.rulebook
        text = rulebook.text if rulebook else ""
        lists = rulebook.lists if rulebook else Lists()
        hash_check = self.schema.hasher.check
        changes = []
        for name in sorted({*lists, *self.published.lists}):
            difference = self.published.lists.difference(name, lists.entries(name), now=-NEVER)
            if len(difference) or name not in self.published.lists:
                changes.append(RuleChange(Head(at=0, hash_check=hash_check, list=name), difference))
        if text != self.published.text:
            changes.append(RuleChange(Head(at=0, hash_check=hash_check, text=text)))
        return changes

    def _read(self) -> list[RuleChange]:
        if not self._path.exists():
            return []
        try:
            _, arrays = RULE_HISTORY.unpack(self._path.read_bytes())
            return [RuleChange.unpack(packed.tobytes()) for packed in arrays.values()]
        except FormatError as error:
            raise InputError(f"Cannot use {self._path}: {error}.") from None

    def _write_history(self) -> None:
        changes = self.changes().items()
        arrays = {str(version): np.frombuffer(change.packed, np.uint8) for version, change in changes}
        with create(self._path, "wb", is_private=True) as file:
            file.write(RULE_HISTORY.pack(None, arrays))
