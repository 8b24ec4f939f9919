"""The work of the trainer that is active for its site: it reads examples, trains and publishes members.

Its memory is saved only now and then. A successor reads the chunks since then again, but trains on none.
"""

import logging
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, wait
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import msgspec

from streamcs.ensemble.member import Member
from streamcs.errors import FormatError
from streamcs.learning.trainer import Trained, Trainer
from streamcs.records.examples import Examples

from ...feature_sets import FeatureSets
from ...kafka.blobs import Blobs
from ...kafka.cluster import Cluster, Message
from ...kafka.provisioning import log_retention
from ...kafka.reader import Reader, report_gap
from ...messages.labelled import LabelledReader, ReadExamples
from ...models.catalog import Manifest
from ...models.store import Store
from ...monitoring.metrics import TrainerMetrics
from ..loop.checkpoints import SNAPSHOT

_log = logging.getLogger(__name__)
_CHUNKS_PER_SNAPSHOT = 16


class Resources(NamedTuple):
    """What a trainer works with. It has these while it stands by, too."""

    cluster: Cluster
    features: FeatureSets
    labelled: Reader
    decoder: LabelledReader
    store: Store
    state: Blobs
    thread: Executor  # members are trained on it, so that the loop can keep polling
    metrics: TrainerMetrics


class _InTraining(NamedTuple):
    result: Future[list[Trained]]
    started: float
    was_asked_for: bool = False


class Training:
    """The active trainer of a site.

    Making one takes the site over, and restores the trainer from the latest manifest.

    A cursor is an offset in the labelled topic, and how many of that message's examples have been used.
    """

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._settings = resources.cluster.settings
        site = self._settings.site
        fingerprint = resources.features.fingerprint
        catalog = resources.store.catalog

        epoch = resources.store.start_epoch(site)
        if site in catalog.unreadable:
            report_gap(self._settings, f"The latest manifest cannot be used: {catalog.unreadable[site]}")
        stored = catalog.latest(site)
        latest = stored or Manifest(site=site, fingerprint=fingerprint)
        resources.features.require(latest.fingerprint)
        resources.features.register()

        self.trainer = Trainer(resources.features.layout, self._settings)
        self._manifest = msgspec.structs.replace(latest, epoch=epoch, fingerprint=fingerprint)
        self._at_snapshot = self._restore(stored) if stored else latest  # the manifest of that moment
        self._snapshot_taken_at = time.monotonic()
        self._has_own_snapshot = False
        self._rows = latest.rows
        self._cursors = list(latest.offsets)
        self._cursors += [(start, 0) for start in resources.labelled.starts()[len(latest.offsets) :]]
        self._fetched_until: dict[int, int] = {}
        self._waiting: deque[tuple[int, ReadExamples]] = deque()  # with their partitions
        self._in_training: _InTraining | None = None
        resources.labelled.follow({partition: offset for partition, (offset, _) in enumerate(self._cursors)})
        _log.info("Active for the site %s, after %d chunks.", site, self.trainer.chunks)

    @property
    def is_busy(self) -> bool:
        """Whether a member is in training. Meanwhile `trainer` belongs to the other thread."""
        return self._in_training is not None

    def step(self) -> None:
        if self._in_training:
            self._publish_if_trained(self._in_training)
            return
        if not self._waiting:
            self._fetch()
        while self._waiting and not self._in_training:
            self._add_next()

    def train_if_asked(self) -> None:
        store = self._resources.store
        store.poll()
        if self._settings.site in store.catalog.requests:
            result = self._resources.thread.submit(self.trainer.train_now)
            self._in_training = _InTraining(result, time.monotonic(), was_asked_for=True)

    def save_if_changed(self) -> None:
        if not self.is_busy and self._cursors != self._at_snapshot.offsets:
            self._publish(with_snapshot=True)

    def save_if_old(self) -> None:
        """On a slow stream, a half-full chunk could otherwise outlive its topic's retention."""
        if time.monotonic() - self._snapshot_taken_at > self._settings.snapshot_interval.total_seconds():
            self.save_if_changed()

    def _restore(self, latest: Manifest) -> Manifest:
        """Load the snapshot and repeat the chunks since. Returns the manifest that the snapshot came with."""
        features = self._resources.features
        store = self._resources.store
        manifests = store.catalog.manifests[latest.site].values()
        since_snapshot = [manifest for manifest in manifests if manifest.state == latest.state]
        load_member = cache(lambda blob: features.fitted(store.member(blob)))

        def members(manifest: Manifest) -> dict[str, Member]:
            return {name: load_member(blob) for name, blob in manifest.members.items()}

        try:
            self.trainer.members = members(latest)
            if latest.state:
                fingerprint, arrays = SNAPSHOT.unpack(self._resources.state.get(latest.state))
                self.trainer.load(features.carry_over(arrays, fingerprint), members(since_snapshot[0]))
                for before, after in pairwise(since_snapshot):
                    for examples in self._examples_between(before, after):
                        self.trainer.add(examples, fits=False)
                    self.trainer.resume(members(after), after.chunks)
        except FormatError as error:
            report_gap(self._settings, f"The trainer's state cannot be used: {error}")
        _, _, number = latest.version.rpartition("-")
        self.trainer.sequence = int(number or 0)
        return since_snapshot[0]

    def _examples_between(self, before: Manifest, after: Manifest) -> Iterator[Examples]:
        for partition, (start, end) in enumerate(zip(before.offsets, after.offsets, strict=True)):
            start_offset, _ = start
            end_offset, used_of_last = end
            if used_of_last:
                end_offset += 1
            for records in self._resources.labelled.read(partition, start_offset, end_offset):
                batches, _ = self._resources.decoder.read(records, start)
                for batch in batches:
                    yield batch.examples[: batch.up_to(end)]

    def _fetch(self) -> None:
        # All that was fetched has been used, so the cursors may pass commit markers and dead letters.
        for partition, end in self._fetched_until.items():
            self._cursors[partition] = max(self._cursors[partition], (end, 0))
        cluster = self._resources.cluster
        for partition, fetch in self._resources.labelled.poll(0.5).items():
            batches, dead_letters = self._resources.decoder.read(fetch.records, self._cursors[partition])
            cluster.send(Message(cluster.topics.dead_letters, letter) for letter in dead_letters.messages())
            dead_letters.report(self._resources.metrics)
            self._waiting.extend((partition, batch) for batch in batches)
            self._fetched_until[partition] = fetch.end

    def _add_next(self) -> None:
        """Give the trainer the next examples. It stops at those that start a member, so that the manifest's
        cursors stand exactly after that member's chunk."""
        partition, batch = self._waiting.popleft()
        until_training = self.trainer.until_training(batch.examples)
        if until_training and until_training < len(batch.examples):
            self._waiting.appendleft((partition, batch.part(slice(until_training, None))))
            batch = batch.part(slice(until_training))
        offset, used = batch.cursors[-1].tolist()
        self._cursors[partition] = (offset, used)
        self._rows += len(batch.examples)
        if until_training:
            result = self._resources.thread.submit(self.trainer.add, batch.examples)
            self._in_training = _InTraining(result, time.monotonic())
        else:
            self.trainer.add(batch.examples)

    def _publish_if_trained(self, in_training: _InTraining) -> None:
        if not wait([in_training.result], 0.1).done:
            return
        self._in_training = None
        outcomes = in_training.result.result()
        self._resources.metrics.duration.observe(time.monotonic() - in_training.started)
        # Only a full chunk that the gate let through is sure to be taken the same way by a successor.
        is_repeatable = not self.trainer.fill and not any(trained.held_back for trained in outcomes)
        is_snapshot_recent = self.trainer.chunks < self._at_snapshot.chunks + _CHUNKS_PER_SNAPSHOT
        self._publish(with_snapshot=not (is_repeatable and is_snapshot_recent and self._has_own_snapshot))
        for trained in outcomes:
            self._resources.metrics.count(trained)
            if not trained.held_back:
                self._resources.store.prune(self._settings.site, log_retention(self._settings))
        if in_training.was_asked_for:
            self._resources.store.set_request(self._settings.site, is_wanted=False)

    def _publish(self, *, with_snapshot: bool) -> None:
        before = self._manifest
        moved_on = msgspec.structs.replace(before, offsets=list(self._cursors), rows=self._rows)
        state = self._resources.state if with_snapshot else None
        self._manifest = publish_trainer(self.trainer, moved_on, self._resources.store, state)
        if with_snapshot:
            self._at_snapshot = self._manifest
            self._snapshot_taken_at = time.monotonic()
            self._has_own_snapshot = True
            if before.state:
                self._resources.state.delete(before.state)


def publish_trainer(trainer: Trainer, manifest: Manifest, store: Store, state: Blobs | None) -> Manifest:
    """Publish the manifest with the trainer's members. Given the `state` topic, save its memory there too."""
    snapshot = manifest.state
    if state:
        snapshot = state.put(
            f"trainer/{manifest.site}", SNAPSHOT.pack(manifest.fingerprint, trainer.arrays())
        )
    version = f"{manifest.site}-{trainer.sequence}"
    trained_at = manifest.trained_at if version == manifest.version else time.time()
    ratios = {action.word: ratio for action, ratio in trainer.unconfirmed_fraud_ratios.items()}
    updated = msgspec.structs.replace(
        manifest,
        version=version,
        trained_at=trained_at,
        chunks=trainer.chunks,
        state=snapshot,
        unconfirmed_fraud_ratios=ratios,
    )
    return store.publish(updated, trainer.members)
