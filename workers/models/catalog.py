"""What the models topic says, read in order. Every reader reaches the same answer."""

from collections import defaultdict
from enum import StrEnum

import msgspec

from streamcs.columns.container import Format
from streamcs.errors import FormatError

from ..kafka.blobs import Blob
from ..kafka.records import Record


class RecordKind(StrEnum):
    """The kinds of record in the catalog. A record's key starts with KIND/SITE."""

    EPOCH = "claim"  # a writer has taken the site over
    MANIFEST = "manifest"
    PIN = "pin"  # a manifest that scorers use in place of the latest
    CHALLENGE = "lineup"
    REQUEST = "request"  # an operator wants a member now. The trainer deletes it when it has tried


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Names a site's members. Publishing one is also the trainer's checkpoint."""

    site: str
    version: str = ""  # of the ensemble; it stays when only the checkpoint moves
    fingerprint: str
    members: dict[str, Blob] = {}
    trained_at: float = 0
    epoch: int = 0  # the offset at which its writer took the site over
    chunks: int = 0  # full chunks so far
    rows: int = 0  # examples read so far
    # For each labelled partition: the next offset, and how many of that message's rows are already used.
    offsets: list[tuple[int, int]] = []
    # The trainer's memory, in the site's own state topic, as of the first manifest that names it.
    state: Blob | None = None
    unconfirmed_fraud_ratios: dict[str, float] = {}  # by action, for estimates of the benefit


class Challenge(msgspec.Struct, frozen=True):
    """The site whose ensemble raises the alerts, and perhaps another that scores in its shadow."""

    champion: str = msgspec.field(name="leader")
    challenger: str | None = None

    @property
    def title(self) -> str:
        """The name under which the ledger compares the two."""
        return f"{self.challenger} against {self.champion}"


MANIFEST = Format("manifest", 1, Manifest)
CHALLENGE = Format("lineup", 1, Challenge)


def site_of(name: str) -> str:
    """The site of an ensemble's version or a member's name, such as `local-17`."""
    return name.rpartition("-")[0]


class Catalog:
    """Every site's manifests, pin and challenge, as of the records that have been applied."""

    def __init__(self) -> None:
        self.manifests: dict[str, dict[str, Manifest]] = defaultdict(dict)  # by site and key, oldest first
        self.pins: dict[str, Manifest] = {}
        self.requests: set[str] = set()  # the sites for which a member is asked for
        self.unreadable: dict[str, str] = {}  # why a site's latest record was refused
        self._challenges: dict[str, Challenge] = {}
        self._epochs: dict[str, int] = defaultdict(int)

    def apply(self, record: Record) -> str | None:
        """Take in the next record. Returns its site if it was refused."""
        key = (record.key or b"").decode(errors="replace")
        kind, site, *_ = f"{key}/".split("/")
        try:
            if kind == RecordKind.EPOCH:
                self._epochs[site] = record.offset
            elif record.value is None:
                self._remove(kind, site, key)
            else:
                self._add(kind, site, key, record.value)
        except FormatError as error:
            self.unreadable[site] = str(error)
            return site
        return None

    def challenge(self, site: str) -> Challenge:
        """Whose ensembles the scorers of this site use. Unless it was changed, that is the site's own."""
        return self._challenges.get(site) or Challenge(site)

    def latest(self, site: str) -> Manifest | None:
        return next(reversed(self.manifests[site].values()), None)

    def in_use(self, site: str) -> Manifest | None:
        """The site's pinned ensemble, or else its latest. None if it has no member yet."""
        manifest = self.pins.get(site) or self.latest(site)
        return manifest if manifest and manifest.members else None

    def versions(self, site: str) -> dict[str, Manifest]:
        """The site's ensembles, oldest first."""
        return {manifest.version: manifest for manifest in self.manifests[site].values() if manifest.members}

    def find(self, version: str) -> Manifest | None:
        return self.versions(site_of(version)).get(version)

    def _add(self, kind: str, site: str, key: str, value: bytes) -> None:
        if kind == RecordKind.CHALLENGE:
            self._challenges[site], _ = CHALLENGE.unpack(value)
        elif kind == RecordKind.PIN:
            self.pins[site], _ = MANIFEST.unpack(value)
        elif kind == RecordKind.REQUEST:
            self.requests.add(site)
        elif kind == RecordKind.MANIFEST:
            manifest, _ = MANIFEST.unpack(value)
            if manifest.epoch >= self._epochs[site]:  # otherwise a replaced trainer wrote it
                self.manifests[site][key] = manifest
                self.unreadable.pop(site, None)

    def _remove(self, kind: str, site: str, key: str) -> None:
        if kind == RecordKind.CHALLENGE:
            self._challenges.pop(site, None)
        elif kind == RecordKind.PIN:
            self.pins.pop(site, None)
        elif kind == RecordKind.REQUEST:
            self.requests.discard(site)
        else:
            self.manifests[site].pop(key, None)
