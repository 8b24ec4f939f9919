"""What the workers export to Prometheus. They update it only once the work is committed."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, disable_created_metrics
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.intake.rejects import REASONS
from streamcs.learning.delay import Delays
from streamcs.learning.gate import HOLD_REASONS
from streamcs.learning.trainer import Trained, Trainer
from streamcs.policy.prices import Prices
from streamcs.reading.files.json_records import RECORD_REASONS
from streamcs.reading.files.sheet import SKIPS
from streamcs.records.actions import ACTION_WORDS, SUPPRESSING_REASONS, ActionReason
from streamcs.records.decisions import Decisions
from streamcs.schema import Layout

from .health import Health

_log = logging.getLogger(__name__)
_ROWS_BEFORE_WARNING = 2_000
disable_created_metrics()  # type: ignore[no-untyped-call]


_DEAD_LETTER_REASONS = (
    *RECORD_REASONS,
    *REASONS,
    "bad_wire_format",
    "bad_batch",
    "no_features",
    "bad_list_change",
)


class Metrics:
    """The metrics that every worker has. Each name gets the prefix `streamcs_`."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.dead_letters = self.counter(
            "dead_letters", "Records that could not be used.", reason=_DEAD_LETTER_REASONS
        )
        self.skipped = self.counter("skipped_records", "Events that are no payments.", reason=[*SKIPS])
        self.recoveries = self.counter("recoveries", "Times that the worker went back to its last commit.")
        self._lag = self.gauge("consumer_lag_records", "Offsets not yet read.", "topic", "partition")
        self._partitions_with_lag: dict[str, set[int]] = {}  # by topic

    def counter(self, name: str, help: str, **labels: Sequence[str]) -> Counter:
        """A new counter. It may have one label, which is given with the values that are known now."""
        counter = Counter(f"streamcs_{name}", help, list(labels), registry=self.registry)
        for values in labels.values():
            for value in values:  # a series that starts at zero lets rate() see its first step
                counter.labels(value)
        return counter

    def gauge(self, name: str, help: str, *labels: str) -> Gauge:
        return Gauge(f"streamcs_{name}", help, labels, registry=self.registry)

    def show_stalls(self, health: Health) -> None:
        stalled = self.gauge("stalled_seconds", "Time since the worker last made progress.")
        stalled.set_function(lambda: health.idle_seconds)

    def set_lag(self, topic: str, lags: Mapping[int, int]) -> None:
        """Show these partitions' lags, and no longer those of the topic's other partitions."""
        for partition in self._partitions_with_lag.get(topic, set()) - lags.keys():
            self._lag.remove(topic, partition)
        self._partitions_with_lag[topic] = set(lags)
        for partition, lag in lags.items():
            self._lag.labels(topic, partition).set(max(0, lag))


class RuleMetrics(Metrics):
    """Those of a worker that follows the rules."""

    def __init__(self) -> None:
        super().__init__()
        self._rules_version = self.gauge("rules_version", "The version of the rules and lists in use.")
        self._rules_refused = self.gauge("rules_refused", "Published rules, or changes, that cannot be used.")

    def set_rules(self, version: int, names: Sequence[str], refused: int) -> None:
        self._rules_version.set(version)
        self._rules_refused.set(refused)


class ScorerMetrics(RuleMetrics):
    """A scorer's metrics: its decisions, their fields and their latency, and its ensemble."""

    def __init__(self, layout: Layout, prices: Prices) -> None:
        super().__init__()
        self._prices = prices
        self._transactions = self.counter("transactions", "Transactions scored.")
        self._cold_starts = self.counter("cold_start_transactions", "Transactions scored by the base rate.")
        self._alerts = self.counter("alerts", "Alerts raised.")
        self._recovered = self.counter(
            "expected_recovered_money", "The fraud money that the alerts should stop."
        )
        self._spent = self.counter(
            "investigation_cost_money", "Their fees, and the sales that they should lose."
        )
        self._actions = self.counter("actions", "Transactions, by what was done.", action=ACTION_WORDS)
        suppressing = [reason.name.lower() for reason in SUPPRESSING_REASONS]
        self._suppressed = self.counter("suppressed_alerts", "Alerts withheld.", reason=suppressing)
        self.retries = self.counter("retries", "Identical retries, which kept their first decisions.")
        self._corrections = self.counter("corrections", "Decisions changed to what their callers were told.")
        self._rule_hits = self.counter("rule_hits", "Transactions that a rule matched.", rule=())
        self._fields = _FieldMetrics(self, layout)
        self.miskeyed = self.counter(
            "miskeyed_transactions", "Sampled records not keyed by the first entity."
        )
        self.latency = _Latency()
        self.registry.register(self.latency)

        self.refused = self.counter("members_refused", "Members or manifests that failed their checks.")
        self._members = self.gauge("ensemble_members", "Members being averaged.")
        self._ensemble_info = self.gauge("ensemble_info", "The ensemble in use.", "version", "pinned")
        self._published_at = math.nan
        age = self.gauge("ensemble_age_seconds", "Time since the ensemble in use was published.")
        age.set_function(lambda: time.time() - self._published_at)

    def set_ensemble(self, ensemble: Ensemble, published_at: float, *, is_pinned: bool = False) -> None:
        self._members.set(len(ensemble.members))
        self._published_at = published_at
        self._ensemble_info.clear()
        self._ensemble_info.labels(ensemble.version, str(is_pinned).lower()).set(1)

    def set_rules(self, version: int, names: Sequence[str], refused: int) -> None:
        super().set_rules(version, names, refused)
        for name in names:
            self._rule_hits.labels(name)

    def count(self, decisions: Decisions, ensemble: Ensemble) -> None:
        self._transactions.inc(len(decisions))
        if not ensemble.members:
            self._cold_starts.inc(len(decisions))

        for action, count in zip(ACTION_WORDS, np.bincount(decisions.action).tolist(), strict=False):
            self._actions.labels(action).inc(count)
        self._count_alerts(decisions)

        by_reason = np.bincount(
            decisions.reason[decisions.is_suppressed], minlength=len(ActionReason)
        ).tolist()
        for reason in SUPPRESSING_REASONS:
            if by_reason[reason]:
                self._suppressed.labels(reason.name.lower()).inc(by_reason[reason])
        if decisions.has_hits:
            hits = decisions.rule_hits()
            for name, count in hits.count_by_rule(np.ones(len(hits), int)).items():
                self._rule_hits.labels(name).inc(count)
        self._fields.count(decisions, ensemble)

    def count_corrections(self, corrections: Decisions) -> None:
        self._corrections.inc(len(corrections))
        self._count_alerts(corrections)

    def _count_alerts(self, decisions: Decisions) -> None:
        alerts = np.flatnonzero(decisions.is_new_alert)
        if not len(alerts):
            return
        action = decisions.action[alerts]
        probability = decisions.probability[alerts]
        exposure = decisions.exposure[alerts]
        fee, stops, turns_away = self._prices.effect(action)
        lost_sales = turns_away * (1 - probability) * self._prices.sale(exposure)
        self._alerts.inc(len(action))
        self._recovered.inc(float((stops * probability * exposure).sum()))
        self._spent.inc(float((fee + lost_sales).sum()))


class _FieldMetrics:
    """Counts missing values and unseen categories, and warns when a field that is in use stops arriving."""

    def __init__(self, metrics: Metrics, layout: Layout) -> None:
        self._own_numbers = layout.fields
        self._names = (*layout.numbers[: layout.fields], *layout.categories)
        missing = metrics.counter("missing_values", "Values that were absent or unreadable.", field=())
        unseen = metrics.counter("unseen_categories", "Values that no member knows.", field=())
        self._missing = [missing.labels(name) for name in self._names]
        self._unseen = [unseen.labels(name) for name in layout.categories]
        self._rows_without = np.zeros(len(self._names), np.int64)  # since each field was last seen

    def count(self, decisions: Decisions, ensemble: Ensemble) -> None:
        missing_numbers = np.count_nonzero(np.isnan(decisions.numbers[:, : self._own_numbers]), axis=0)
        missing_categories = np.count_nonzero(decisions.categories == 0, axis=0)
        missing = np.concatenate([missing_numbers, missing_categories])
        _increase(self._missing, missing)
        _increase(self._unseen, ensemble.unseen(decisions.categories))

        was_lost = self._rows_without >= _ROWS_BEFORE_WARNING
        self._rows_without = np.where(missing == len(decisions), self._rows_without + missing, 0)
        is_lost = self._rows_without >= _ROWS_BEFORE_WARNING
        for at in np.flatnonzero(is_lost & ~was_lost):
            in_use = {item.feature for member in ensemble.members.values() for item in member.header.inputs}
            name = self._names[at]
            if name in in_use:
                rows = self._rows_without[at]
                _log.warning("The members use %r, and the last %d transactions lacked it.", name, rows)


def _increase(counters: list[Counter], counts: Array) -> None:
    for at in np.flatnonzero(counts):
        counters[at].inc(int(counts[at]))


class _Latency(Collector):
    """A histogram that takes a whole batch at once, which the client's own cannot."""

    _BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

    def __init__(self) -> None:
        # The counts and their sum are replaced together, since a scrape comes on another thread.
        self._state = (np.zeros(len(self._BOUNDS) + 1, np.int64), 0.0)

    def observe(self, seconds: Array) -> None:
        counts, total = self._state
        seconds = seconds.clip(0)
        added = np.bincount(np.searchsorted(self._BOUNDS, seconds), minlength=len(counts))
        self._state = (counts + added, total + float(seconds.sum()))

    def collect(self) -> Iterator[Metric]:
        counts, total = self._state
        bounds = [*(str(float(bound)) for bound in self._BOUNDS), "+Inf"]
        buckets = list(zip(bounds, counts.cumsum().tolist(), strict=True))
        help = "From a record's arrival to the commit of its decision."
        yield HistogramMetricFamily("streamcs_decision_latency_seconds", help, buckets, total)


class GatewayMetrics(RuleMetrics):
    """A gateway's metrics: what became of its requests, and how soon."""

    def __init__(self) -> None:
        super().__init__()
        results = ("answer", "fallback", "label", "event", "refused")
        self._requests = self.counter("gateway_requests", "Requests, by what they got.", result=results)
        help = "From a transaction's request to its answer or fallback."
        self._seconds = Histogram("streamcs_gateway_latency_seconds", help, registry=self.registry)

    def count(self, result: str, seconds: float) -> None:
        self._requests.labels(result).inc()
        if result in ("answer", "fallback"):
            self._seconds.observe(seconds)


class TrainerMetrics(Metrics):
    """A trainer's metrics: its chunk, its members, and its estimates of what goes unreported."""

    def __init__(self) -> None:
        super().__init__()
        self._report_rate = self.gauge(
            "alert_report_ratio", "The chance that a fraud which got this action is reported.", "action"
        )
        self._fraud_ratio = self.gauge(
            "unconfirmed_fraud_ratio", "The share of the risk of unlabelled alerts that is fraud.", "action"
        )
        self.active = self.gauge("trainer_active", "1 for the active trainer, 0 for a standby.")
        self.fill = self.gauge("chunk_fill_ratio", "How full the next chunk is.")
        self._published = self.counter("members_published", "Members trained and published.")
        self._held = self.counter(
            "members_held_back", "Members that the gate held back.", reason=HOLD_REASONS
        )
        self._reported = self.gauge(
            "fraud_reported_ratio", "The share of frauds reported by this age.", "days"
        )
        self._unreported = self.gauge(
            "unreported_fraud_money", "An estimate of the fraud yet to be reported."
        )
        self.duration = Histogram(
            "streamcs_training_duration_seconds",
            "Time to train and check a member.",
            buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
            registry=self.registry,
        )

    def count(self, trained: Trained) -> None:
        """Count a member that has been published, or held back, and log it."""
        if trained.held_back:
            self._held.labels(trained.held_back.reason).inc()
            _log.error("Held back a member: %s.", trained.held_back.detail)
            return
        self._published.inc()
        kind = "provisional member" if trained.is_provisional else "member"
        ensemble = trained.ensemble
        _log.info("Published the %s %s; there are %d.", kind, ensemble.version, len(ensemble.members))

    def set_beliefs(self, trainer: Trainer | None) -> None:
        """Show the trainer's estimates. A standby shows none, since any value would be taken for one."""
        if not trainer:
            self._report_rate.clear()
            self._fraud_ratio.clear()
            return
        for action, belief in trainer.alert_reports.items():
            self._report_rate.labels(action.word).set(belief.rate)
        for action, ratio in trainer.unconfirmed_fraud_ratios.items():
            self._fraud_ratio.labels(action.word).set(ratio)

    def set_delays(self, delays: Delays | None) -> None:
        """Show the delay curve. A standby has none."""
        self._unreported.set(delays.unreported if delays else 0)
        shares = delays.by_day if delays else {}
        if not shares:
            self._reported.clear()
        for days, share in shares.items():
            self._reported.labels(days).set(share)
