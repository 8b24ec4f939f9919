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
from ..kafka.errors import KafkaError, is_fatal
from ..monitoring.metrics import ScorerMetrics
from .catalog import Challenge, Manifest
from .store import Store

_log = logging.getLogger(__name__)
_POLL_SECONDS = 1  # a record ends a poll at once
_SECONDS_AFTER_AN_ERROR = 5


class Ensembles(NamedTuple):
    """The ensemble that raises the alerts, and any challenger that scores in its shadow."""

    champion: Ensemble
    challenger: Ensemble | None = None
    title: str = ""  # of the challenge


class _Choice(NamedTuple):
    """The manifests that make up those ensembles: one site's, and those of the trusted sites."""

    challenge: Challenge
    champion: list[Manifest]
    challenger: list[Manifest]
    is_pinned: bool

    @property
    def identity(self) -> object:
        """What tells one choice from another. It stays the same when only a trainer's checkpoint moves."""
        champion = [(manifest.version, manifest.members) for manifest in self.champion]
        challenger = [(manifest.version, manifest.members) for manifest in self.challenger]
        return self.challenge, champion, challenger, self.is_pinned


class ModelFollower:
    """Follows the models topic. A member or manifest that fails its checks is refused."""

    def __init__(self, cluster: Cluster, features: FeatureSets, metrics: ScorerMetrics) -> None:
        self._settings = cluster.settings
        self._features = features
        self._metrics = metrics
        self._store = Store(cluster)
        self._loaded: dict[Blob, Member] = {}
        self._refused: set[Blob] = set()
        self._in_use: object = None  # the identity of a choice
        self._ensembles: Ensembles
        self._error: BaseException | None = None
        self._update(self._store.refresh())
        closed = threading.Event()
        thread = threading.Thread(target=self._follow, args=(closed,), daemon=True, name="models")
        thread.start()
        cluster.callback(thread.join, 2)
        cluster.callback(closed.set)

    @property
    def ensembles(self) -> Ensembles:
        """The latest good ensembles. If the thread has failed, its error is raised here."""
        if self._error:
            raise self._error
        return self._ensembles

    def _follow(self, closed: threading.Event) -> None:
        while not closed.is_set():
            try:
                self._update(self._store.poll(_POLL_SECONDS))
            except Exception as error:
                if not isinstance(error, KafkaError) or is_fatal(error):
                    self._error = error
                    return
                _log.warning("Cannot read the models topic, so the ensemble stays as it is: %s", error)
                closed.wait(_SECONDS_AFTER_AN_ERROR)

    def _update(self, refused_sites: list[str]) -> None:
        choice = self._choose(refused_sites)
        if choice.identity == self._in_use:
            return
        needed = {
            blob for manifest in choice.champion + choice.challenger for blob in manifest.members.values()
        }
        self._loaded = {blob: self._loaded[blob] for blob in needed}
        champion = self._ensemble(choice.champion)
        challenger = self._ensemble(choice.challenger) if choice.challenger else None
        self._ensembles = Ensembles(champion, challenger, choice.challenge.title)
        self._in_use = choice.identity
        self._announce(choice, champion)

    def _choose(self, refused_sites: list[str]) -> _Choice:
        catalog = self._store.catalog
        challenge = catalog.challenge(self._settings.site)
        # A champion that these features cannot serve gives way to the site's own ensemble.
        has_champion = self._usable(challenge.champion) is not None
        main_site = challenge.champion if has_champion else self._settings.site
        trusted_sites = set(self._settings.trusted_sites) - {challenge.challenger}
        sites = sorted({main_site, *trusted_sites})
        for site in refused_sites:
            if site in sites or site == challenge.challenger:
                self._refuse(f"a manifest of {site}", catalog.unreadable.get(site, "it cannot be read"))

        champion = [manifest for manifest in map(self._usable, sites) if manifest]
        challenger = []
        if challenge.challenger and main_site == challenge.champion:
            own = self._usable(challenge.challenger)
            if own:
                challenger = [own, *(manifest for manifest in champion if manifest.site != main_site)]
        return _Choice(challenge, champion, challenger, is_pinned=any(site in catalog.pins for site in sites))

    def _announce(self, choice: _Choice, champion: Ensemble) -> None:
        published = max((manifest.trained_at for manifest in choice.champion), default=math.nan)
        self._metrics.set_ensemble(champion, published, is_pinned=choice.is_pinned)
        if choice.challenger:
            _log.info("Scoring with %s too, in shadow.", choice.challenger[0].version)
        if champion.members:
            pinned = ", pinned" if choice.is_pinned else ""
            _log.info("Scoring with %s: %d members%s.", champion.version, len(champion.members), pinned)
        else:
            _log.warning("There is no member yet, so P is the base rate of %g.", self._settings.base_rate)

    def _ensemble(self, manifests: list[Manifest]) -> Ensemble:
        members: dict[str, Member] = {}
        for manifest in manifests:
            members |= {name: self._loaded[blob] for name, blob in manifest.members.items()}
        version = "+".join(manifest.version for manifest in manifests)
        return Ensemble(members, self._features.layout, version, self._settings.base_rate)

    def _usable(self, site: str) -> Manifest | None:
        """The site's pinned ensemble, or else its newest one whose members all load."""
        catalog = self._store.catalog
        pinned = [catalog.pins[site]] if site in catalog.pins else []
        for manifest in chain(pinned, reversed(catalog.manifests[site].values())):
            if self._has_expired(site, manifest):
                return None
            if manifest.members and all(self._loads(name, blob) for name, blob in manifest.members.items()):
                return manifest
        return None

    def _has_expired(self, site: str, manifest: Manifest) -> bool:
        """Whether a site's ensemble is too old to use. Only another site's members expire."""
        settings = self._settings
        if not settings.site_expiry or site == settings.site or site not in settings.trusted_sites:
            return False
        return time.time() - manifest.trained_at > settings.site_expiry.total_seconds()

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
