"""Publishes rules, changes lists, and rolls either back. A rollback is one more change."""

from collections.abc import Collection
from typing import NamedTuple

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


class RolledBack(NamedTuple):
    restored: int  # the version that came back
    version: int  # the new one


class Editor:
    """Reads the whole rules topic, and writes changes to it. A write returns the new version."""

    def __init__(self, cluster: Cluster) -> None:
        self.features = FeatureSets(cluster)
        self.cluster = cluster
        self.published = Published()
        self.history: list[Change | FormatError] = []
        self._assembler = Assembler(self.features.layout.hash_check)
        self._reader = Reader(cluster, cluster.topics.rules)
        self._offset = 0
        self._read_until(self._reader.ends()[0])

    def rulebook(
        self, file: RuleFile, mistakes: list[str] | None = None, text_fields: Collection[str] = ()
    ) -> Rulebook:
        """These rules, with the published lists."""
        vocabulary = Vocabulary(self.features.schema, self.cluster.settings, text_fields)
        return file.rulebook(vocabulary, self.published.lists, mistakes)

    def publish(self, file: RuleFile, text_fields: Collection[str] = ()) -> int:
        if not self.rulebook(file, text_fields=text_fields).rules:
            raise InputError(
                f"{file.name} has no rule, so it would turn all rules off. "
                f"For that: streamcs rules rollback 0"
            )
        return self._write(text=file.text)

    def change(self, name: str, entries: Entries) -> int:
        return self._write(list_name=name, entries=entries)

    def replace(self, name: str, entries: Entries, restores: int | None = None) -> int:
        """Make a list hold just these entries."""
        difference = self.published.lists.difference(name, entries, wall_time())
        return self._write(list_name=name, entries=difference, restores=restores)

    def roll_back(self, name: str | None, version: int | None) -> RolledBack:
        """Put a list, or else the rules, back as they were at a version, or before their last change."""
        if version is None:
            version = self._version_before_last_change(name)
        earlier = self.as_of(version)
        if name is not None:
            return RolledBack(version, self.replace(name, earlier.lists.entries(name), restores=version))
        self.rulebook(RuleFile(f"version {version}", earlier.text))  # which today's settings must still serve
        return RolledBack(version, self._write(text=earlier.text, restores=version))

    def as_of(self, version: int) -> Published:
        if not 0 <= version <= len(self.history):
            raise InputError(f"There is no version {version}. See: streamcs rules history")
        published = Published()
        for change in self.history[:version]:
            published.apply(change)
        return published

    def changes(self) -> dict[int, Change]:
        """Every change that can be read, by its version."""
        numbered = enumerate(self.history, 1)
        return {version: change for version, change in numbered if isinstance(change, Change)}

    def existing(self, name: str) -> str:
        """The name, if there is such a list."""
        if name not in self.published.lists:
            raise InputError(f"There is no list {name!r}.{suggestion(name, self.published.lists)}")
        return name

    def _version_before_last_change(self, name: str | None) -> int:
        """Changes that were rolled back do not count, so each rollback goes further back."""
        heads = {
            version: change.head for version, change in self.changes().items() if change.head.list == name
        }
        versions = list(heads)
        while versions and (restored := heads[versions[-1]].restores) is not None:
            versions = [version for version in versions if version <= restored]
        if not versions:
            raise Failure("There is no earlier version to go back to.")
        return versions[-2] if len(versions) > 1 else 0

    def _write(
        self,
        *,
        text: str = "",
        list_name: str | None = None,
        entries: Entries | None = None,
        restores: int | None = None,
    ) -> int:
        hash_check = self.features.layout.hash_check
        head = Head(at=wall_time(), hash_check=hash_check, list=list_name, text=text, restores=restores)
        offsets = self.cluster.send(Change(head, entries).messages(self._reader.topic))
        self._read_until(offsets[-1] + 1)
        return self.published.version

    def _read_until(self, end: int) -> None:
        for records in self._reader.read(0, self._offset, end):
            for change in self._assembler.changes(records):
                self.history.append(change)
                self.published.apply(change)
        self._offset = end
