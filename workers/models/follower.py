"""Keeps a scorer's ensemble up to date, on a thread of its own so that scoring never waits."""

import logging
import math
import threading
import time
from itertools import chain
from typing import NamedTuple

from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.errors import FormatError

from ..feature_sets import FeatureSets
from ..kafka.blobs import Blob
from ..kafka.cluster import Cluster
from ..kafka.errors import KafkaError
from ..monitoring.metrics import ScorerMetrics
from .catalog import Manifest
from .store import Store

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 0.25


class Judges(NamedTuple):
    ensemble: Ensemble
    challenger: Ensemble | None = None
    contest: str = ""


class Follower:
    def __init__(self, cluster: Cluster, features: FeatureSets, metrics: ScorerMetrics) -> None:
        self._settings, self._features, self._metrics = cluster.settings, features, metrics
        self._store = Store(cluster)
        self._loaded: dict[Blob, Member] = {}
        self._refused: set[Blob] = set()
        self._chosen: object = None
        self._judges: Judges
        self._error: BaseException | None = None
        self._update()
        closed = threading.Event()
        thread = threading.Thread(target=self._follow, args=(closed,), daemon=True, name="models")
        thread.start()
        cluster.callback(thread.join, 2)
        cluster.callback(closed.set)

    @property
    def judges(self) -> Judges:
        if self._error:
            raise self._error
        return self._judges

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
        catalog, refused, settings = self._store.catalog, self._store.refresh(), self._settings
        lineup = catalog.lineup(settings.site)
        # A leader that these features cannot serve gives way to the site's own ensemble.
        leader = lineup.leader if self._usable(lineup.leader) else settings.site
        sites = sorted({leader} | set(settings.trusted_sites) - {lineup.challenger})
        for site in refused:
            if site in (*sites, lineup.challenger):
                self._refuse(f"a manifest of {site}", catalog.unreadable.get(site, "it cannot be read"))
        manifests = [manifest for site in sites if (manifest := self._usable(site))]
        rival = self._usable(lineup.challenger) if lineup.challenger and leader == lineup.leader else None
        rivals = [rival, *(one for one in manifests if one.site != leader)] if rival else []
        is_pinned = any(site in catalog.pins for site in sites)
        chosen = (
            is_pinned,
            lineup,
            *([(one.version, one.members) for one in some] for some in (manifests, rivals)),
        )
        if chosen == self._chosen:
            return
        self._loaded = {
            blob: self._loaded[blob] for one in manifests + rivals for blob in one.members.values()
        }
        ensemble = self._ensemble(manifests)
        self._judges, self._chosen = (
            Judges(ensemble, self._ensemble(rivals) if rival else None, lineup.contest),
            chosen,
        )
        published = max((manifest.trained_at for manifest in manifests), default=math.nan)
        self._metrics.set_ensemble(ensemble, published, is_pinned=is_pinned)
        members, version = ensemble.members, ensemble.version
        if rival:
            _log.info("Judging with %s too, in shadow.", rival.version)
        if members:
            _log.info("Scoring with %s: %d members%s.", version, len(members), ", pinned" * is_pinned)
        else:
            _log.warning("There is no member yet, so P is the base rate of %g.", self._settings.base_rate)

    def _ensemble(self, manifests: list[Manifest]) -> Ensemble:
        members = {name: self._loaded[blob] for one in manifests for name, blob in one.members.items()}
        version = "+".join(manifest.version for manifest in manifests)
        return Ensemble(members, self._features.layout, version, self._settings.base_rate)

    def _usable(self, site: str) -> Manifest | None:
        """The pinned ensemble, or else the newest that loads."""
        catalog, expiry = self._store.catalog, self._settings.site_expiry
        pinned = [catalog.pins[site]] if site in catalog.pins else []
        for manifest in chain(pinned, reversed(catalog.manifests[site].values())):
            age = time.time() - manifest.trained_at
            if (
                site in self._settings.trusted_sites
                and site != self._settings.site
                and expiry
                and age > expiry.total_seconds()
            ):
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
