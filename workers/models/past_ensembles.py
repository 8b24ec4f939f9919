"""Puts together again the ensemble that made a logged decision."""

from streamcs.ensemble.ensemble import COLD_START, Ensemble
from streamcs.ensemble.member import Member
from streamcs.errors import FormatError
from streamcs.features.featuriser import layout_of
from streamcs.schema import Schema

from ..feature_sets import FeatureSets
from .store import Store


def stored_ensemble(version: str, schema: Schema, features: FeatureSets, store: Store) -> Ensemble | None:
    """None if its members are no longer all kept. A version names one manifest for each site."""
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
