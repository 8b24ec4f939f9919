"""Reads and writes the models topic."""

import time
import uuid
from collections.abc import Callable, Mapping
from datetime import timedelta
from itertools import pairwise

import msgspec

from streamcs import limits
from streamcs.ensemble.member import Member
from streamcs.errors import FormatError

from ..errors import Failure
from ..kafka.blobs import Blob, Blobs
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from ..kafka.topic_names import MANIFESTS, MEMBERS
from .catalog import LINEUP, MANIFEST, Catalog, Lineup, Manifest

_VERSIONS_ALWAYS_KEPT = 10


class Replaced(Failure):
    """Another trainer has claimed the site, so what this one wrote does not count."""


class Store:
    def __init__(self, cluster: Cluster, beat: Callable[[], None] = lambda: None) -> None:
        topic = cluster.topics.models
        self._reader = Reader(cluster, topic, beat)
        if self._reader.partitions != 2:
            raise Failure(f"The topic {topic} needs 2 partitions: one for manifests and one for members.")
        self._manifests, self._members = (Blobs(cluster, topic, at, beat) for at in (MANIFESTS, MEMBERS))
        self.catalog = Catalog()
        self.catalog.offset = self._reader.starts()[MANIFESTS]

    def refresh(self) -> list[str]:
        """Read the catalog to its end. Returns the site of each record that was refused."""
        end, refused = self._reader.ends()[MANIFESTS], list[str]()
        for records in self._reader.read(MANIFESTS, self.catalog.offset, end):
            refused += filter(None, map(self.catalog.apply, records))
        self.catalog.offset = end
        return refused

    def member(self, blob: Blob) -> Member:
        return Member.unpack(self._members.get(blob, limits.MEMBER_BYTES))

    def members(self, manifest: Manifest) -> dict[str, Member]:
        return {name: self.member(blob) for name, blob in manifest.members.items()}

    def claim(self, site: str) -> int:
        """Become the site's one writer. Offsets only grow, so the claim's offset is its epoch."""
        (epoch,) = self._manifests.write({f"claim/{site}/{uuid.uuid4().hex[:12]}": b"claimed"})
        self.refresh()
        return epoch

    def publish(self, manifest: Manifest, members: Mapping[str, Member]) -> Manifest:
        """Write the members that the manifest does not locate yet, and then the manifest that names them."""
        blobs = {}
        for name, member in members.items():
            if len(member.packed) > limits.MEMBER_BYTES:
                raise FormatError(
                    f"the member is larger than {limits.MEMBER_BYTES:,} bytes: lower chunk_size"
                )
            blobs[name] = manifest.members.get(name) or self._members.put(f"member/{name}", member.packed)
        manifest = msgspec.structs.replace(manifest, members=blobs)
        key = f"manifest/{manifest.site}/{manifest.version}/{uuid.uuid4().hex[:12]}"
        self._manifests.write({key: MANIFEST.pack(manifest)})
        self.refresh()
        if key not in self.catalog.manifests[manifest.site]:
            raise Replaced(f"Another trainer is active for the site {manifest.site!r}.")
        return manifest

    def pin(self, site: str, manifest: Manifest | None) -> None:
        self._manifests.write({f"pin/{site}": MANIFEST.pack(manifest) if manifest else None})

    def line_up(self, site: str, lineup: Lineup) -> None:
        self._manifests.write({f"lineup/{site}": LINEUP.pack(lineup)})

    def prune(self, site: str, retention: timedelta) -> None:
        """Delete what no logged decision can have used: ensembles replaced more than `retention` ago."""
        catalog, horizon = self.catalog, time.time() - retention.total_seconds()
        versions = list(catalog.versions(site).values())
        pairs = pairwise(versions[: 1 - _VERSIONS_ALWAYS_KEPT])
        pinned = catalog.pins.get(site)
        old = {earlier.version for earlier, later in pairs if later.trained_at < horizon}
        old -= {pinned and pinned.version}
        if not old:
            return
        dropped = {blob for item in versions if item.version in old for blob in item.members.values()}
        dropped -= {blob for item in versions if item.version not in old for blob in item.members.values()}
        self._manifests.write(
            {key: None for key, item in catalog.manifests[site].items() if item.version in old}
        )
        for blob in dropped:
            self._members.delete(blob)
