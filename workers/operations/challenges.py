"""Sets a challenger against the champion, and reads what the ledger says of the two."""

import json
from collections import Counter, defaultdict
from typing import Any

from streamcs.errors import InputError, suggestion
from streamcs.ledger.comparison import compared
from streamcs.ledger.side_ledger import SideLedger

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.position_copies import PositionCopies
from ..models.catalog import Challenge
from ..models.store import Store
from ..services.labeller.partition import SIDE_LEDGER


def set_challenge(cluster: Cluster, store: Store, challenge: Challenge) -> None:
    """Publish it for the scorers. It is refused unless they could use both ensembles."""
    if challenge.challenger == challenge.champion:
        raise InputError(
            f"Alerts come from {challenge.champion!r} already. A challenger needs a site of its own."
        )
    features = FeatureSets(cluster)
    for site in filter(None, (challenge.champion, challenge.challenger)):
        manifest = store.catalog.in_use(site)
        if not manifest:
            other_sites = store.catalog.manifests.keys() - {site}
            raise InputError(f"The site {site!r} has no ensemble yet.{suggestion(site, other_sites)}")
        for member in store.members(manifest).values():
            features.fitted(member)
    store.set_challenge(cluster.settings.site, challenge)


def comparisons(cluster: Cluster) -> dict[str, dict[str, Any]]:
    """The ledger's figures beside the incumbent's and each challenger's, over all partitions."""
    by_partition = PositionCopies(cluster, SIDE_LEDGER, cluster.topics.decisions).read()
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for stored in by_partition.values():
        for rival, its_totals in SideLedger(json.loads(stored.metadata)).rivals.items():
            totals[rival].update(its_totals)
    return {rival: compared(its_totals) for rival, its_totals in totals.items()}
