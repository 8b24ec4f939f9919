"""A local state's ensembles, with the methods by which the commands act on those of the models topic."""

from pathlib import Path

from streamcs.columns.units import SECOND
from streamcs.ensemble.member import Member
from streamcs.store import loading
from streamcs.store.formats import Period
from streamcs.store.inbox import Inbox
from streamcs.store.state_file import StateFile

from ..kafka.blobs import Blob
from .catalog import Catalog, Manifest, site_of


class StateModels:
    """It has the ensembles that made a logged decision, and the latest. `catalog` is as of `refresh`."""

    def __init__(self, path: Path, hash_key: str | None) -> None:
        self._file = StateFile(path)
        self._hash_key = hash_key
        self._database = self._file.open(to_write=True)
        self._inbox = Inbox(self._database)
        self.refresh()

    def refresh(self) -> None:
        with self._database.reading():
            self._run = loading.current_run(self._database)
            head = self._run.head
            pin = self._inbox.pin
            is_asked = self._inbox.wants_a_member
        self.site = site_of(head.version)
        self.catalog = Catalog()
        latest = Period(head.decided, head.version, head.members, since=head.clock[0])
        used = {period.version: period for period in reversed([*head.periods, latest]) if period.members}
        for version in sorted(used, key=lambda version: int(version.rpartition("-")[2])):
            self.catalog.manifests[site_of(version)][version] = self._manifest(used[version])
        if pin:
            self.catalog.pins[self.site] = self._manifest(pin)
        if is_asked:
            self.catalog.requests.add(self.site)

    def members(self, manifest: Manifest) -> dict[str, Member]:
        return {name: Member.unpack(self._run.member(name)) for name in manifest.members}

    def pin(self, site: str, manifest: Manifest | None) -> None:
        pin = None
        if manifest:
            pin = Period(
                0, manifest.version, list(manifest.members), since=round(manifest.trained_at * SECOND)
            )
        self._inbox.set_pin(pin)

    def set_request(self, site: str, *, is_wanted: bool) -> None:
        self._inbox.set_wants_a_member(is_wanted)
        self._file.take_up_if_idle({"hash_key": self._hash_key})
        self.refresh()

    def _manifest(self, period: Period) -> Manifest:
        """It is dated by its first decision."""
        return Manifest(
            site=site_of(period.version),
            version=period.version,
            fingerprint=self._run.head.fingerprint,
            members={name: Blob(name, parts=1, start=0, end=0) for name in period.members},
            trained_at=period.since / SECOND,
            chunks=self._run.head.chunks,
        )
