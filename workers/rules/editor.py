"""Publishes rules, changes lists, and rolls either back. A rollback is one more change."""

from streamcs.errors import FormatError, InputError, suggestion
from streamcs.rules.facts import Vocabulary
from streamcs.rules.lists import Entries
from streamcs.rules.rule_file import RuleFile
from streamcs.rules.rulebook import Rulebook

from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from ..timing import wall_time
from .changes import Assembler, Change, Head, Published


class Editor:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._reader = cluster, Reader(cluster, cluster.topics.rules)
        self.features, self._offset = FeatureSets(cluster), 0
        self._assembler, self.published = Assembler(self.features.layout.hash_check), Published()
        self.history: list[Change | FormatError] = []
        self._read_until(self._reader.ends()[0])

    def rulebook(self, file: RuleFile, mistakes: list[str] | None = None) -> Rulebook:
        vocabulary = Vocabulary(self.features.schema, self._cluster.settings)
        return file.rulebook(vocabulary, self.published.lists, mistakes)

    def publish(self, file: RuleFile, restores: int | None = None) -> int:
        self.rulebook(file)
        return self._write(None, file.text, None, restores)

    def change(self, name: str, entries: Entries, restores: int | None = None) -> int:
        return self._write(name, "", entries, restores)

    def replace(self, name: str, entries: Entries, restores: int | None = None) -> int:
        return self.change(name, self.published.lists.difference(name, entries, wall_time()), restores)

    def roll_back(self, name: str | None, version: int | None) -> tuple[int, int]:
        """A list, or else the rules. Returns the version that came back, and the new one."""
        if version is None:
            changes = {at: one.head for at, one in self.changes().items() if one.head.list == name}
            # After a rollback, the next goes further back.
            while changes and (restored := changes[max(changes)].restores) is not None:
                changes = {at: head for at, head in changes.items() if at <= restored}
            if not changes:
                raise Failure("There is no earlier version to go back to.")
            version = max(changes.keys() - {max(changes)}, default=0)
        earlier = self.as_of(version)
        if name is None:
            return version, self.publish(RuleFile(f"version {version}", earlier.text), version)
        return version, self.replace(name, earlier.lists.entries(name), version)

    def as_of(self, version: int) -> Published:
        if not 0 <= version <= len(self.history):
            raise InputError(f"There is no version {version}. See: streamcs rules history")
        published = Published()
        for change in self.history[:version]:
            published.apply(change)
        return published

    def changes(self) -> dict[int, Change]:
        return {at: one for at, one in enumerate(self.history, 1) if isinstance(one, Change)}

    def existing(self, name: str) -> str:
        if name not in self.published.lists:
            raise InputError(f"There is no list {name!r}.{suggestion(name, self.published.lists)}")
        return name

    def _write(self, name: str | None, text: str, entries: Entries | None, restores: int | None) -> int:
        head = Head(
            at=wall_time(),
            hash_check=self.features.layout.hash_check,
            list=name,
            text=text,
            restores=restores,
        )
        offsets = self._cluster.send(Change(head, entries).messages(self._reader.topic))
        self._read_until(offsets[-1] + 1)
        return self.published.version

    def _read_until(self, end: int) -> None:
        for records in self._reader.read(0, self._offset, end):
            for change in self._assembler.changes(records):
                self.history.append(change)
                self.published.apply(change)
        self._offset = end
