"""Reads and writes the models topic. One partition has the catalog, and the other the members' bytes."""

import time
import uuid
from collections.abc import Callable, Mapping
from datetime import timedelta
from itertools import pairwise

import msgspec

from streamcs import limits
from streamcs.ensemble.ensemble import COLD_START, Ensemble
from streamcs.ensemble.member import Member
from streamcs.errors import FormatError
from streamcs.features.featuriser import layout_of
from streamcs.schema import Schema

from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.blobs import Blob, Blobs
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from ..kafka.records import Records
from ..kafka.topic_names import MANIFESTS, MEMBERS
from .catalog import CHALLENGE, MANIFEST, Catalog, Challenge, Manifest, RecordKind

_VERSIONS_ALWAYS_KEPT = 10


class Replaced(Failure):
    """Another trainer has taken the site over, so what this one wrote does not count."""


class Store:
    """The models topic. `catalog` is as of the last `refresh` or `poll`."""

    def __init__(self, cluster: Cluster, beat: Callable[[], None] = lambda: None) -> None:
        topic = cluster.topics.models
        self._reader = Reader(cluster, topic, beat)
        if self._reader.partitions != 2:
            raise Failure(f"The topic {topic} needs 2 partitions: one for manifests and one for members.")
        self._manifests = Blobs(cluster, topic, MANIFESTS, beat)
        self._members = Blobs(cluster, topic, MEMBERS, beat)
        self._offset = self._reader.starts()[MANIFESTS]
        self._is_following = False
        self.catalog = Catalog()

    def refresh(self) -> list[str]:
        """Read the catalog to its end. Returns the site of each record that was refused."""
        end = self._reader.ends()[MANIFESTS]
        self._is_following = False
        refused_sites = []
        for records in self._reader.read(MANIFESTS, self._offset, end):
            refused_sites += self._apply(records)
        self._offset = end
        return refused_sites

    def poll(self, seconds: float = 0) -> list[str]:
        """Take in what comes within this time, which may not be all. It returns what `refresh` does."""
        if not self._is_following:
            self._reader.follow({MANIFESTS: self._offset})
            self._is_following = True
        fetch = self._reader.poll(seconds).get(MANIFESTS)
        if not fetch:
            return []
        self._offset = fetch.end
        return self._apply(fetch.records)

    def _apply(self, records: Records) -> list[str]:
        return [site for record in records if (site := self.catalog.apply(record))]

    def member(self, blob: Blob) -> Member:
        return Member.unpack(self._members.get(blob, limits.MEMBER_BYTES))

    def members(self, manifest: Manifest) -> dict[str, Member]:
        return {name: self.member(blob) for name, blob in manifest.members.items()}

    def start_epoch(self, site: str) -> int:
        """Become the site's one writer. Offsets only grow, so this record's offset serves as the epoch."""
        (epoch,) = self._manifests.write({f"{RecordKind.EPOCH}/{site}/{_unique()}": b"claimed"})
        self.refresh()
        return epoch

    def publish(self, manifest: Manifest, members: Mapping[str, Member]) -> Manifest:
        """Write the members that are new, and then the manifest that names them all."""
        blobs = {}
        for name, member in members.items():
            if len(member.packed) > limits.MEMBER_BYTES:
                raise FormatError(
                    f"the member is larger than {limits.MEMBER_BYTES:,} bytes: lower chunk_size"
                )
            blobs[name] = manifest.members.get(name) or self._members.put(f"member/{name}", member.packed)
        manifest = msgspec.structs.replace(manifest, members=blobs)
        key = f"{RecordKind.MANIFEST}/{manifest.site}/{manifest.version}/{_unique()}"
        self._manifests.write({key: MANIFEST.pack(manifest)})
        self.refresh()
        if key not in self.catalog.manifests[manifest.site]:
            raise Replaced(f"Another trainer is active for the site {manifest.site!r}.")
        return manifest

    def pin(self, site: str, manifest: Manifest | None) -> None:
        """Hold scorers on this manifest. None removes the pin."""
        value = MANIFEST.pack(manifest) if manifest else None
        self._manifests.write({f"{RecordKind.PIN}/{site}": value})

    def set_request(self, site: str, *, is_wanted: bool) -> None:
        """Ask the site's trainer for a member now, or say that it has tried."""
        self._manifests.write({f"{RecordKind.REQUEST}/{site}": b"wanted" if is_wanted else None})
        self.refresh()

    def set_challenge(self, site: str, challenge: Challenge) -> None:
        self._manifests.write({f"{RecordKind.CHALLENGE}/{site}": CHALLENGE.pack(challenge)})

    def prune(self, site: str, retention: timedelta) -> None:
        """Delete what no logged decision can have used: ensembles replaced more than `retention` ago."""
        horizon = time.time() - retention.total_seconds()
        versions = list(self.catalog.versions(site).values())
        with_successors = list(pairwise(versions))[: 1 - _VERSIONS_ALWAYS_KEPT]
        old = {earlier.version for earlier, later in with_successors if later.trained_at < horizon}
        if site in self.catalog.pins:
            old.discard(self.catalog.pins[site].version)
        if old:
            self._delete_versions(site, old)

    def forget(self, site: str) -> None:
        """Delete all that the topic holds for one site. Other sites may share the topic."""
        self._manifests.write({f"{RecordKind.PIN}/{site}": None, f"{RecordKind.CHALLENGE}/{site}": None})
        self._delete_versions(site, {manifest.version for manifest in self.catalog.manifests[site].values()})

    def _delete_versions(self, site: str, versions: set[str]) -> None:
        """Delete these ensembles' manifests, and the members that no other ensemble has."""
        tombstones: dict[str, bytes | None] = {}
        dropped: set[Blob] = set()
        kept: set[Blob] = set()
        for key, manifest in self.catalog.manifests[site].items():
            if manifest.version in versions:
                tombstones[key] = None
                dropped.update(manifest.members.values())
            else:
                kept.update(manifest.members.values())
        self._manifests.write(tombstones)
        for blob in dropped - kept:
            self._members.delete(blob)


def _unique() -> str:
    """A key's last part, so that compaction never replaces one record with another."""
    return uuid.uuid4().hex[:12]


def stored_ensemble(version: str, schema: Schema, features: FeatureSets, store: Store) -> Ensemble | None:
    """The ensemble that made a logged decision, or None if its members are no longer all kept.

    A version names one manifest for each site.
    """
    if version == COLD_START:
        return None
    members: dict[str, Member] = {}
    for site_version in version.split("+"):
        manifest = store.catalog.find(site_version)
        if manifest is None:
            return None
        try:
            for name, member in store.members(manifest).items():
                members[name] = features.fitted(member, schema)
        except FormatError:
            return None
    return Ensemble(members, layout_of(schema), version)
