"""A site's ensemble in one file, for sites that share no broker."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
import numpy as np

from streamcs.columns.container import Format
from streamcs.ensemble.ensemble import check_fits
from streamcs.ensemble.member import Member
from streamcs.errors import FormatError, InputError
from streamcs.schema import Layout

from ..deployment_key import may_be_unkeyed
from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from .catalog import Manifest, site_of
from .store import Store


class _BundleHead(msgspec.Struct):
    site: str
    version: str
    trained_at: float


BUNDLE = Format("model export", 1, _BundleHead)


def pack_bundle(manifest: Manifest, members: Mapping[str, Member]) -> bytes:
    """The members and their names. The trainer's memory, which holds rows, is not included."""
    arrays = {name: np.frombuffer(member.packed, np.uint8) for name, member in members.items()}
    return BUNDLE.pack(_BundleHead(manifest.site, manifest.version, manifest.trained_at), arrays)


def read_bundle(data: bytes, layout: Layout) -> tuple[Manifest, dict[str, Member]]:
    """A manifest that is not yet published, and its members, which are checked against these features."""
    head, arrays = BUNDLE.unpack(data)
    # Names start with the site, so that one site's member cannot stand in for another's.
    is_named_after_site = all(site_of(name) == head.site for name in (head.version, *arrays))
    if not arrays or "/" in head.site or not is_named_after_site:
        raise FormatError("the model export does not name its members after its site")
    members = {name: Member.unpack(np.asarray(array).tobytes()) for name, array in arrays.items()}
    for member in members.values():
        check_fits(member, layout)
    manifest = Manifest(
        site=head.site, version=head.version, trained_at=head.trained_at, fingerprint=layout.fingerprint
    )
    return manifest, members


def import_bundle(cluster: Cluster, data: bytes) -> Manifest:
    """Publish another site's ensemble in this deployment's models topic."""
    manifest, members = read_bundle(data, _features_for(cluster, data).layout)
    store = Store(cluster)
    store.refresh()
    latest = store.catalog.latest(manifest.site)
    if manifest.site == cluster.settings.site or (latest and latest.state):
        raise InputError(
            f"The site {manifest.site!r} trains here. Each site needs a name of its own: set site."
        )
    epoch = store.start_epoch(manifest.site)
    return store.publish(msgspec.structs.replace(manifest, epoch=epoch), members)


def _features_for(cluster: Cluster, data: bytes) -> FeatureSets:
    """The features that an export is checked against.

    A deployment whose key is not yet settled goes without one, if the export was made without.
    """
    if may_be_unkeyed(data):
        with suppress(Failure):
            return FeatureSets(cluster, finds_key=False)
    return FeatureSets(cluster)
