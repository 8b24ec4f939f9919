"""A backtest's result, for a terminal."""

from typing import Any

from streamcs.backtesting.summary import Summary
from streamcs.ledger.comparison import in_a_sentence
from streamcs.output import money, percent

from .terminal import say, show_table


def show_summary(summary: Summary, cost: float, others: dict[str, float] | None = None) -> None:
    policies = {
        "streamcs": summary.benefit,
        **({"The model alone, with no rules": summary.benefit_without_rules or 0} if summary.rules else {}),
        **(others or {}),
        "Alert on nothing": 0.0,
        f"Alert on everything above {cost:g}": summary.alert_all_benefit,
        "Perfect: only the frauds above the cost": summary.perfect_benefit,
    }
    if summary.perfect_benefit_within_budget is not None:
        policies["Perfect within the budget"] = summary.perfect_benefit_within_budget
    perfect, best = summary.perfect_benefit, summary.perfect_benefit_within_budget
    rows = ((name, money(it), percent(it / perfect if perfect else None)) for name, it in policies.items())
    show_table(("Policy", "Benefit", "Of perfect"), rows)
    show_table(
        ("", ""),
        (
            line
            for lines in summary.money_lines().values()
            for line in [*((name, money(it)) for name, it in lines), ("", "")]
        ),
    )
    facts = {
        "Dates": " to ".join(date[:10] for date in summary.dates),
        "Transactions": f"{summary.transactions:,}",
        "Rows rejected": summary.rejected and f"{summary.rejected:,}",
        **{f"Rows left out: {reason}": f"{count:,}" for reason, count in (summary.left_out or {}).items()},
        "With no label, so not priced": summary.unlabelled and f"{summary.unlabelled:,}",
        "Scored by the base rate": summary.cold_start_transactions and f"{summary.cold_start_transactions:,}",
        "Frauds": f"{summary.frauds:,}",
        "Alerts": f"{summary.alerts:,}",
        "Precision": percent(summary.precision),
        "Fraud money caught": percent(summary.share_of_fraud_money_caught),
        "Benefit, 95% sure": " to ".join(map(money, summary.benefit_interval)),
        "Of the most that the budget could earn": best and percent(summary.benefit / best),
        **{
            f"Each further slot, up to {slot['alerts']:,}, adds": money(slot["added_per_slot"])
            for slot in summary.further_slots or ()
        },
    }
    if summary.unreported_fraud_amount:
        shares = (percent(summary.reported_by_day[day]) for day in ("7", "30", "60"))
        facts["Reported by day 7, 30 and 60, estimated"] = ", ".join(shares)
        facts["Fraud money yet to be reported, estimated"] = money(summary.unreported_fraud_amount)
    if summary.ledger_benefit is not None:
        between = (
            " (95% sure: {} to {})".format(*map(money, summary.ledger_interval))
            if summary.ledger_interval
            else ""
        )
        facts["Benefit as the ledger would book it"] = money(summary.ledger_benefit) + between
    show_table(("", ""), ((name, value) for name, value in facts.items() if value))
    show_rules(summary.rules or {})
    for rival, figures in (summary.comparisons or {}).items():
        show_comparison(figures, "streamcs", f"the {rival}")


def show_comparison(figures: dict[str, Any], ours: str, rival: str) -> None:
    pairs = {
        "Benefit": map(money, (figures["benefit"], figures["rival_benefit"])),
        "Alerts": (f"{figures[name]:,}" for name in ("alerts", "rival_alerts")),
        f"Benefit with {figures['rival_alerts']:,} alerts each": map(
            money, (figures["benefit_at_rival_alerts"], figures["rival_benefit"])
        ),
        "Frauds that only it caught": (
            f"{figures[name]:,}, worth {money(figures[f'{name}_money'])}"
            for name in ("only_ours", "only_rival")
        ),
    }
    show_table(("", ours, rival), ((name, *pair) for name, pair in pairs.items()))
    say(in_a_sentence(figures, ours, rival))


def show_rules(rules: dict[str, dict[str, Any]]) -> None:
    rows = [
        (
            name,
            rule["action"] + ", in shadow" * rule["shadow"],
            f"{rule['hits']:,}",
            percent(rule["precision"]),
            money(rule["added_benefit"]),
        )
        for name, rule in rules.items()
    ]
    if rows:
        show_table(("Rule", "Action", "Hits", "Precision", "Added benefit"), rows, left=2)
    for name, rule in rules.items():
        if rule["added_benefit"] < 0:
            say(f"The rule {name!r} {'would lose' if rule['shadow'] else 'loses'} money.")
