"""Builds dashboards/benefit.json with Grafana's Foundation SDK: python deploy/grafana/dashboard.py"""

from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode
from grafana_foundation_sdk.models.dashboard import DataSourceRef

SOURCE = DataSourceRef(type_val="prometheus", uid="prometheus")
CONFIRMED = "streamcs:confirmed_benefit_money:sum"
ESTIMATED = "streamcs:benefit_money:sum"
ONLY_IF_KNOWN = " It is blank while alerts block with no hold-out, or silence would show as a loss."


def if_known(query):
    """The query, but only while alerted frauds get reported or a hold-out stands in for them."""
    return f"({query}) and on () streamcs:outcomes_are_known:bool"


def money(account):
    return f'sum(streamcs:ledger_money:sum{{account="{account}"}})'


def count(kind):
    return f'sum(streamcs:ledger_transactions:sum{{kind="{kind}"}})'


def versus(account):
    return f'sum by (rival) (streamcs:comparison_money:sum{{account="{account}"}})'


def of_rule(kind):
    return f'sum by (rule) (streamcs:rule_transactions:sum{{kind="{kind}"}})'


def rate(name, by=""):
    return f"sum by ({by}) (rate(streamcs_{name}[$__rate_interval]))"


def share_of_transactions(name):
    return f"topk(8, {rate(name, 'field')} / scalar(clamp_min({rate('transactions_total')}, 1e-9)))"


def panel(kind, title, description, unit, queries):
    built = kind.Panel().title(title).description(description).datasource(SOURCE).unit(unit)
    for reference, (legend, query) in zip("ABCDE", queries.items(), strict=False):
        built.with_target(prometheus.Dataquery().expr(query).legend_format(legend).ref_id(reference))
    return built


def figure(title, description, unit, **queries):
    """A panel that shows one number."""
    return panel(stat, title, description, unit, queries).color_mode(BigValueColorMode.NONE).span(4).height(4)


def graph(title, description, unit, queries, span=8):
    """A panel with a line for each query. The queries are given by their legends."""
    return panel(timeseries, title, description, unit, queries).span(span).height(8)


LEAD = f"{versus('benefit')} - {versus('rival_benefit')}"
MARGIN = "streamcs:comparison_margin_money:sum"
ROWS = {
    "Money": [
        figure(
            "Confirmed benefit",
            "What the mature alerts that have a label gained.",
            "locale",
            confirmed=CONFIRMED,
        ),
        figure(
            "Estimated benefit",
            "The confirmed benefit, and an estimate for the mature alerts that got no label.",
            "locale",
            estimated=ESTIMATED,
        ),
        figure(
            "Pending benefit",
            "An estimate for the alerts that are not mature.",
            "locale",
            pending=money("pending_expected"),
        ),
        figure(
            "Recovered",
            "Alerted frauds that were reported, net of reversals.",
            "locale",
            recovered=f"{money('recovered')} - {money('reversed')}",
        ),
        figure(
            "Cost of alerts",
            "The fees and the lost sales of those that are mature.",
            "locale",
            cost=money("cost"),
        ),
        figure("Missed", "Matured fraud money that was not stopped.", "locale", missed=money("missed")),
        graph(
            "Benefit",
            "Totals so far. Expected is what the alerts promised, and perfect is the most that was possible.",
            "short",
            {
                "confirmed": CONFIRMED,
                "estimated": ESTIMATED,
                "expected": money("expected"),
                "perfect": if_known(money("perfect")),
            },
            span=12,
        ),
        graph(
            "Alerted frauds that get reported",
            "An estimate. It is 100% if alerts do not stop payments, or if analysts label every alert.",
            "percentunit",
            {"{{action}}": "streamcs:alert_report_ratio:last"},
            span=12,
        ),
        graph(
            "Fraud yet to be reported",
            "An estimate, which is in none of the booked figures.",
            "short",
            {"estimate": "max(streamcs_unreported_fraud_money)"},
            span=12,
        ),
        graph(
            "How soon fraud is reported",
            "The estimated share of frauds that is known by each age.",
            "percentunit",
            {"day {{days}}": "max by (days) (streamcs_fraud_reported_ratio)"},
            span=12,
        ),
    ],
    "Actions": [
        graph(
            "Actions an hour",
            "All but approving.",
            "short",
            {"{{action}}": "3600 * " + rate('actions_total{action!="approve"}', "action")},
        ),
        graph(
            "Benefit by action",
            "A declined payment seldom gets a label, so most of that benefit is an estimate.",
            "short",
            {
                "{{action}}, confirmed": 'streamcs:action_money:sum{account="confirmed"}',
                "{{action}}, estimated": "streamcs:action_benefit_money:sum",
            },
        ),
        graph(
            "Step-ups",
            "What their results show, beside the settings.",
            "percentunit",
            {
                "stops, measured": "streamcs:step_up_stops:ratio",
                "abandons, measured": "streamcs:step_up_abandons:ratio",
                "{{rate}}, as set": "max by (rate) (streamcs_step_up_setting_ratio)",
            },
        ),
    ],
    "Incidents": [
        graph(
            "Open incidents",
            "Segments that surge, and feeds that broke. `streamcs incidents` says what they are.",
            "short",
            {
                "{{kind}}": "sum by (kind) (streamcs_incidents_open)",
                "raising P": "sum(streamcs_incidents_raising_p)",
            },
            span=12,
        ),
        graph(
            "Amounts suspect",
            "While this is 1, the amounts are unlike their past, and no money on this page can be trusted.",
            "short",
            {"suspect": "max(streamcs_amounts_suspect)"},
            span=12,
        ),
    ],
    "Alerts and the ensemble": [
        graph(
            "Alerts an hour",
            "Raised, and withheld by the budget or as repeats.",
            "short",
            {
                "raised": f"3600 * {rate('alerts_total')}",
                "{{reason}}": f"3600 * {rate('suppressed_alerts_total', 'reason')}",
            },
        ),
        graph(
            "Precision",
            "The share of mature alerts that were reported as fraud, and the share that got no label.",
            "percentunit",
            {
                "precision": f"{count('caught')} / clamp_min({count('alerts')}, 1)",
                "no label": f"{count('unverified_alerts')} "
                f"/ clamp_min({count('alerts')} + {count('unknown')}, 1)",
            },
        ),
        graph(
            "Calibration",
            "Fraud money over mature transactions. The two lines should rise together." + ONLY_IF_KNOWN,
            "short",
            {"predicted": if_known(money("predicted")), "observed": if_known("streamcs:fraud_money:sum")},
        ),
        graph(
            "Ensemble age",
            "Of the oldest ensemble in use.",
            "s",
            {"age": "max(streamcs_ensemble_age_seconds)"},
        ),
        graph(
            "Members",
            "In the scorer that has fewest.",
            "short",
            {"members": "min(streamcs_ensemble_members)"},
        ),
        graph("Next chunk", "How full it is.", "percentunit", {"full": "max(streamcs_chunk_fill_ratio)"}),
    ],
    "Beside the incumbent and challengers": [
        graph(
            "Benefit of each",
            "On the mature transactions that both judged." + ONLY_IF_KNOWN,
            "short",
            {
                "ours, beside {{rival}}": if_known(versus("benefit")),
                "{{rival}}": if_known(versus("rival_benefit")),
                "ours with as many alerts as {{rival}}": if_known(versus("benefit_at_rival_alerts")),
            },
        ),
        graph(
            "Our lead in benefit",
            "With its 95% interval. While that includes zero, it is too close to call." + ONLY_IF_KNOWN,
            "short",
            {
                "over {{rival}}": if_known(LEAD),
                "at least, over {{rival}}": if_known(f"{LEAD} - {MARGIN}"),
                "at most, over {{rival}}": if_known(f"{LEAD} + {MARGIN}"),
            },
        ),
        graph(
            "Fraud money that only one caught",
            "The rest was caught by both, or by neither.",
            "short",
            {
                "only ours, beside {{rival}}": versus("only_ours_money"),
                "only {{rival}}": versus("only_rival_money"),
            },
        ),
        graph(
            "The hold-out, and the benefit's margin",
            "What letting some alerts through has cost, and how far the benefit may be from the truth.",
            "short",
            {"cost": money("hold_out_cost"), "margin": "streamcs:benefit_margin_money:sum"},
            span=12,
        ),
        graph(
            "Gateway",
            "Requests, by what they got.",
            "reqps",
            {"{{result}}": rate("gateway_requests_total", "result")},
            span=12,
        ),
    ],
    "Rules": [
        graph(
            "Hits an hour",
            "Shadow rules too.",
            "short",
            {"{{rule}}": f"3600 * {rate('rule_hits_total', 'rule')}"},
        ),
        graph(
            "Precision of each rule",
            "The share of its matured hits that were fraud or, for a rule that passes, that were not.",
            "percentunit",
            {"{{rule}}": f"{of_rule('right')} / clamp_min({of_rule('hits')}, 1)"},
        ),
        graph(
            "Benefit added by each rule",
            "Over matured transactions. A line below zero is a rule that loses money." + ONLY_IF_KNOWN,
            "short",
            {"{{rule}}": if_known("streamcs:rule_added_money:sum")},
        ),
    ],
    "Data and health": [
        graph(
            "Missing fields",
            "The eight worst.",
            "percentunit",
            {"{{field}}": share_of_transactions("missing_values_total")},
        ),
        graph(
            "Unseen categories",
            "The eight worst.",
            "percentunit",
            {"{{field}}": share_of_transactions("unseen_categories_total")},
        ),
        graph(
            "Dead letters",
            "By reason.",
            "cps",
            {"{{reason}}": f"topk(5, {rate('dead_letters_total', 'reason')})"},
        ),
        graph("Transactions", "Scored by all scorers.", "cps", {"scored": rate("transactions_total")}),
        graph(
            "Lag",
            "Offsets not yet read.",
            "short",
            {"{{topic}}": "sum by (topic) (max by (topic, partition) (streamcs_consumer_lag_records))"},
        ),
        graph(
            "Latency",
            "From a record's Kafka timestamp to the commit of its decision.",
            "s",
            {
                f"p{q}": f"histogram_quantile({q / 100}, {rate('decision_latency_seconds_bucket', 'le')})"
                for q in (50, 99)
            },
        ),
    ],
}


def build():
    board = dashboard.Dashboard("Fraud benefit").uid("streamcs-benefit").refresh("10s").time("now-1h", "now")
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for item in panels:
            board.with_panel(item)
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


if __name__ == "__main__":
    (Path(__file__).parent / "dashboards/benefit.json").write_text(build())
