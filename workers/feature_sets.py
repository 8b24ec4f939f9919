"""The sets of features that a deployment has run with, so that any worker can read what another made.

Whatever is stored names its features by a fingerprint. The checkpoints topic says what each stands for.
"""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import msgspec

from streamcs.columns.container import Format
from streamcs.ensemble.ensemble import check_fits
from streamcs.ensemble.member import Member
from streamcs.ensemble.pruning import pruned
from streamcs.errors import FormatError
from streamcs.features.change import carried_over
from streamcs.features.featuriser import layout_of
from streamcs.intake.hash_key import with_stored_key
from streamcs.schema import Entity, Link, Schema

from .deployment_key import has_stored_work, with_first_key
from .errors import Failure
from .kafka.cluster import Cluster, Message
from .kafka.reader import Reader
from .kafka.topic_names import FEATURES
from .settings import WorkerSettings

_WAYS_OUT = "seed a new prefix, or run `streamcs seed --start-over`"


class FeatureSet(msgspec.Struct, frozen=True):
    """The part of a schema that decides its features, as it is stored."""

    hash_check: str
    amount: str
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    entities: tuple[Entity, ...]
    ages: frozenset[str]
    has_activity: bool
    links: tuple[Link, ...] = ()

    @classmethod
    def of(cls, schema: Schema) -> Self:
        return cls(
            hash_check=layout_of(schema).hash_check,
            amount=schema.amount,
            numbers=schema.numbers,
            categories=schema.categories,
            entities=schema.entities,
            ages=schema.ages,
            has_activity=schema.has_activity,
            links=schema.links,
        )

    def as_schema(self, like: Schema) -> Schema:
        """A schema with these features, and otherwise like the given one."""
        features = msgspec.structs.asdict(self)
        del features["hash_check"]
        return replace(like, **features)


FEATURE_SET = Format("feature set", 2, FeatureSet)


class FeatureSets:
    """Today's features, in `schema`, `layout` and `fingerprint`, and a way to find earlier ones.

    Where `hash_key` is not set, making one finds the deployment's key, and puts it in `cluster.settings`.
    """

    def __init__(self, cluster: Cluster, *, finds_key: bool = True) -> None:
        self._cluster = cluster
        self._reader = Reader(cluster, cluster.topics.checkpoints)
        self._offset = 0
        self._lock = threading.Lock()  # a scorer loads members on another thread
        self._stored: dict[str, Schema] = {}  # both by fingerprint
        self._of_first_release: dict[str, Schema] = {}
        stored = self._read_new()
        if finds_key and not cluster.settings.hash_key:
            cluster.settings = self._settings_with_key(stored)
        self.schema = Schema.of(cluster.settings)
        for feature_set in stored:
            self._add(feature_set)
        self._add_first_release_form(self.schema)
        self.layout = layout_of(self.schema)
        self.fingerprint = self.layout.fingerprint

    def register(self) -> None:
        """Store today's features. A worker does this before it first writes anything else."""
        if self.fingerprint in self._stored:
            return
        signed_before = self.schema.signed
        value = FEATURE_SET.pack(FeatureSet.of(self.schema))
        self._cluster.send(
            [Message(self._reader.topic, value, self.fingerprint.encode(), partition=FEATURES)]
        )
        self._refresh()
        if self.schema.signed != signed_before:
            raise Failure("Another worker has just begun with other features. Start this one again.")

    def find(self, fingerprint: str) -> Schema | None:
        """The schema that a fingerprint stands for, if this deployment has ever had it."""
        if fingerprint == self.fingerprint:
            return self.schema
        if fingerprint not in self._stored and fingerprint not in self._of_first_release:
            self._refresh()
        return self._stored.get(fingerprint) or self._of_first_release.get(fingerprint)

    def require(self, fingerprint: str) -> None:
        if not self.find(fingerprint):
            raise Failure(
                f"The state under the prefix {self._cluster.settings.prefix!r} was built with features that "
                f"{self._reader.topic} has no record of. Start a worker once with the earlier settings, and "
                f"then change them. Or {_WAYS_OUT}."
            )

    def carry_over(self, arrays: Mapping[str, Any], fingerprint: str) -> dict[str, Any]:
        """A snapshot's arrays, rearranged from the features that it was made with to today's."""
        former = self.find(fingerprint)
        if not former:
            raise FormatError("it was made with other features, entities or another hash_key")
        return carried_over(arrays, former, self.schema)

    def fitted(self, member: Member, schema: Schema | None = None) -> Member:
        """The member, checked against today's features or those of `schema`.

        A member that this deployment trained may go without inputs that have since been dropped.
        """
        layout = layout_of(schema or self.schema)
        former = self.find(member.header.fingerprint)
        if former:
            check_fits(member, layout_of(former))
            member = pruned(member, layout_of(former), layout)
        check_fits(member, layout)
        return member

    def _settings_with_key(self, stored: list[FeatureSet]) -> WorkerSettings:
        """This may add to `stored`."""
        if not stored:
            has_work = has_stored_work(self._cluster)
            stored += self._read_new()  # today's workers store their features before any work
            if not stored:
                return with_first_key(self._cluster, is_from_earlier_release=has_work)
        return with_stored_key(self._cluster.settings, stored[0].hash_check)

    def _refresh(self) -> None:
        with self._lock:
            for stored in self._read_new():
                self._add(stored)

    def _read_new(self) -> list[FeatureSet]:
        start = max(self._offset, self._reader.starts()[FEATURES])
        end = self._reader.ends()[FEATURES]
        found = []
        for records in self._reader.read(FEATURES, start, end):
            found += [FEATURE_SET.unpack(record.value)[0] for record in records]
        self._offset = end
        return found

    def _add(self, stored: FeatureSet) -> None:
        own = FeatureSet.of(self.schema)
        if stored.hash_check != own.hash_check:
            raise self._cannot_change("hash_key")
        if stored.entities[:1] != own.entities[:1]:
            raise self._cannot_change("first entity")
        if not self._stored:  # signatures keep to the fields that the deployment began with
            self.schema = replace(self.schema, signed=(stored.numbers, stored.categories))
        schema = stored.as_schema(self.schema)
        self._stored[layout_of(schema).fingerprint] = schema
        self._add_first_release_form(schema)

    def _add_first_release_form(self, schema: Schema) -> None:
        """Release 0.1 stored no feature set, and had no velocity for shared entities. So that its data
        opens, each schema is known both with that velocity and without."""
        other_form = replace(schema, has_activity=not schema.has_activity)
        self._of_first_release[layout_of(other_form).fingerprint] = other_form

    def _cannot_change(self, setting: str) -> Failure:
        return Failure(
            f"The prefix {self._cluster.settings.prefix!r} has run with another {setting}, which cannot "
            f"change. Restore that setting, {_WAYS_OUT}."
        )
