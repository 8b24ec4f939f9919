"""The trainer worker: labelled transactions in, members and manifests out.

The trainers of a site form a group on the models topic only to elect one. What fences a replaced
trainer is its successor's claim in that topic, after which no reader accepts its manifests.
"""

import logging
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow.compute as pc

from streamcs.columns.batches import Examples, Verdict
from streamcs.columns.container import MAGIC
from streamcs.errors import FormatError
from streamcs.features.featuriser import layout_of
from streamcs.features.fields import Fields
from streamcs.learning.trainer import Trained, Trainer
from streamcs.reading.files.sheet import Reject
from streamcs.schema import Schema
from workers.errors import Failure
from workers.kafka.blobs import Blobs
from workers.kafka.cluster import Cluster
from workers.kafka.group import Group
from workers.kafka.provisioning import log_retention
from workers.kafka.reader import Reader, report_gap
from workers.kafka.records import Records
from workers.kafka.topic_names import MANIFESTS
from workers.messages.dead_letters import DeadLetters
from workers.messages.intake import Intake
from workers.messages.stored_batches import EXAMPLES
from workers.models.catalog import Manifest
from workers.models.store import Replaced, Store
from workers.monitoring.health import Health
from workers.monitoring.metrics import TrainerMetrics
from workers.services.checkpoints import SNAPSHOT
from workers.services.supervision import supervise
from workers.services.warm_up import warm_up
from workers.settings import WorkerSettings
from workers.timing import Every

_log = logging.getLogger(__name__)
_NO_FEATURES = "with entities, a labelled transaction lacks its features: make this topic the labels_topic"


class _Waiting(NamedTuple):
    """Examples that have been read, each with the cursor that stands just after it."""

    partition: int
    examples: Examples
    cursors: np.ndarray


class TrainerLoop:
    def __init__(self, cluster: Cluster, health: Health, metrics: TrainerMetrics) -> None:
        self._cluster, self._settings, self._schema = cluster, cluster.settings, Schema.of(cluster.settings)
        self._health, self._metrics = health, metrics
        self._intake = Intake(self._schema, self._settings, health.pause)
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
        self._health.is_ready = assignment is not None
        try:
            if self._trainer:
                self._work(self._trainer)
            if self._time_to_check():
                self._check()
        except Replaced as replaced:
            _log.warning("%s", replaced)
            self._stand_by()

    def _stand_by(self) -> None:
        self._trainer: Trainer | None = None
        self._training: tuple[Future[list[Trained]], float] | None = None
        self._waiting: deque[_Waiting] = deque()
        self._read_until: dict[int, int] = {}
        self._metrics.active.set(0)
        self._metrics.fill.set(0)
        self._metrics.set_delays(None)

    def _take_over(self) -> None:
        site, fingerprint = self._settings.site, layout_of(self._schema).fingerprint
        epoch, trainer = self._store.claim(site), Trainer(layout_of(self._schema), self._settings)
        if why := self._store.catalog.unreadable.get(site):
            report_gap(self._settings, f"The latest manifest cannot be used: {why}")
        latest = self._store.catalog.latest(site)
        if latest and latest.fingerprint != fingerprint:
            raise Failure(
                f"The members of the site {site!r} were trained with other features, entities or another "
                "hash_key. Restore those settings, or start a new prefix with `streamcs seed`."
            )
        manifest = latest or Manifest(site=site, fingerprint=fingerprint)
        self._manifest = msgspec.structs.replace(manifest, epoch=epoch)
        if latest:
            self._load(trainer, latest)
        starts = [(start, 0) for start in self._labelled.starts()]
        self._cursors, self._rows = [*manifest.offsets, *starts[len(manifest.offsets) :]], manifest.rows
        self._labelled.follow({partition: offset for partition, (offset, _) in enumerate(self._cursors)})
        self._trainer, self._saved_at = trainer, time.monotonic()
        self._metrics.active.set(1)
        _log.info("Active for the site %s, after %d chunks.", site, trainer.chunks)

    def _load(self, trainer: Trainer, manifest: Manifest) -> None:
        trainer.sequence = int(manifest.version.rpartition("-")[2] or 0)
        try:
            trainer.members = self._store.members(manifest)
            if manifest.state:
                trainer.load(SNAPSHOT.unpack(self._state.get(manifest.state))[1], trainer.members)
        except FormatError as error:
            report_gap(self._settings, f"The trainer's state cannot be used: {error}")

    def _work(self, trainer: Trainer) -> None:
        if self._training:
            future, started = self._training
            if wait([future], 0.1).done:
                self._training, outcomes = None, future.result()
                self._metrics.duration.observe(time.monotonic() - started)
                self._save(trainer)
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
            partition, examples, cursors = self._waiting.popleft()
            enough = trainer.until_training(examples)
            if enough and enough < len(examples):
                self._waiting.appendleft(_Waiting(partition, examples[enough:], cursors[enough:]))
            examples, (offset, used) = examples[:enough], cursors[:enough][-1].tolist()
            self._cursors[partition], self._rows = (offset, used), self._rows + len(examples)
            if enough:
                self._training = self._thread.submit(trainer.add, examples), time.monotonic()
            else:
                trainer.add(examples)

    def _read(self, partition: int, records: Records) -> None:
        """The topic holds the labeller's batches, or the user's own JSON records, or both."""
        is_batch = pc.starts_with(records.value, MAGIC).fill_null(False).to_numpy(zero_copy_only=False)
        for start, end in pairwise(np.flatnonzero(np.diff(is_batch * 1, prepend=-1, append=-1)).tolist()):
            read, run = self._read_batches if is_batch[start] else self._read_records, records[start:end]
            dead_letters = DeadLetters(run, read(partition, run))
            self._cluster.send((self._cluster.topics.dead_letters, one) for one in dead_letters.messages())
            dead_letters.report(self._metrics)

    def _read_batches(self, partition: int, records: Records) -> list[Reject]:
        rejects = []
        for row, record in enumerate(records):
            try:
                examples = EXAMPLES.unpack(record.value, self._schema)[1]
            except FormatError as error:
                rejects.append(Reject(row, "bad_batch", str(error)))
                continue
            offset, used = self._cursors[partition]
            cursors = np.column_stack([np.full(len(examples), record.offset), np.arange(len(examples)) + 1])
            cursors[-1:] = record.offset + 1, 0
            unused = slice(used if offset == record.offset else 0, None)
            self._queue(_Waiting(partition, examples[unused], cursors[unused]))
        return rejects

    def _read_records(self, partition: int, records: Records) -> list[Reject]:
        if self._schema.entities:
            return [Reject(row, "no_features", _NO_FEATURES) for row in range(len(records))]
        rows, dead_letters = self._intake.transactions(records, labelled=True)
        rows = rows[rows.verdict != Verdict.UNKNOWN]
        examples = Examples.settled(
            Fields.of(rows), rows.categories, rows.amount, rows.verdict == Verdict.FRAUD, rows.time
        )
        self._queue(_Waiting(partition, examples, np.column_stack([rows.origin + 1, 0 * rows.origin])))
        return dead_letters.rejects

    def _queue(self, waiting: _Waiting) -> None:
        if len(waiting.examples):
            self._waiting.append(waiting)

    def _announce(self, trained: Trained, trainer: Trainer) -> None:
        if trained.hold:
            self._metrics.held.labels(trained.hold.reason).inc()
            _log.error("Held back the member of chunk %d: %s.", trainer.chunks, trained.hold.detail)
        else:
            self._metrics.published.inc()
            kind, version = "provisional " * trained.is_provisional, trained.ensemble.version
            _log.info("Published the %smember %s; there are %d.", kind, version, len(trainer.members))
            self._store.prune(self._settings.site, log_retention(self._settings))

    def _save(self, trainer: Trainer) -> None:
        before = self._manifest
        self._manifest = publish_trainer(trainer, before, self._store, self._state, self._cursors, self._rows)
        self._saved_at = time.monotonic()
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
        if is_old and self._cursors != self._manifest.offsets:
            self._save(trainer)


def publish_trainer(
    trainer: Trainer, before: Manifest, store: Store, state: Blobs, cursors: list[tuple[int, int]], rows: int
) -> Manifest:
    """Publish a trainer's members, and the checkpoint from which another can carry on."""
    version = f"{before.site}-{trainer.sequence}"
    manifest = msgspec.structs.replace(
        before,
        version=version,
        trained_at=before.trained_at if version == before.version else time.time(),
        chunks=trainer.chunks,
        rows=rows,
        offsets=list(cursors),
        state=state.put(f"trainer/{before.site}", SNAPSHOT.pack(before.fingerprint, trainer.arrays())),
    )
    return store.publish(manifest, trainer.members)


def run_trainer(settings: WorkerSettings) -> int:
    return supervise("trainer", settings, TrainerMetrics(), TrainerLoop)
