"""What the console exports to Prometheus: the card networks' ratios, and how events fare in and out."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError

from streamcs.columns.units import DAY

from ..timing import wall_time
from .ratios import Month, ratios_in
from .storage import disputes, webhooks
from .storage.database import Database


class ConsoleMetrics(Collector):
    """They are read from the database at each scrape. A figure that is not known has no sample."""

    def __init__(self, database: Database, ratio_limits: Mapping[str, float] | None) -> None:
        self._database = database
        self._limits = ratio_limits

    def collect(self) -> Iterator[Metric]:
        try:
            with self._database.reading() as connection:
                reports = disputes.reports(connection)
                paid = disputes.PAYMENTS_BY_DAY.get(connection)
                backlog = webhooks.backlog(connection)
        except SQLAlchemyError:
            return
        now = wall_time()
        ratios = {
            one.programme.name: one
            for one in ratios_in(Month.of(now // DAY), now, reports, paid, self._limits)
        }
        for name, help, attribute in (
            ("network_ratio", "This month's ratio, as the card network counts it.", "value"),
            ("network_ratio_heading", "What it is expected to be at the month's end.", "heading"),
            ("network_ratio_limit", "The ratio at which the network acts.", "limit"),
            ("network_reports", "This month's reports that count in it.", "reports"),
        ):
            yield _gauge(
                name, help, "programme", {key: getattr(one, attribute) for key, one in ratios.items()}
            )

        recent = [one for one in reports if one.event.at > now - 7 * DAY]
        fates = dict.fromkeys(("matched", "unmatched", "test"), 0) | Counter(one.fate for one in recent)
        yield _gauge("processor_events", "Those of the last 7 days, by what became of them.", "fate", fates)
        states = {"waiting": backlog.waiting, "failing": backlog.failing, "given_up": backlog.given_up}
        yield _gauge("webhooks", "Events that have yet to reach the shop's URL.", "state", states)


def _gauge(name: str, help: str, label: str, values: Mapping[str, float | None]) -> Metric:
    gauge = GaugeMetricFamily(f"streamcs_{name}", help, labels=[label])
    for key, value in values.items():
        if value is not None:
            gauge.add_metric([key], value)
    return gauge
