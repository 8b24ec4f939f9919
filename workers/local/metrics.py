"""A local server's metrics, under the names and the `worker` labels that they have on Kafka."""

import logging
from collections.abc import Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from streamcs.columns.units import SECOND
from streamcs.features.featuriser import layout_of
from streamcs.records.incidents import Incident
from streamcs.store.formats import Books
from streamcs.store.state import State

from ..monitoring.by_worker import by_worker
from ..monitoring.health import Health
from ..monitoring.ledger_metrics import LabellerMetrics, PartitionTotals
from ..monitoring.metrics import GatewayMetrics, ScorerMetrics, TrainerMetrics
from ..monitoring.watcher_metrics import WatcherMetrics

_log = logging.getLogger(__name__)


class LocalMetrics(Collector):
    """Each stage's, as if it were a worker with one partition."""

    def __init__(self, state: State, health: Health) -> None:
        self.scorer = ScorerMetrics(layout_of(state.schema), state.engine.prices)
        self.gateway = GatewayMetrics()
        self.labeller = LabellerMetrics()
        self.trainer = TrainerMetrics()
        self.watcher = WatcherMetrics()
        self.console: Collector | None = None
        self._health = health
        self._state = state
        self._ensemble: tuple[str, bool] | None = None
        self._last_incident = max((incident.id for incident in state.engine.watcher.book), default=0)
        self.trainer.active.set(1)
        self.labeller.set_step_up_settings(state.settings)
        self.scorer.show_stalls(health)

    def collect(self) -> Iterator[Metric]:
        roles = ("scorer", "gateway", "labeller", "trainer", "watcher")
        metrics = {role: getattr(self, role).registry.collect() for role in roles}
        if self.console:
            metrics["console"] = self.console.collect()
        return by_worker(metrics, dict.fromkeys(metrics, self._health.status().not_healthy is None))

    def show_scoring(self, books: Books) -> None:
        """The ensemble, the ledger and the incidents."""
        engine = self._state.engine
        ensemble = (engine.ensemble.version, engine.pinned is not None)
        if ensemble != self._ensemble:
            self._ensemble = ensemble
            published_at = (books.trained_at or 0) / SECOND
            self.scorer.set_ensemble(engine.ensemble, published_at, is_pinned=engine.pinned is not None)
        labeller = engine.labeller
        totals = PartitionTotals(books.ledger, dict(labeller.counts), labeller.side_ledger.totals)
        self.labeller.books = {0: totals}
        self._show_incidents(list(engine.watcher.book))

    def show_learning(self) -> None:
        """Only while no other thread has the trainer."""
        trainer = self._state.engine.trainer
        self.trainer.fill.set(trainer.fill / self._state.settings.rows_per_chunk)
        self.trainer.set_beliefs(trainer)
        self.trainer.set_delays(trainer.delays_so_far)

    def _show_incidents(self, incidents: list[Incident]) -> None:
        self.watcher.set_incidents(incidents)
        for incident in incidents:
            if incident.id > self._last_incident:
                self._last_incident = incident.id
                self.watcher.opened.labels(incident.kind).inc()
                _log.warning("Incident %d is open, of the kind %s.", incident.id, incident.kind)
