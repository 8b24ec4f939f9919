"""The derived features in the order of their columns, each with its wording for an analyst."""

CALENDAR = {
    "@hour": "the hour is {value:.0f} UTC",
    "@weekday": "it is {day}",
}
VELOCITY = {
    "count_1h": "this {entity} made about {value:.1f} transactions in the last hour",
    "count_1d": "this {entity} made about {value:.1f} transactions in the last day",
    "count_7d": "this {entity} made about {value:.0f} transactions in the last 7 days",
    "count_30d": "this {entity} made about {value:.0f} transactions in the last 30 days",
    "amount_vs_mean_1d": "{amount} is {value:.1f} times this {entity}'s 1-day mean",
    "amount_vs_mean_30d": "{amount} is {value:.1f} times this {entity}'s 30-day mean",
    "spent_1d": "this {entity} spent about {value:,.0f} in the last day",
    "hours_since_last": "this {entity} was last seen {value:,.2f} hours ago",
}
RISK = {
    "fraud_rate_1d": "{value:.0%} of this {entity}'s latest day of labels were fraud",
    "fraud_rate_7d": "{value:.0%} of this {entity}'s latest 7 days of labels were fraud",
    "fraud_rate_30d": "{value:.0%} of this {entity}'s latest 30 days of labels were fraud",
    "legitimate_30d": "this {entity} has about {value:.0f} recent transactions known to be legitimate",
    "amount_vs_legitimate": "{amount} is {value:.1f} times this {entity}'s mean legitimate amount",
    "days_since_fraud": "this {entity}'s last known fraud was {value:.1f} days ago",
    "fraud_run": "this {entity}'s last {value:.0f} labels were fraud",
    "fraud_run_days": "this {entity}'s run of frauds began {value:.1f} days ago",
}


def of_entity(entity: str, feature: str) -> str:
    return f"{entity}@{feature}"
