"""The result of a backtest."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What `backtest --json` prints. Money is in the currency of the cost, and a share of nothing is None.

    fraud_amount = caught_amount + missed_amount + refund_amount
    recovered = caught_amount + fees_saved, and missed = missed_amount + fees_lost
    benefit = recovered - investigation_cost
    """

    transactions: int
    rejected: int
    unlabelled: int
    frauds: int
    fraud_amount: float
    alerts: int
    frauds_caught: int
    recovered: float
    investigation_cost: float
    missed: float
    out_of_reach: float
    benefit: float
    perfect_benefit: float
    alert_all_benefit: float
    predicted_fraud_amount: float
    precision: float | None
    share_of_fraud_money_caught: float | None
    share_of_perfect: float | None
    suppressed: dict[str, int]
    suppressed_benefit: dict[str, float]
    cold_start_transactions: int
    members_trained: int
    members_held_back: int
    priced_alerts: int = 0  # those with a label, which are all that cost anything here
    caught_amount: float = 0.0
    missed_amount: float = 0.0
    refund_amount: float = 0.0  # of refunds that are labelled as fraud, which is negative
    fees_saved: float = 0.0
    fees_lost: float = 0.0
    predicted_fees: float = 0.0
    benefit_interval: list[float] = field(default_factory=list)
    dates: list[str] = field(default_factory=list)
    by_month: dict[str, dict[str, Any]] = field(default_factory=dict)
    # These two are estimates, from the labels that had arrived by the last transaction.
    reported_by_day: dict[str, float] = field(default_factory=dict)
    unreported_fraud_amount: float = 0.0
    settings: dict[str, Any] = field(default_factory=dict, compare=False)  # as given, or their defaults
    # The rest are left out of the JSON when they do not apply.
    left_out: dict[str, int] | None = field(default=None, compare=False)
    perfect_benefit_within_budget: float | None = None
    further_slots: list[dict[str, float]] | None = None
    frauds_stopped: int | None = None
    stopped_estimate: float | None = None  # a part of what was missed, and no part of the benefit
    rules: dict[str, dict[str, Any]] | None = None
    benefit_without_rules: float | None = None
    incumbent_benefit: float | None = None
    comparisons: dict[str, dict[str, Any]] | None = None
    ledger_benefit: float | None = None  # what the workers would book, when alerts hide their labels
    ledger_interval: list[float] | None = None

    def as_json(self) -> dict[str, Any]:
        optional = {item.name for item in fields(self) if item.default is None}
        return {key: value for key, value in asdict(self).items() if value is not None or key not in optional}

    def money_lines(self) -> dict[str, list[tuple[str, float]]]:
        """For the terminal and the report. The first two each end with their sum."""
        has_fees = bool(self.fees_saved or self.fees_lost)
        return {
            "Benefit": [
                (f"Fraud caught, in {self.frauds_caught:,} payments", self.caught_amount),
                *[("Fees saved", self.fees_saved)] * has_fees,
                (f"Cost of {self.priced_alerts:,} alerts", 0 - self.investigation_cost),
                ("Benefit", self.benefit),
            ],
            "Fraud money": [
                ("Caught", self.caught_amount),
                (f"Missed, in {self.frauds - self.frauds_caught:,} payments", self.missed_amount),
                *[("Refunds labelled as fraud", self.refund_amount)] * bool(self.refund_amount),
                ("Fraud money", self.fraud_amount),
            ],
            "Apart from these": [
                *[("Fees on the missed frauds", self.fees_lost)] * has_fees,
                ("Out of reach: frauds below the cost" + ", with fees" * has_fees, self.out_of_reach),
                ("Predicted fraud money: the sum of P × amount", self.predicted_fraud_amount),
                *[
                    (
                        f"Estimate: {self.frauds_stopped} missed frauds on cards that an alert had stopped",
                        self.stopped_estimate or 0,
                    )
                ]
                * (self.stopped_estimate is not None),
                *(
                    (
                        f"Forgone by {count:,} suppressed alerts: {reason.replace('_', ' ')}",
                        self.suppressed_benefit[reason],
                    )
                    for reason, count in self.suppressed.items()
                    if count
                ),
            ],
        }
