"""The trainer worker: labelled transactions in, members and manifests out.

The trainers of a site form a group on the models topic only to elect one. What fences a replaced
trainer is its successor's claim in that topic, after which no reader accepts its manifests.

Its memory is saved only now and then. A successor reads the chunks since then again, but trains on none.
"""

import logging
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise

import msgspec

from streamcs.ensemble.member import Member
from streamcs.errors import FormatError
from streamcs.learning.trainer import Trained, Trainer
from streamcs.records.examples import Examples

from ..feature_sets import FeatureSets
from ..kafka.blobs import Blobs
from ..kafka.cluster import Cluster
from ..kafka.group import Group
from ..kafka.provisioning import log_retention
from ..kafka.reader import Reader, report_gap
from ..kafka.records import Records
from ..kafka.topic_names import MANIFESTS
from ..messages.intake import Intake
from ..messages.labelled import LabelledReader, Placed
from ..models.catalog import Manifest
from ..models.store import Replaced, Store
from ..monitoring.health import Health
from ..monitoring.metrics import TrainerMetrics
from ..settings import WorkerSettings
from ..timing import Every
from .checkpoints import SNAPSHOT
from .supervision import Worker
from .warm_up import warm_up

_log = logging.getLogger(__name__)
_CHUNKS_PER_SNAPSHOT = 16


class TrainerLoop:
    def __init__(self, cluster: Cluster, health: Health, metrics: TrainerMetrics) -> None:
        self._cluster, self._settings, self._features = cluster, cluster.settings, FeatureSets(cluster)
        self._health, self._metrics = health, metrics
        self._reader = LabelledReader(
            self._features, Intake(self._features.schema, self._settings, health.pause)
        )
        self._labelled = Reader(cluster, cluster.topics.labelled, health.beat)
        self._store = Store(cluster, health.beat)
        self._state = Blobs(cluster, cluster.topics.state, beat=health.beat)
        warm_up(health.beat)
        self._group = Group(cluster, f"trainer.{self._settings.site}", cluster.topics.models)
        self._thread = ThreadPoolExecutor(1, "training")
        cluster.callback(self._thread.shutdown, wait=False)
        self._time_to_check, self._time_to_estimate = Every(1), Every(5)
        self._stand_by()

    def step(self) -> None:
        self._group.poll(0 if self._trainer else 0.2)
        if assignment := self._group.assignment:
            if MANIFESTS not in assignment.partitions:
                self._stand_by()
            elif not self._trainer:
                self._take_over()
        self._health.not_ready = None if assignment else "it is waiting for its consumer group"
        try:
            if self._trainer:
                self._work(self._trainer)
            if self._time_to_check():
                self._check()
        except Replaced as replaced:
            _log.warning("%s", replaced)
            self._stand_by()

    def finish(self) -> None:
        """The examples since the last snapshot may leave their topic before a trainer is back."""
        if self._trainer and not self._training and self._cursors != self._saved.offsets:
            with suppress(Replaced):
                self._save(self._trainer)

    def _stand_by(self) -> None:
        self._trainer: Trainer | None = None
        self._training: tuple[Future[list[Trained]], float] | None = None
        self._waiting: deque[tuple[int, Placed]] = deque()
        self._read_until: dict[int, int] = {}
        self._metrics.active.set(0)
        self._metrics.fill.set(0)
        self._metrics.set_delays(None)

    def _take_over(self) -> None:
        site, fingerprint = self._settings.site, self._features.fingerprint
        epoch, trainer = self._store.start_epoch(site), Trainer(self._features.layout, self._settings)
        if why := self._store.catalog.unreadable.get(site):
            report_gap(self._settings, f"The latest manifest cannot be used: {why}")
        latest = self._store.catalog.latest(site)
        manifest = latest or Manifest(site=site, fingerprint=fingerprint)
        self._features.require(manifest.fingerprint)
        self._features.register()
        self._manifest = msgspec.structs.replace(manifest, epoch=epoch, fingerprint=fingerprint)
        self._saved = self._load(trainer, latest) if latest else manifest
        starts = [(start, 0) for start in self._labelled.starts()]
        self._cursors, self._rows = [*manifest.offsets, *starts[len(manifest.offsets) :]], manifest.rows
        self._labelled.follow({partition: offset for partition, (offset, _) in enumerate(self._cursors)})
        self._trainer, self._saved_at, self._has_saved = trainer, time.monotonic(), False
        self._metrics.active.set(1)
        _log.info("Active for the site %s, after %d chunks.", site, trainer.chunks)

    def _load(self, trainer: Trainer, latest: Manifest) -> Manifest:
        """Returns the manifest with which the state was saved."""
        since = [
            one for one in self._store.catalog.manifests[latest.site].values() if one.state == latest.state
        ]
        member = cache(lambda blob: self._features.fitted(self._store.member(blob)))

        def members(manifest: Manifest) -> dict[str, Member]:
            return {name: member(blob) for name, blob in manifest.members.items()}

        try:
            trainer.members = members(latest)
            if latest.state:
                fingerprint, arrays = SNAPSHOT.unpack(self._state.get(latest.state))
                trainer.load(self._features.carry_over(arrays, fingerprint), members(since[0]))
                for before, after in pairwise(since):
                    for examples in self._between(before, after):
                        trainer.add(examples, fits=False)
                    trainer.resume(members(after), after.chunks)
        except FormatError as error:
            report_gap(self._settings, f"The trainer's state cannot be used: {error}")
        trainer.sequence = int(latest.version.rpartition("-")[2] or 0)
        return since[0]

    def _between(self, before: Manifest, after: Manifest) -> Iterator[Examples]:
        for partition, (start, end) in enumerate(zip(before.offsets, after.offsets, strict=True)):
            for records in self._labelled.read(partition, start[0], end[0] + (end[1] > 0)):
                yield from (some.examples[: some.up_to(end)] for some in self._reader.read(records, start)[0])

    def _work(self, trainer: Trainer) -> None:
        if self._training:
            future, started = self._training
            if wait([future], 0.1).done:
                self._training, outcomes = None, future.result()
                self._metrics.duration.observe(time.monotonic() - started)
                # Only a full chunk that the gate let through is sure to be taken the same way again.
                can_wait = not trainer.fill and not any(trained.held_back for trained in outcomes)
                can_wait &= self._has_saved and trainer.chunks < self._saved.chunks + _CHUNKS_PER_SNAPSHOT
                self._save(trainer, with_state=not can_wait)
                for trained in outcomes:
                    self._announce(trained, trainer)
            return
        if not self._waiting:
            for partition, end in self._read_until.items():  # past commit markers and dead letters
                self._cursors[partition] = max(self._cursors[partition], (end, 0))
            for partition, fetch in self._labelled.poll(0.1).items():
                self._read(partition, fetch.records)
                self._read_until[partition] = fetch.end
        while self._waiting and not self._training:
            partition, placed = self._waiting.popleft()
            enough = trainer.until_training(placed.examples)
            if enough and enough < len(placed.examples):
                self._waiting.appendleft((partition, placed.part(slice(enough, None))))
            examples, (offset, used) = placed.examples[:enough], placed.cursors[:enough][-1].tolist()
            self._cursors[partition], self._rows = (offset, used), self._rows + len(examples)
            if enough:
                self._training = self._thread.submit(trainer.add, examples), time.monotonic()
            else:
                trainer.add(examples)

    def _read(self, partition: int, records: Records) -> None:
        placed, dead_letters = self._reader.read(records, self._cursors[partition])
        self._cluster.send((self._cluster.topics.dead_letters, one) for one in dead_letters.messages())
        dead_letters.report(self._metrics)
        self._waiting += ((partition, some) for some in placed)

    def _announce(self, trained: Trained, trainer: Trainer) -> None:
        if trained.held_back:
            self._metrics.held.labels(trained.held_back.reason).inc()
            _log.error("Held back the member of chunk %d: %s.", trainer.chunks, trained.held_back.detail)
        else:
            self._metrics.published.inc()
            kind, version = "provisional " * trained.is_provisional, trained.ensemble.version
            _log.info("Published the %smember %s; there are %d.", kind, version, len(trainer.members))
            self._store.prune(self._settings.site, log_retention(self._settings))

    def _save(self, trainer: Trainer, *, with_state: bool = True) -> None:
        before, state = self._manifest, self._state if with_state else None
        self._manifest = publish_trainer(trainer, before, self._store, state, self._cursors, self._rows)
        if with_state:
            self._saved, self._saved_at, self._has_saved = self._manifest, time.monotonic(), True
            if before.state:
                self._state.delete(before.state)

    def _check(self) -> None:
        lags, trainer = self._labelled.lags(), self._trainer  # a standby asks too, to prove the broker alive
        if lags is None:
            return
        self._metrics.set_lag(self._labelled.topic, lags if trainer else {})
        if self._group.assignment:
            self._health.beat()
        if not trainer or self._training:
            return
        self._metrics.fill.set(trainer.fill / self._settings.rows_per_chunk)
        if self._time_to_estimate():
            self._metrics.set_delays(trainer.delays_so_far)
        # On a slow stream, a half-full chunk could otherwise outlive its topic's retention.
        is_old = time.monotonic() - self._saved_at > self._settings.snapshot_interval.total_seconds()
        if is_old and self._cursors != self._saved.offsets:
            self._save(trainer)


def publish_trainer(
    trainer: Trainer,
    before: Manifest,
    store: Store,
    state: Blobs | None,
    cursors: list[tuple[int, int]],
    rows: int,
) -> Manifest:
    """Publish a trainer's members, and the checkpoint from which another can carry on."""
    snapshot = state and state.put(
        f"trainer/{before.site}", SNAPSHOT.pack(before.fingerprint, trainer.arrays())
    )
    version = f"{before.site}-{trainer.sequence}"
    manifest = msgspec.structs.replace(
        before,
        version=version,
        trained_at=before.trained_at if version == before.version else time.time(),
        chunks=trainer.chunks,
        rows=rows,
        offsets=list(cursors),
        state=snapshot or before.state,
    )
    return store.publish(manifest, trainer.members)


def worker(settings: WorkerSettings) -> Worker:
    metrics = TrainerMetrics()
    return Worker(metrics, partial(TrainerLoop, metrics=metrics))
