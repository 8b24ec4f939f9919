"""Keeps a scorer's ensemble up to date, on a thread of its own so that scoring never waits."""

import logging
import math
import threading
import time
from itertools import chain

from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.errors import FormatError
from workers.feature_sets import FeatureSets
from workers.kafka.blobs import Blob
from workers.kafka.cluster import Cluster
from workers.kafka.errors import KafkaError
from workers.models.catalog import Manifest
from workers.models.store import Store
from workers.monitoring.metrics import ScorerMetrics

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 0.25


class Follower:
    def __init__(self, cluster: Cluster, features: FeatureSets, metrics: ScorerMetrics) -> None:
        self._settings, self._features, self._metrics = cluster.settings, features, metrics
        self._sites = sorted({self._settings.site, *self._settings.trusted_sites})
        self._store = Store(cluster)
        self._loaded: dict[Blob, Member] = {}
        self._refused: set[Blob] = set()
        self._chosen: object = None
        self._ensemble: Ensemble
        self._error: BaseException | None = None
        self._update()
        closed = threading.Event()
        thread = threading.Thread(target=self._follow, args=(closed,), daemon=True, name="models")
        thread.start()
        cluster.callback(thread.join, 2)
        cluster.callback(closed.set)

    @property
    def ensemble(self) -> Ensemble:
        if self._error:
            raise self._error
        return self._ensemble

    def _follow(self, closed: threading.Event) -> None:
        while not closed.wait(_SECONDS_BETWEEN_LOOKS):
            try:
                self._update()
            except KafkaError as error:
                _log.warning("Cannot read the models topic, so the ensemble stays as it is: %s", error)
                closed.wait(5)
            except Exception as error:
                self._error = error
                return

    def _update(self) -> None:
        catalog = self._store.catalog
        for site in self._store.refresh():
            if site in self._sites:
                self._refuse(f"a manifest of {site}", catalog.unreadable.get(site, "it cannot be read"))
        manifests = [manifest for site in self._sites if (manifest := self._usable(site))]
        is_pinned = any(site in catalog.pins for site in self._sites)
        chosen = (is_pinned, [(manifest.version, manifest.members) for manifest in manifests])
        if chosen == self._chosen:
            return
        blobs = {name: blob for manifest in manifests for name, blob in manifest.members.items()}
        self._loaded = {blob: self._loaded[blob] for blob in blobs.values()}
        members = {name: self._loaded[blob] for name, blob in blobs.items()}
        version = "+".join(manifest.version for manifest in manifests)
        self._ensemble = Ensemble(members, self._features.layout, version, self._settings.base_rate)
        self._chosen = chosen
        published = max((manifest.trained_at for manifest in manifests), default=math.nan)
        self._metrics.set_ensemble(self._ensemble, published, is_pinned=is_pinned)
        if members:
            _log.info("Scoring with %s: %d members%s.", version, len(members), ", pinned" * is_pinned)
        else:
            _log.warning("There is no member yet, so P is the base rate of %g.", self._settings.base_rate)

    def _usable(self, site: str) -> Manifest | None:
        """The pinned ensemble, or else the newest that loads."""
        catalog, expiry = self._store.catalog, self._settings.site_expiry
        pinned = [catalog.pins[site]] if site in catalog.pins else []
        for manifest in chain(pinned, reversed(catalog.manifests[site].values())):
            age = time.time() - manifest.trained_at
            if site != self._settings.site and expiry and age > expiry.total_seconds():
                return None
            if manifest.members and all(self._loads(name, blob) for name, blob in manifest.members.items()):
                return manifest
        return None

    def _loads(self, name: str, blob: Blob) -> bool:
        if blob not in self._loaded and blob not in self._refused:
            try:
                self._loaded[blob] = self._features.fitted(self._store.member(blob))
            except FormatError as error:
                self._refused.add(blob)
                self._refuse(f"the member {name}", str(error))
        return blob in self._loaded

    def _refuse(self, what: str, why: str) -> None:
        self._metrics.refused.inc()
        _log.error("Refused %s: %s. The last good ensemble stays.", what, why)
