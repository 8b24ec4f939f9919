"""What people leave in a state for whoever runs it: verdicts, rules and lists, a pin, and requests.

None of it belongs to a run, so it can be written while a run or a server has the state, and no save loses it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.errors import FormatError
from streamcs.rules.changes import Head, PublishedRules, RuleChange
from streamcs.rules.lists import ListEntries
from streamcs.store.database import Database
from streamcs.store.formats import Period


class Verdicts(NamedTuple):
    """The latest verdict on each of some ids."""

    id_hash: Array
    verdict: Array
    amount: Array  # of the payment that was judged, or NaN if that is not on record
    last_number: int


class Inbox:
    """Reads and writes those, by one connection."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def give_verdicts(self, verdicts: Iterable[tuple[int, int, float | None]]) -> None:
        """Each is the signed hash of an id, a `Verdict` and an amount. One that stands already is no news."""
        with self._database.writing():
            for id, verdict, amount in verdicts:
                if self._database.value("SELECT verdict FROM verdicts WHERE id = ?", id) != verdict:
                    self._database.put("verdicts", [(None, id, verdict, amount)])

    def verdicts(self, after: int = 0) -> Verdicts:
        query = "SELECT number, id, verdict, amount FROM verdicts WHERE number > ? ORDER BY number"
        rows = self._database.rows(query, after)
        numbers, ids, verdicts, amounts = zip(*rows, strict=True) if rows else [()] * 4
        id_hash = np.array(ids, np.int64).view(np.uint64)
        return Verdicts(
            id_hash, np.array(verdicts, np.int8), np.array(amounts, float), max(after, *numbers, 0)
        )

    @property
    def last_verdict(self) -> int:
        return int(self._database.value("SELECT max(number) FROM verdicts") or 0)

    def rule_changes(self, hash_check: str, after: int = 0) -> list[RuleChange | FormatError]:
        """Those that follow a version, with an error in the place of one that cannot be used."""
        rows = self._database.rows("SELECT data FROM rule_changes WHERE version > ? ORDER BY version", after)
        return [RuleChange.read(data, hash_check) for (data,) in rows]

    def publish(self, changes: Iterable[RuleChange]) -> list[int]:
        """Returns their versions."""
        with self._database.writing():
            last = self._database.value("SELECT max(version) FROM rule_changes") or 0
            rows = [(version, change.packed) for version, change in enumerate(changes, last + 1)]
            self._database.put("rule_changes", rows)
        return [version for version, _ in rows]

    def revert(self, versions: Sequence[int]) -> list[int]:
        """Publish the opposite of one run's changes, but leave whatever has been changed again since."""
        if not versions:
            return []
        first = self._database.value("SELECT data FROM rule_changes WHERE version = ?", versions[0])
        history = self.rule_changes(RuleChange.unpack(first).head.hash_check)
        opposites = []
        for version in sorted(versions, reverse=True):
            change = history[version - 1]
            if isinstance(change, RuleChange):
                later = [one for one in history[max(versions) :] if isinstance(one, RuleChange)]
                opposites += _opposite(change, PublishedRules(history[: version - 1]), later)
        return self.publish(opposites)

    def say_is_expected(self, incident_id: int) -> None:
        with self._database.writing():
            self._database.put("expected", [(None, incident_id)])

    def expected_incidents(self) -> list[int]:
        """Those that no save includes yet."""
        return [id for (id,) in self._database.rows("SELECT incident FROM expected ORDER BY number")]

    def forget_expected(self, incident_ids: Iterable[int]) -> None:
        with self._database.writing():
            for id in incident_ids:
                self._database.rows("DELETE FROM expected WHERE incident = ?", id)

    @property
    def pin(self) -> Period | None:
        """The ensemble that scores in the place of the latest."""
        stored = self._database.fact("pin")
        return msgspec.convert(stored, Period) if stored else None

    def set_pin(self, pin: Period | None) -> None:
        self._database.set_fact("pin", pin)

    @property
    def wants_a_member(self) -> bool:
        return bool(self._database.fact("wants a member"))

    def set_wants_a_member(self, is_wanted: bool) -> None:
        self._database.set_fact("wants a member", is_wanted)


def _opposite(change: RuleChange, before: PublishedRules, later: list[RuleChange]) -> list[RuleChange]:
    name = change.head.list
    later = [one for one in later if one.head.list == name]
    head = Head(at=0, hash_check=change.head.hash_check, list=name, reason="streamcs undo")
    if name is None:
        return [] if later else [RuleChange(msgspec.structs.replace(head, text=before.text))]
    changed_since = ListEntries.concat([ListEntries.none(), *(one.entries for one in later if one.entries)])
    keys = np.setdiff1d((change.entries or ListEntries.none()).key, changed_since.key)
    windows = before.lists.windows(name, keys)
    return [RuleChange(head, ListEntries(keys, windows["since"], windows["until"]))]
