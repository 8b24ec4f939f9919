"""The sets of features that a deployment has run with, so that any worker can read what another made."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from streamcs.columns.container import Format
from streamcs.ensemble.ensemble import check_fits
from streamcs.ensemble.member import Member
from streamcs.ensemble.pruning import pruned
from streamcs.errors import FormatError
from streamcs.features.change import carried_over
from streamcs.features.featuriser import layout_of
from streamcs.schema import Entity, Schema

from .errors import Failure
from .kafka.cluster import Cluster
from .kafka.reader import Reader
from .kafka.topic_names import FEATURES

_log = logging.getLogger(__name__)


class FeatureSet(msgspec.Struct, frozen=True):
    hash_check: str
    amount: str
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    entities: tuple[Entity, ...]
    ages: frozenset[str]
    has_activity: bool

    @classmethod
    def of(cls, schema: Schema) -> "FeatureSet":
        return cls(
            layout_of(schema).hash_check, *(getattr(schema, name) for name in cls.__struct_fields__[1:])
        )

    def as_schema(self, like: Schema) -> Schema:
        return replace(like, **{name: getattr(self, name) for name in self.__struct_fields__[1:]})


FEATURE_SET = Format("feature set", 1, FeatureSet)


class FeatureSets:
    """`schema` is that of the settings. The others are read from the checkpoints topic when they are met."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._topic = cluster, cluster.topics.checkpoints
        self._reader = Reader(cluster, self._topic) if cluster.has(self._topic) else None
        self._stored, self._offset, self._lock = dict[str, Schema](), 0, threading.Lock()
        # Without the topics that came after the first release, a deployment keeps that release's features.
        self.schema = replace(Schema.of(cluster.settings), has_activity=self.is_kept)
        self._twins: dict[str, Schema] = {}
        self._refresh()
        self._add_twin(self.schema)
        self.layout = layout_of(self.schema)
        self.fingerprint = self.layout.fingerprint

    @property
    def is_kept(self) -> bool:
        return self._reader is not None

    def register(self) -> None:
        """A worker does this when it knows that it can carry on from what is stored, and before it writes."""
        if not self.is_kept:
            _log.warning(
                "%s does not exist, or this user may not see it. Until it does, checkpoints expire with the "
                "groups' offsets, the features cannot change, and there are no rules. "
                "Run: streamcs topics create",
                self._topic,
            )
        elif self.fingerprint not in self._stored:
            value, signed = FEATURE_SET.pack(FeatureSet.of(self.schema)), self.schema.signed
            self._cluster.send([(self._topic, value, self.fingerprint.encode(), None, FEATURES)])
            self._refresh()
            if self.schema.signed != signed:
                raise Failure("Another worker has just begun with other features. Start this one again.")

    def find(self, fingerprint: str) -> Schema | None:
        if fingerprint == self.fingerprint:
            return self.schema
        if fingerprint not in self._stored | self._twins:
            self._refresh()
        return self._stored.get(fingerprint) or self._twins.get(fingerprint)

    def require(self, fingerprint: str) -> None:
        if not self.find(fingerprint):
            raise Failure(
                f"The state under the prefix {self._cluster.settings.prefix!r} was built with features that "
                f"{self._topic} has no record of. Run `streamcs topics create`, start a worker once with the "
                "earlier settings, and then change them. Or start a new prefix with `streamcs seed`."
            )

    def carry_over(self, arrays: Mapping[str, Any], fingerprint: str) -> dict[str, Any]:
        if not (former := self.find(fingerprint)):
            raise FormatError("it was made with other features, entities or another hash_key")
        return carried_over(arrays, former, self.schema)

    def fitted(self, member: Member, schema: Schema | None = None) -> Member:
        """Only a member of this deployment's own features may go without some of its inputs."""
        layout = layout_of(schema or self.schema)
        if former := self.find(member.header.fingerprint):
            check_fits(member, layout_of(former))
            member = pruned(member, layout_of(former), layout)
        check_fits(member, layout)
        return member

    def _refresh(self) -> None:
        if not self._reader:
            return
        with self._lock:  # a scorer loads members on another thread
            start, end = max(self._offset, self._reader.starts()[FEATURES]), self._reader.ends()[FEATURES]
            for records in self._reader.read(FEATURES, start, end):
                for record in records:
                    self._add(FEATURE_SET.unpack(record.value)[0])
            self._offset = end

    def _add(self, stored: FeatureSet) -> None:
        own = FeatureSet.of(self.schema)
        if (stored.hash_check, stored.entities[:1]) != (own.hash_check, own.entities[:1]):
            what = "hash_key" if stored.hash_check != own.hash_check else "first entity"
            raise Failure(
                f"The prefix {self._cluster.settings.prefix!r} has run with another {what}, which cannot "
                "change. Restore that setting, or start a new prefix with `streamcs seed`."
            )
        if not self._stored:
            self.schema = replace(self.schema, signed=(stored.numbers, stored.categories))
        schema = stored.as_schema(self.schema)
        self._stored[layout_of(schema).fingerprint] = schema
        self._add_twin(schema)

    def _add_twin(self, schema: Schema) -> None:
        """The same settings on the other side of the upgrade from the first release, which recorded none."""
        twin = replace(schema, has_activity=not schema.has_activity)
        self._twins[layout_of(twin).fingerprint] = twin
