"""What the watcher exports to Prometheus."""

from collections.abc import Sequence

from streamcs.records.incidents import Incident, IncidentKind

from .metrics import Metrics


class WatcherMetrics(Metrics):
    """An incident's values are in no label. `streamcs incidents` and the console have those."""

    def __init__(self) -> None:
        super().__init__()
        self.watched = self.counter("watched_transactions", "Transactions that the watcher has read.")
        self.opened = self.counter("incidents", "Incidents opened.", kind=list(IncidentKind))
        self._open = self.gauge("incidents_open", "Incidents that are open.", "kind")
        self._reacting = self.gauge("incidents_raising_p", "Incidents whose reports raise their segment's P.")
        self._suspect = self.gauge("amounts_suspect", "1 while the amounts are broken, and so all money is.")

    def set_incidents(self, incidents: Sequence[Incident]) -> None:
        for kind in IncidentKind:
            self._open.labels(kind).set(sum(one.is_open and one.kind == kind for one in incidents))
        self._reacting.set(sum(one.reaction is not None for one in incidents))
        self._suspect.set(any(one.puts_amounts_in_doubt for one in incidents))
