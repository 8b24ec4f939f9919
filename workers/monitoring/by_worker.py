"""The metrics of several workers on one port."""

from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric


def by_worker(metrics: Mapping[str, Iterable[Metric]], is_up: Mapping[str, bool]) -> Iterator[Metric]:
    """Each sample gains a `worker` label."""
    up = GaugeMetricFamily("streamcs_worker_up", "1 while a worker of `run` is healthy.", labels=["worker"])
    families: dict[str, Metric] = {}
    for role, its_own in metrics.items():
        up.add_metric([role], int(is_up[role]))
        for metric in its_own:
            family = families.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
            for sample in metric.samples:
                family.add_sample(sample.name, sample.labels | {"worker": role}, sample.value)
    yield from (up, *families.values())
