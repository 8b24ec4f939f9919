"""The result of a backtest."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

MoneyLine = tuple[str, float]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What `backtest --json` prints. Money is in the currency of the cost, and a share of nothing is None.

    fraud_amount = caught_amount + missed_amount + refund_amount
    recovered = caught_amount + fees_saved, and missed = missed_amount + fees_lost
    benefit = recovered - investigation_cost - step_up_fees - lost_sales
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
    step_up_fees: float = 0.0
    lost_sales: float = 0.0  # the margin on the honest payments that were turned away
    actions: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's count and benefit
    traffic: dict[str, float | None] = field(default_factory=dict)  # what got through, and who did not
    predicted_fees: float = 0.0
    benefit_interval: list[float] = field(default_factory=list)
    dates: list[str] = field(default_factory=list)
    by_month: dict[str, dict[str, Any]] = field(default_factory=dict)
    # These two are estimates, from the labels that had arrived by the last transaction.
    reported_by_day: dict[str, float] = field(default_factory=dict)
    unreported_fraud_amount: float = 0.0
    settings: dict[str, Any] = field(default_factory=dict, compare=False)  # as given, or their defaults
    incidents: list[dict[str, Any]] = field(default_factory=list)
    # The rest are left out of the JSON when they do not apply.
    left_out: dict[str, int] | None = field(default=None, compare=False)
    perfect_benefit_within_budget: float | None = None
    further_slots: list[dict[str, float]] | None = None
    # If the true margin is another: the benefit of these same decisions, and that with the setting right.
    other_margins: list[dict[str, float]] | None = None
    frauds_stopped: int | None = None
    stopped_estimate: float | None = None  # a part of what was missed, and no part of the benefit
    rules: dict[str, dict[str, Any]] | None = None
    benefit_without_rules: float | None = None
    incumbent_benefit: float | None = None
    comparisons: dict[str, dict[str, Any]] | None = None
    # Where alerts hide their labels: what the workers' ledger would estimate, and what it could confirm.
    ledger_benefit: float | None = None
    ledger_interval: list[float] | None = None
    ledger_confirmed_benefit: float | None = None
    # Where the file ends before its labels are complete. `benefit` is then only a floor, since it takes each
    # open alert for a false one. The confirmed benefit leaves them out, and the estimate prices them by P.
    labels_complete_until: str | None = field(default=None, compare=False)
    open_alerts: int | None = field(default=None, compare=False)
    confirmed_benefit: float | None = field(default=None, compare=False)
    estimated_benefit: float | None = field(default=None, compare=False)
    estimated_interval: list[float] | None = field(default=None, compare=False)

    def as_json(self) -> dict[str, Any]:
        optional = {item.name for item in fields(self) if item.default is None}
        return {key: value for key, value in asdict(self).items() if value is not None or key not in optional}

    def own_benefits(self) -> dict[str, float]:
        """What streamcs earned, by the titles under which it is shown."""
        if self.open_alerts and self.confirmed_benefit is not None and self.estimated_benefit is not None:
            return {
                "streamcs, confirmed": self.confirmed_benefit,
                "streamcs, estimated": self.estimated_benefit,
            }
        return {"streamcs": self.benefit}

    @property
    def about_suspect_amounts(self) -> str | None:
        """A caveat, if the amounts were broken for a time."""
        for incident in self.incidents:
            if incident.get("amounts_suspect"):
                return f"The amounts are suspect from {incident['since'][:10]}, and so is every sum of money."
        return None

    def about_open_labels(self) -> str:
        low, high = self.estimated_interval or (self.benefit, self.benefit)
        return (
            f"Chargebacks are still to come for payments after {(self.labels_complete_until or '')[:10]}. "
            f"So {self.open_alerts:,} alerts with no label are open: the confirmed benefit leaves them out, "
            f"and the estimate prices them by P. The benefit is likely to be {low:,.0f} to {high:,.0f}. "
            "The other figures count only the frauds reported so far."
        )

    def traffic_lines(self) -> dict[str, str]:
        """What card networks and managers ask about, by title."""
        traffic = self.traffic
        lines = {
            "Fraud rate that gets through, by count": _rate(traffic.get("fraud_rate_by_count")),
            "Fraud rate that gets through, by money": _rate(traffic.get("fraud_rate_by_money")),
        }
        if not self.only_reviews:
            turned_away = (
                f"{traffic['honest_turned_away']:,.0f}, or {_rate(traffic['honest_turned_away_share'])}"
            )
            lines["Honest payments turned away"] = turned_away
            lines["… and their amount"] = f"{traffic['honest_turned_away_amount']:,.2f}"
        return lines

    def money_lines(self) -> dict[str, list[MoneyLine]]:
        """Three tables for the terminal and the report, by title. The first two end with their sums."""
        return {
            "Benefit": self._benefit_lines(),
            "Fraud money": self._fraud_lines(),
            "Apart from these": self._other_lines(),
        }

    @property
    def only_reviews(self) -> bool:
        """Whether every alert is a review, as by default."""
        return self.actions.keys() <= {"approve", "review"}

    @property
    def cost_of_alerts(self) -> float:
        return self.investigation_cost + self.step_up_fees + self.lost_sales

    @property
    def _has_fees(self) -> bool:
        return bool(self.fees_saved or self.fees_lost)

    def _benefit_lines(self) -> list[MoneyLine]:
        lines = [(f"Fraud caught, in {self.frauds_caught:,} payments", self.caught_amount)]
        if self._has_fees:
            lines.append(("Fees saved", self.fees_saved))
        if self.open_alerts and self.confirmed_benefit is not None:
            closed_alerts = self.priced_alerts - self.open_alerts
            lines.append(
                (f"Cost of {closed_alerts:,} alerts that are closed", self.confirmed_benefit - self.recovered)
            )
            lines.append(("Confirmed benefit", self.confirmed_benefit))
        else:
            lines += self._cost_lines()
            lines.append(("Benefit", self.benefit))
        return lines

    def _cost_lines(self) -> list[MoneyLine]:
        if self.only_reviews:
            return [(f"Cost of {self.priced_alerts:,} alerts", 0 - self.investigation_cost)]
        costs = {
            "Cost of reviews": self.investigation_cost,
            "Fees for step-ups": self.step_up_fees,
            "Sales lost, at the margin": self.lost_sales,
        }
        return [(title, -cost) for title, cost in costs.items() if cost]

    def _fraud_lines(self) -> list[MoneyLine]:
        lines = [("Caught", self.caught_amount)]
        despite = " and despite step-ups" if "step_up" in self.actions else ""
        lines.append(
            (f"Missed, in {self.frauds - self.frauds_caught:,} payments{despite}", self.missed_amount)
        )
        if self.refund_amount:
            lines.append(("Refunds labelled as fraud", self.refund_amount))
        lines.append(("Fraud money", self.fraud_amount))
        return lines

    def _other_lines(self) -> list[MoneyLine]:
        lines = []
        if self.open_alerts and self.confirmed_benefit is not None and self.estimated_benefit is not None:
            title = f"Estimate: what {self.open_alerts:,} open alerts will earn, after their cost"
            lines.append((title, self.estimated_benefit - self.confirmed_benefit))
        if self._has_fees:
            lines.append(("Fees on the missed frauds", self.fees_lost))
        if self.out_of_reach or self.only_reviews:
            with_fees = ", with fees" if self._has_fees else ""
            lines.append((f"Out of reach: frauds below the cost{with_fees}", self.out_of_reach))
        lines.append(("Predicted fraud money: the sum of P × amount", self.predicted_fraud_amount))
        if self.stopped_estimate is not None:
            title = f"Estimate: {self.frauds_stopped} missed frauds on cards that an alert had stopped"
            lines.append((title, self.stopped_estimate))
        for reason, count in self.suppressed.items():
            if count:
                title = f"Forgone by {count:,} suppressed alerts: {reason.replace('_', ' ')}"
                lines.append((title, self.suppressed_benefit[reason]))
        return lines


def share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None


def _rate(part: float | None) -> str:
    return "–" if part is None else f"{part:.3%}"
