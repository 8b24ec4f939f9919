"""What the workers export to Prometheus. They update it only once the work is committed."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.intake.rejects import REASONS
from streamcs.labelling.labeller import LABEL_OUTCOMES
from streamcs.learning.delay import Delays
from streamcs.learning.gate import HOLD_REASONS
from streamcs.ledger.comparison import COMPARED_COUNTS, COMPARED_MONEY, compared, variance
from streamcs.ledger.ledger import COUNTS, MONEY
from streamcs.ledger.money import MICRO
from streamcs.ledger.side_ledger import RULE_COUNTS, Totals
from streamcs.reading.files.json_records import RECORD_REASONS
from streamcs.reading.files.sheet import SKIPS
from streamcs.records.actions import SUPPRESSING_REASONS, Reason
from streamcs.records.decisions import Decisions
from streamcs.schema import Layout

_log = logging.getLogger(__name__)
_ROWS_BEFORE_WARNING = 2_000
disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    """Those that every worker has."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        reasons = (
            *RECORD_REASONS,
            *REASONS,
            "bad_wire_format",
            "bad_batch",
            "no_features",
            "bad_list_change",
        )
        self.dead_letters = self.counter("dead_letters", "Records that could not be used.", reason=reasons)
        self.skipped = self.counter("skipped_records", "Events that are no payments.", reason=[*SKIPS])
        self.recoveries = self.counter("recoveries", "Times that the worker went back to its last commit.")
        self._lag = self.gauge("consumer_lag_records", "Offsets not yet read.", "topic", "partition")
        self._lagging: dict[str, set[int]] = {}

    def counter(self, name: str, help: str, **labels: Sequence[str]) -> Counter:
        counter = Counter(f"streamcs_{name}", help, list(labels), registry=self.registry)
        for values in labels.values():
            for value in values:  # a series that starts at zero lets rate() see its first step
                counter.labels(value)
        return counter

    def gauge(self, name: str, help: str, *labels: str) -> Gauge:
        return Gauge(f"streamcs_{name}", help, labels, registry=self.registry)

    def set_lag(self, topic: str, lags: Mapping[int, int]) -> None:
        for partition in self._lagging.get(topic, set()) - lags.keys():
            self._lag.remove(topic, partition)
        self._lagging[topic] = set(lags)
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
    def __init__(self, layout: Layout, cost: float) -> None:
        super().__init__()
        self._layout, self._cost = layout, cost
        self._fields = (*layout.numbers[: layout.fields], *layout.categories)
        self._missing_run = np.zeros(len(self._fields), np.int64)
        self._transactions = self.counter("transactions", "Transactions scored.")
        self._cold = self.counter("cold_start_transactions", "Transactions scored by the base rate.")
        self._alerts = self.counter("alerts", "Alerts raised.")
        self._recovered = self.counter("expected_recovered_money", "The sum of P × amount over alerts.")
        self._spent = self.counter("investigation_cost_money", "The cost of the alerts raised.")
        suppressed = [reason.name.lower() for reason in SUPPRESSING_REASONS]
        self._suppressed = self.counter("suppressed_alerts", "Alerts withheld.", reason=suppressed)
        missing = self.counter("missing_values", "Values that were absent or unreadable.", field=self._fields)
        unseen = self.counter("unseen_categories", "Values that no member knows.", field=layout.categories)
        self._missing = [missing.labels(name) for name in self._fields]
        self._unseen = [unseen.labels(name) for name in layout.categories]
        self.miskeyed = self.counter(
            "miskeyed_transactions", "Sampled records not keyed by the first entity."
        )
        self.refused = self.counter("members_refused", "Members or manifests that failed their checks.")
        self._members = self.gauge("ensemble_members", "Members being averaged.")
        self._published = math.nan
        age = self.gauge("ensemble_age_seconds", "Time since the ensemble in use was published.")
        age.set_function(lambda: time.time() - self._published)
        self._info = self.gauge("ensemble_info", "The ensemble in use.", "version", "pinned")
        self._rule_hits = self.counter("rule_hits", "Transactions that a rule matched.", rule=())
        self.latency = _Latency()
        self.registry.register(self.latency)

    def set_ensemble(self, ensemble: Ensemble, published: float, *, is_pinned: bool = False) -> None:
        self._members.set(len(ensemble.members))
        self._published = published
        self._info.clear()
        self._info.labels(ensemble.version, str(is_pinned).lower()).set(1)

    def set_rules(self, version: int, names: Sequence[str], refused: int) -> None:
        super().set_rules(version, names, refused)
        for name in names:
            self._rule_hits.labels(name)

    def count(self, decisions: Decisions, ensemble: Ensemble) -> None:
        reasons = np.bincount(decisions.reason, minlength=len(Reason)).tolist()
        alerts = int(decisions.alert.sum())
        self._transactions.inc(len(decisions))
        self._cold.inc(0 if ensemble.members else len(decisions))
        self._alerts.inc(alerts)
        self._spent.inc(alerts * self._cost)
        self._recovered.inc(float(decisions.risk[decisions.alert].sum()))
        for reason in SUPPRESSING_REASONS:
            if reasons[reason]:
                self._suppressed.labels(reason.name.lower()).inc(reasons[reason])
        if decisions.has_hits:
            hits = decisions.rule_hits()
            for name, count in hits.count_by_rule(np.ones(len(hits), int)).items():
                self._rule_hits.labels(name).inc(count)
        blanks = np.isnan(decisions.numbers[:, : self._layout.fields]), decisions.categories == 0
        missing = np.concatenate([np.count_nonzero(blank, axis=0) for blank in blanks])
        unseen = ensemble.unseen(decisions.categories)
        for counters, counts in ((self._missing, missing), (self._unseen, unseen)):
            for at in np.flatnonzero(counts):
                counters[at].inc(int(counts[at]))
        run = np.where(missing == len(decisions), self._missing_run + missing, 0)
        self._warn_of_lost_fields(run, ensemble)

    def _warn_of_lost_fields(self, run: Array, ensemble: Ensemble) -> None:
        for at in np.flatnonzero((run >= _ROWS_BEFORE_WARNING) & (self._missing_run < _ROWS_BEFORE_WARNING)):
            name = self._fields[at]
            if any(
                item.feature == name for member in ensemble.members.values() for item in member.header.inputs
            ):
                _log.warning("The members use %r, and the last %d transactions lacked it.", name, run[at])
        self._missing_run = run


class _Latency(Collector):
    """A histogram that takes a whole batch at once, which the client's own cannot."""

    _BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

    def __init__(self) -> None:
        self._state = np.zeros(len(self._BOUNDS) + 1, np.int64), 0.0

    def observe(self, seconds: Array) -> None:
        counts, total = self._state
        seconds = seconds.clip(0)
        added = np.bincount(np.searchsorted(self._BOUNDS, seconds), minlength=len(counts))
        self._state = counts + added, total + float(seconds.sum())

    def collect(self) -> Iterator[Metric]:
        counts, total = self._state
        bounds = [*map(str, map(float, self._BOUNDS)), "+Inf"]
        buckets = list(zip(bounds, counts.cumsum().tolist(), strict=True))
        help = "From a record's Kafka timestamp to the commit of its decision."
        yield HistogramMetricFamily("streamcs_decision_latency_seconds", help, buckets, total)


class LabellerMetrics(Metrics, Collector):
    """The ledger is state, so it is exported as gauges, by whoever owns each partition."""

    def __init__(self) -> None:
        super().__init__()
        self.committed: dict[int, tuple[Mapping[str, int], Mapping[str, int], Totals]] = {}
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        def family(name: str, help: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"streamcs_{name}", help, labels=["partition", *labels])

        money = family("ledger_money", "The ledger's totals, in the currency of the cost.", "account")
        rows = family("ledger_transactions", "The ledger's counts.", "kind")
        labels = family("labels", "Labels for this partition's decisions, by what became of them.", "outcome")
        read = family("labels_read", "Labels read, for whichever partition.")
        unclaimed = family("labels_unclaimed", "Labels that waited in vain for a decision of this partition.")
        added = family("rule_added_money", "The benefit with a rule, less the benefit without it.", "rule")
        hits = family(
            "rule_transactions", "A rule's matured hits, and those that it was right about.", "rule", "kind"
        )
        doubt = family("ledger_benefit_variance", "Of the benefit, where a hold-out makes it an estimate.")
        rival_money = family("comparison_money", "Money beside a rival's.", "rival", "account")
        rival_rows = family("comparison_transactions", "Counts beside a rival's.", "rival", "kind")
        rival_doubt = family("comparison_variance", "Of the difference in benefit.", "rival")
        for partition, (totals, counts, aside) in list(self.committed.items()):
            at = str(partition)
            doubt.add_metric([at], totals.get("variance", 0))
            for rival, its in aside.get("rivals", {}).items():
                figures = compared(its)
                rival_doubt.add_metric([at, rival], variance(its))
                for metric, names in ((rival_money, COMPARED_MONEY), (rival_rows, COMPARED_COUNTS)):
                    for name in names:
                        metric.add_metric([at, rival, name], figures[name])
            for rule, its in aside.get("rules", {}).items():
                added.add_metric([at, rule], its["added"] / MICRO)
                for kind in RULE_COUNTS:
                    hits.add_metric([at, rule, kind], its[kind])
            for account in MONEY:
                money.add_metric([at, account], totals.get(account, 0) / MICRO)
            for kind in COUNTS:
                rows.add_metric([at, kind], totals.get(kind, 0))
            rows.add_metric([at, "duplicate_ids"], counts.get("duplicate_transaction", 0))
            for outcome in LABEL_OUTCOMES:
                labels.add_metric([at, outcome], counts.get(outcome, 0))
            read.add_metric([at], counts.get("read", 0))
            unclaimed.add_metric([at], counts.get("unclaimed", 0))
        yield from (
            money,
            rows,
            labels,
            read,
            unclaimed,
            added,
            hits,
            doubt,
            rival_money,
            rival_rows,
            rival_doubt,
        )


class GatewayMetrics(RuleMetrics):
    def __init__(self) -> None:
        super().__init__()
        results = ("answer", "fallback", "label", "refused")
        self._requests = self.counter("gateway_requests", "Requests, by what they got.", result=results)
        help = "From a transaction's request to its answer or fallback."
        self._seconds = Histogram("streamcs_gateway_latency_seconds", help, registry=self.registry)

    def count(self, result: str, seconds: float) -> None:
        self._requests.labels(result).inc()
        if result in ("answer", "fallback"):
            self._seconds.observe(seconds)


class TrainerMetrics(Metrics):
    def __init__(self) -> None:
        super().__init__()
        self.active = self.gauge("trainer_active", "1 for the active trainer, 0 for a standby.")
        self.fill = self.gauge("chunk_fill_ratio", "How full the next chunk is.")
        self.published = self.counter("members_published", "Members trained and published.")
        self.held = self.counter("members_held_back", "Members that the gate held back.", reason=HOLD_REASONS)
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

    def set_delays(self, delays: Delays | None) -> None:
        """A standby has none."""
        self._unreported.set(delays.unreported if delays else 0)
        if not (shares := delays.by_day if delays else {}):
            self._reported.clear()
        for days, share in shares.items():
            self._reported.labels(days).set(share)
