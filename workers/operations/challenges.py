"""Starts, weighs and settles a challenge between two sites' ensembles."""

import json
from collections import Counter
from typing import Any

from streamcs.errors import InputError, suggestion
from streamcs.ledger.comparison import compared
from streamcs.ledger.side_ledger import SideLedger

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.position_copies import PositionCopies
from ..models.catalog import Challenge
from ..models.store import Store
from ..services.labeller_partition import SIDE_LEDGER


def line_up(cluster: Cluster, store: Store, lineup: Challenge) -> None:
    """Refused unless scorers could use both."""
    features, catalog = FeatureSets(cluster), store.catalog
    if lineup.challenger == lineup.champion:
        raise InputError(
            f"Alerts come from {lineup.champion!r} already. A challenger needs a site of its own."
        )
    for site in filter(None, (lineup.champion, lineup.challenger)):
        if not (manifest := catalog.pins.get(site) or catalog.latest(site)) or not manifest.members:
            raise InputError(
                f"The site {site!r} has no ensemble yet.{suggestion(site, catalog.manifests.keys() - {site})}"
            )
        for member in store.members(manifest).values():
            features.fitted(member)
    store.set_challenge(cluster.settings.site, lineup)


def comparisons(cluster: Cluster) -> dict[str, dict[str, Any]]:
    """The ledger's figures against each rival, over all partitions."""
    totals: dict[str, Counter[str]] = {}
    for stored in PositionCopies(cluster, SIDE_LEDGER, cluster.topics.decisions).read(lambda: None).values():
        for rival, its in SideLedger(json.loads(stored.metadata)).rivals.items():
            totals.setdefault(rival, Counter()).update(its)
    return {rival: compared(its) for rival, its in totals.items()}
