"""The trainer worker: examples in, members and manifests out. One trainer of a site is active at a time.

The trainers of a site form a group on the models topic only to elect that one. What fences a replaced
trainer is its successor's new epoch in that topic, after which no reader accepts its manifests.
"""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from ...feature_sets import FeatureSets
from ...kafka.blobs import Blobs
from ...kafka.cluster import Cluster
from ...kafka.group import GroupMember
from ...kafka.reader import Reader
from ...kafka.topic_names import MANIFESTS
from ...memory import keep_freed_memory
from ...messages.intake import TopicIntake
from ...messages.labelled import LabelledReader
from ...models.store import Replaced, Store
from ...monitoring.health import Health
from ...monitoring.metrics import TrainerMetrics
from ...settings import WorkerSettings
from ...timing import Every
from ..loop.supervision import Worker
from ..loop.warm_up import warm_up
from .training import Resources, Training

_log = logging.getLogger(__name__)
_NICENESS = 5  # of the training thread, so that a scorer on the same machine gets the processor first


class TrainerLoop:
    """Stands by, and trains while its group makes it the site's active trainer."""

    def __init__(self, cluster: Cluster, health: Health, metrics: TrainerMetrics) -> None:
        features = FeatureSets(cluster)
        settings = cluster.settings
        topics = cluster.topics
        cluster.require(topics.state, topics.dead_letters)
        thread = ThreadPoolExecutor(1, "training", initializer=os.nice, initargs=(_NICENESS,))
        cluster.callback(thread.shutdown, wait=False)
        self._resources = Resources(
            cluster=cluster,
            features=features,
            labelled=Reader(cluster, topics.labelled, health.beat),
            decoder=LabelledReader(features, TopicIntake(features.schema, settings, health.pause)),
            store=Store(cluster, health.beat),
            state=Blobs(cluster, topics.state, beat=health.beat),
            thread=thread,
            metrics=metrics,
        )
        self._training: Training | None = None  # while this trainer is the active one
        self._health = health
        self._metrics = metrics
        self._rows_per_chunk = settings.rows_per_chunk
        self._time_to_check = Every(1)
        self._time_to_ask_for_lags = Every(0, when_quiet=health.seconds_between_beats)
        self._is_up_to_date = False
        self._time_to_estimate = Every(5)
        warm_up(health.beat)
        self._group = GroupMember(cluster, f"trainer.{settings.site}", topics.models, is_urgent=False)
        self._stand_by()

    def step(self) -> None:
        self._follow_election()
        try:
            if self._training:
                self._training.step()
            if self._time_to_check():
                self._report_progress()
        except Replaced as replaced:
            _log.warning("%s", replaced)
            self._stand_by()

    def finish(self) -> None:
        """Take a last snapshot, since the latest examples may leave their topic during a long stop."""
        if self._training:
            with suppress(Replaced):
                self._training.save_if_changed()

    def _follow_election(self) -> None:
        """The member that is given the manifests' partition is the active trainer."""
        self._group.poll(0 if self._training else 0.2)
        assignment = self._group.assignment
        if assignment is None:
            self._health.not_ready = "it is waiting for its consumer group"
            return
        if MANIFESTS not in assignment.partitions:
            self._stand_by()
        elif not self._training:
            self._training = Training(self._resources)
            self._metrics.active.set(1)
        self._health.not_ready = None

    def _stand_by(self) -> None:
        self._training = None
        self._metrics.active.set(0)
        self._metrics.fill.set(0)
        self._metrics.set_delays(None)
        self._metrics.set_beliefs(None)

    def _report_lags(self) -> None:
        """A standby asks too, to prove the broker alive."""
        labelled = self._resources.labelled
        if not self._time_to_ask_for_lags(is_quiet=self._is_up_to_date and labelled.is_quiet):
            return
        lags = labelled.lags()
        self._is_up_to_date = lags is not None and not any(lags.values())
        if lags is not None:
            self._metrics.set_lag(labelled.topic, lags if self._training else {})
            if self._group.assignment:
                self._health.beat()

    def _report_progress(self) -> None:
        self._report_lags()
        training = self._training
        if training and not training.is_busy:
            self._metrics.fill.set(training.trainer.fill / self._rows_per_chunk)
            self._metrics.set_beliefs(training.trainer)
            if self._time_to_estimate():
                self._metrics.set_delays(training.trainer.delays_so_far)
            training.save_if_old()
            training.train_if_asked()


def worker(settings: WorkerSettings) -> Worker:
    keep_freed_memory()
    metrics = TrainerMetrics()
    return Worker(metrics, partial(TrainerLoop, metrics=metrics))
