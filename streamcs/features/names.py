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
    "spent_1d": "this {entity} spent about {value:,.0f} in the last day",
    "amount_vs_mean": "{amount} is {value:.1f} times this {entity}'s 30-day mean",
    "amount_deviations": "{amount} is {value:+.1f} standard deviations from this {entity}'s 30-day mean",
    "week_vs_mean": "this {entity}'s 7-day mean is {value:.2f} times its 30-day mean",
    "hours_since_last": "this {entity} was last seen {value:,.2f} hours ago",
}
RISK = {
    "fraud_rate_1d": "{value:.0%} of this {entity}'s latest day of labels were fraud",
    "fraud_rate_7d": "{value:.0%} of this {entity}'s latest 7 days of labels were fraud",
    "fraud_rate_30d": "{value:.0%} of this {entity}'s latest 30 days of labels were fraud",
    "legitimate_30d": "this {entity} has about {value:.0f} recent transactions known to be legitimate",
    "frauds_30d": "this {entity} has about {value:.0f} recent known frauds",
    "days_since_fraud": "this {entity}'s last known fraud was {value:.1f} days ago",
    "amount_vs_legitimate": "{amount} is {value:.1f} times this {entity}'s mean legitimate amount",
    "amount_vs_fraud": "{amount} is {value:.1f} times this {entity}'s mean fraud",
    "fraud_run": "this {entity}'s last {value:.0f} labels were fraud",
    "fraud_run_days": "this {entity}'s run of frauds began {value:.1f} days ago",
}
LIKENESS = {
    "unlike_fraud": "about {value:.0f} fields differ from a known fraud of this {entity}",
    "unlike_legitimate": "about {value:.0f} fields differ from this {entity}'s closest legitimate payment",
}
# Fraud repeats its prices, so an exact amount has a history too, with these of the risk features.
PRICE = "exact amount"
PRICE_RISK = slice(2, 6)
# So has an entity at an exact amount, but only its frauds are kept, which are few.
REPEAT_RISK = slice(5, 6)


def of_entity(entity: str, feature: str) -> str:
    return f"{entity}@{feature}"
