"""The labeller's metrics. The ledger is state, so whoever owns a partition exports its totals as gauges."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from streamcs.labelling.label_counts import LABEL_OUTCOMES
from streamcs.ledger import postings
from streamcs.ledger.comparison import COMPARED_COUNTS, COMPARED_MONEY, compared, variance
from streamcs.ledger.money import MICRO
from streamcs.ledger.postings import COUNTS, MONEY, account_of
from streamcs.ledger.side_ledger import RULE_COUNTS, Totals
from streamcs.records.actions import ALERTS, Action
from streamcs.settings import Settings

from .metrics import Metrics

# Each gauge's help, and the labels that it has after `partition`.
_GAUGES = {
    "ledger_money": ("The ledger's totals, in the currency of the cost.", ["account"]),
    "ledger_transactions": ("The ledger's counts.", ["kind"]),
    "ledger_benefit_variance": ("Of the benefit, where a hold-out makes it an estimate.", []),
    "action_money": ("What each action has gained, confirmed and not.", ["action", "account"]),
    "action_transactions": ("Each action's alerts, mature and pending.", ["action", "kind"]),
    "step_up_results": ("Step-ups, by their result.", ["result"]),
    "step_up_outcomes": (
        "Of the mature ones with a result: those expected by P, and those that passed.",
        ["kind"],
    ),
    "labels": ("Labels for this partition's decisions, by what became of them.", ["outcome"]),
    "labels_read": ("Labels read, for whichever partition.", []),
    "labels_unclaimed": ("Labels that waited in vain for a decision of this partition.", []),
    "rule_added_money": ("The benefit with a rule, less the benefit without it.", ["rule"]),
    "rule_transactions": ("A rule's matured hits, and those that it was right about.", ["rule", "kind"]),
    "comparison_money": ("Money beside a rival's.", ["rival", "account"]),
    "comparison_transactions": ("Counts beside a rival's.", ["rival", "kind"]),
    "comparison_variance": ("Of the difference in benefit.", ["rival"]),
}


class PartitionTotals(NamedTuple):
    """One partition's committed totals."""

    ledger: Mapping[str, int]
    label_counts: Mapping[str, int]
    side_ledger: Totals


class _Sample(NamedTuple):
    gauge: str
    labels: list[str]
    value: float


class LabellerMetrics(Metrics, Collector):
    """A labeller's metrics: the ledger of each partition that it owns."""

    def __init__(self) -> None:
        super().__init__()
        self.books: dict[int, PartitionTotals] = {}  # by partition
        self.registry.register(self)
        self._step_up_settings = self.gauge(
            "step_up_setting_ratio", "What the settings say of step-ups.", "rate"
        )

    def set_step_up_settings(self, settings: Settings) -> None:
        """Show the two settings of step-ups, beside the rates that are measured."""
        for rate, share in (("stops", settings.step_up_stops), ("abandons", settings.step_up_abandons)):
            if share is not None:
                self._step_up_settings.labels(rate).set(share)

    def collect(self) -> Iterator[Metric]:
        families = {
            name: GaugeMetricFamily(f"streamcs_{name}", help, labels=["partition", *labels])
            for name, (help, labels) in _GAUGES.items()
        }
        for partition, books in list(self.books.items()):
            for sample in (
                *_ledger_samples(books),
                *_action_samples(books.ledger),
                *_side_ledger_samples(books.side_ledger),
            ):
                families[sample.gauge].add_metric([str(partition), *sample.labels], sample.value)
        yield from families.values()


def _ledger_samples(books: PartitionTotals) -> Iterator[_Sample]:
    ledger = books.ledger
    counts = books.label_counts
    for account in MONEY:
        yield _Sample("ledger_money", [account], ledger.get(account, 0) / MICRO)
    for kind in COUNTS:
        yield _Sample("ledger_transactions", [kind], ledger.get(kind, 0))
    yield _Sample("ledger_transactions", ["duplicate_ids"], counts.get("duplicate_transaction", 0))
    yield _Sample("ledger_benefit_variance", [], ledger.get("variance", 0))
    for outcome in LABEL_OUTCOMES:
        yield _Sample("labels", [outcome], counts.get(outcome, 0))
    yield _Sample("labels_read", [], counts.get("read", 0))
    yield _Sample("labels_unclaimed", [], counts.get("unclaimed", 0))


def _action_samples(ledger: Mapping[str, int]) -> Iterator[_Sample]:
    def total(action: Action, name: str) -> int:
        return ledger.get(account_of(action, name), 0)

    for action in ALERTS:
        for account in postings.ACTION_MONEY:
            yield _Sample("action_money", [action.word, account], total(action, account) / MICRO)
        for kind in postings.ACTION_COUNTS:
            yield _Sample("action_transactions", [action.word, kind], total(action, kind))
    for result in postings.STEP_UP_COUNTS:
        yield _Sample("step_up_results", [result], total(Action.STEP_UP, result))
    for kind in postings.STEP_UP_SUMS:
        yield _Sample("step_up_outcomes", [kind], total(Action.STEP_UP, kind) / MICRO)


def _side_ledger_samples(side_ledger: Totals) -> Iterator[_Sample]:
    for rule, totals in side_ledger.get("rules", {}).items():
        yield _Sample("rule_added_money", [rule], totals.get("added", 0) / MICRO)
        for kind in RULE_COUNTS:
            yield _Sample("rule_transactions", [rule, kind], totals.get(kind, 0))
    for rival, totals in side_ledger.get("rivals", {}).items():
        figures = compared(totals)
        for account in COMPARED_MONEY:
            yield _Sample("comparison_money", [rival, account], figures[account])
        for kind in COMPARED_COUNTS:
            yield _Sample("comparison_transactions", [rival, kind], figures[kind])
        yield _Sample("comparison_variance", [rival], variance(totals))
