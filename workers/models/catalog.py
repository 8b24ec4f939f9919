"""What the models topic says, read in order. Every reader reaches the same answer."""

from collections import defaultdict

import msgspec

from streamcs.columns.container import Format
from streamcs.errors import FormatError

from ..kafka.blobs import Blob
from ..kafka.records import Record


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Names a site's members. Publishing one is the trainer's checkpoint."""

    site: str
    version: str = ""  # of the ensemble; it stays when only the checkpoint moves
    fingerprint: str
    members: dict[str, Blob] = {}
    trained_at: float = 0
    epoch: int = 0  # the offset of its writer's claim
    chunks: int = 0  # full chunks so far
    rows: int = 0  # examples read so far
    # For each labelled partition: the next offset, and how many of that message's rows are already used.
    offsets: list[tuple[int, int]] = []
    # The trainer's memory, in the site's own state topic, as of the first manifest that names it.
    state: Blob | None = None


MANIFEST = Format("manifest", 1, Manifest)


class Lineup(msgspec.Struct, frozen=True):
    """The site that a site's scorers alert from, and one that they judge beside it."""

    leader: str
    challenger: str | None = None

    @property
    def contest(self) -> str:
        return f"{self.challenger} against {self.leader}"


LINEUP = Format("lineup", 1, Lineup)


class Catalog:
    """Keys are `claim/SITE/…`, `manifest/SITE/…`, `pin/SITE` and `lineup/SITE`. A pin is a manifest too."""

    def __init__(self) -> None:
        self.manifests: dict[str, dict[str, Manifest]] = defaultdict(dict)  # by site and key, oldest first
        self.pins: dict[str, Manifest] = {}
        self._lineups: dict[str, Lineup] = {}
        self.epochs: dict[str, int] = defaultdict(int)
        self.unreadable: dict[str, str] = {}  # why a site's latest record was refused
        self.offset = 0

    def apply(self, record: Record) -> str | None:
        """Returns the record's site if the record was refused."""
        key: str = (record.key or b"").decode(errors="replace")
        kind, site = f"{key}/".split("/")[:2]
        if kind == "claim":
            self.epochs[site] = record.offset
        elif record.value is None:
            self.pins.pop(site, None) if kind == "pin" else self.manifests[site].pop(key, None)
        elif kind in ("manifest", "pin", "lineup"):
            try:
                if kind == "lineup":
                    self._lineups[site] = LINEUP.unpack(record.value)[0]
                    return None
                manifest, _ = MANIFEST.unpack(record.value)
            except FormatError as error:
                self.unreadable[site] = str(error)
                return site
            if kind == "pin":
                self.pins[site] = manifest
            elif manifest.epoch >= self.epochs[site]:  # otherwise a replaced trainer wrote it
                self.manifests[site][key] = manifest
                self.unreadable.pop(site, None)
        return None

    def lineup(self, site: str) -> Lineup:
        return self._lineups.get(site) or Lineup(site)

    def latest(self, site: str) -> Manifest | None:
        return next(reversed(self.manifests[site].values()), None)

    def versions(self, site: str) -> dict[str, Manifest]:
        """The site's ensembles, oldest first."""
        return {manifest.version: manifest for manifest in self.manifests[site].values() if manifest.members}

    def find(self, version: str) -> Manifest | None:
        return self.versions(version.rpartition("-")[0]).get(version)
