"""A backtest's result, for a terminal."""

import math
from typing import Any

from streamcs.backtesting.summary import Summary
from streamcs.ledger.comparison import in_a_sentence
from streamcs.output import money, percent

from .terminal import say, show_table

_INCIDENTS_SHOWN = 5


def show_summary(summary: Summary, cost: float, others: dict[str, float] | None = None) -> None:
    """`others` has the benefits of more policies to compare with, by their titles."""
    _show_policies(summary, cost, others or {})
    if not summary.only_reviews:
        _show_actions(summary)
    money_rows = []
    for lines in summary.money_lines().values():
        money_rows += [(title, money(amount)) for title, amount in lines]
        money_rows.append(("", ""))
    show_table(("", ""), money_rows)
    show_table(
        ("", ""),
        (_counts(summary) | _shares(summary) | summary.traffic_lines() | _estimates(summary)).items(),
    )
    if summary.labels_complete_until:
        say(summary.about_open_labels())
    show_rules(summary.rules or {})
    _show_incidents(summary)
    for rival, figures in (summary.comparisons or {}).items():
        show_comparison(figures, "streamcs", f"the {rival}")


def show_comparison(figures: dict[str, Any], ours: str, rival: str) -> None:
    def only_caught_by(side: str) -> str:
        return f"{figures[side]:,}, worth {money(figures[f'{side}_money'])}"

    rival_benefit = money(figures["rival_benefit"])
    rival_alerts = f"{figures['rival_alerts']:,}"
    rows = [
        ("Benefit", money(figures["benefit"]), rival_benefit),
        ("Alerts", f"{figures['alerts']:,}", rival_alerts),
        (
            f"Benefit with {rival_alerts} alerts each",
            money(figures["benefit_at_rival_alerts"]),
            rival_benefit,
        ),
        ("Frauds that only it caught", only_caught_by("only_ours"), only_caught_by("only_rival")),
    ]
    show_table(("", ours, rival), rows)
    say(in_a_sentence(figures, ours, rival))


def show_rules(rules: dict[str, dict[str, Any]]) -> None:
    rows = []
    bounds = {}
    for name, rule in rules.items():
        action = f"{rule['action']}, in shadow" if rule["shadow"] else rule["action"]
        low, high = bounds[name] = sorted(
            [rule["added_benefit"], rule.get("added_if_fraud", rule["added_benefit"])]
        )
        added = money(low) if low == high else f"{money(low)} to {money(high)}"
        rows.append((name, action, f"{rule['hits']:,}", percent(rule["precision"]), added))
    if rows:
        show_table(("Rule", "Action", "Hits", "Precision", "Added benefit"), rows, left=2)
    for name, rule in rules.items():
        if rule.get("waiting"):
            say(f"{rule['waiting']:,} hits of {name!r} may yet be reported, so its price is a range.")
        if bounds[name][1] < 0:
            say(f"The rule {name!r} {'would lose' if rule['shadow'] else 'loses'} money.")


def _show_incidents(summary: Summary) -> None:
    """The surges with the most money at stake, and broken feeds before those."""
    weightiest = sorted(summary.incidents, key=lambda one: -one.get("amount", math.inf))[:_INCIDENTS_SHOWN]
    for incident in sorted(weightiest, key=lambda one: one["id"]):
        say(f"Incident {incident['id']}: {incident['summary']}")
    if len(summary.incidents) > len(weightiest):
        say(f"There were {len(summary.incidents):,} incidents in all. --json and --report have every one.")
    if summary.about_suspect_amounts:
        say(summary.about_suspect_amounts)


def _show_policies(summary: Summary, cost: float, others: dict[str, float]) -> None:
    benefits = summary.own_benefits()
    if summary.rules:
        benefits["The model alone, with no rules"] = summary.benefit_without_rules or 0
    benefits |= others
    benefits["Alert on nothing"] = 0.0
    benefits[f"Review everything above {cost:g}"] = summary.alert_all_benefit
    benefits["Perfect: the best action for each label"] = summary.perfect_benefit
    if summary.perfect_benefit_within_budget is not None:
        benefits["Perfect within the budget"] = summary.perfect_benefit_within_budget
    perfect = summary.perfect_benefit
    rows = []
    for title, benefit in benefits.items():
        is_comparable = perfect and not title.endswith("estimated")  # the perfect counts only reported frauds
        rows.append((title, money(benefit), percent(benefit / perfect if is_comparable else None)))
    show_table(("Policy", "Benefit", "Of perfect"), rows)


def _show_actions(summary: Summary) -> None:
    rows = [(action, f"{its['count']:,}", money(its["benefit"])) for action, its in summary.actions.items()]
    title = "Benefit, if every open alert is false" if summary.open_alerts else "Benefit"
    show_table(("Action", "Payments", title), rows)
    rows = [
        (f"{its['margin']:g}", money(its["benefit"]), money(its["benefit_if_set"]))
        for its in summary.other_margins or ()
    ]
    if rows:
        show_table(("If the margin is really", "These decisions earn", "With it set so"), rows)


def _counts(summary: Summary) -> dict[str, str]:
    unusual = {
        "Rows rejected": summary.rejected,
        **{f"Rows left out: {reason}": count for reason, count in (summary.left_out or {}).items()},
        "With no label, so not priced": summary.unlabelled,
        "Scored by the base rate": summary.cold_start_transactions,
    }
    facts = {"Dates": " to ".join(date[:10] for date in summary.dates)} if summary.dates else {}
    facts["Transactions"] = f"{summary.transactions:,}"
    facts |= {title: f"{count:,}" for title, count in unusual.items() if count}
    facts["Frauds"] = f"{summary.frauds:,}"
    facts["Alerts"] = f"{summary.alerts:,}"
    return facts


def _shares(summary: Summary) -> dict[str, str]:
    facts = {
        "Precision": percent(summary.precision),
        "Fraud money caught": percent(summary.share_of_fraud_money_caught),
    }
    if not summary.open_alerts:
        facts["Benefit, 95% sure"] = _between(summary.benefit_interval)
    if best := summary.perfect_benefit_within_budget:
        facts["Of the most that the budget could earn"] = percent(summary.benefit / best)
    for slot in summary.further_slots or ():
        facts[f"Each further slot, up to {slot['alerts']:,}, adds"] = money(slot["added_per_slot"])
    return facts


def _estimates(summary: Summary) -> dict[str, str]:
    facts = {}
    if summary.unreported_fraud_amount:
        shares = [percent(summary.reported_by_day[day]) for day in ("7", "30", "60")]
        facts["Reported by day 7, 30 and 60, estimated"] = ", ".join(shares)
        facts["Fraud money yet to be reported, estimated"] = money(summary.unreported_fraud_amount)
    if summary.ledger_benefit is not None:
        interval = f" (95% sure: {_between(summary.ledger_interval)})" if summary.ledger_interval else ""
        facts["Benefit that the live ledger would confirm"] = money(summary.ledger_confirmed_benefit or 0)
        facts["Benefit that the live ledger would estimate"] = money(summary.ledger_benefit) + interval
    return facts


def _between(interval: list[float]) -> str:
    return " to ".join(money(end) for end in interval)
