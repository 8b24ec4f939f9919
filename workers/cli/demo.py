"""The backtest on simulated traffic, with a running commentary."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from streamcs.backtesting.run import run_backtest
from streamcs.backtesting.tally import Tally
from streamcs.columns.units import DAY
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of
from streamcs.output import money
from streamcs.progress import Progress
from streamcs.records.decisions import Decisions, Outcome
from streamcs.records.rule_hits import deciding_rules
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema
from streamcs.simulator import COLUMNS, START, chargebacks, simulate

from ..errors import Failure
from ..messages.alerts import AlertWriter
from ..monitoring.health import Health
from ..monitoring.metrics import ScorerMetrics
from ..monitoring.server import PORTS, serve
from ..settings import WorkerSettings
from .summary import show_summary
from .terminal import say, terminal_progress

DAYS, PER_DAY = 120, 2_500
RULES = Path(__file__).with_name("demo-rules.toml")
SHIFT = START + DAYS // 2 * DAY


class _Commentary:
    """Shows a sample alert now and then, and prices a model that stops learning at the shift."""

    def __init__(self, settings: WorkerSettings, progress: Progress) -> None:
        schema = Schema.of(settings)
        self.metrics = ScorerMetrics(layout_of(schema), settings.cost)
        self.frozen_tally = Tally(settings, SHIFT)
        self._alerts = AlertWriter(schema, replace(settings, reasons=1))
        self._progress, self._cost = progress, settings.cost
        self._rules_seen: set[str] = set()
        self._frozen: Ensemble | None = None
        self._version, self._next_sample = "", START + 20 * DAY

    def watch(self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble, _: Schema) -> None:
        if ensemble.version != self._version:
            self._version = ensemble.version
            self.metrics.set_ensemble(ensemble, time.time())
        self.metrics.count(decisions, ensemble)
        if decisions.time[-1] >= SHIFT and not self._frozen:
            self._frozen = ensemble
            self._progress.note(
                f"Day {DAYS // 2}: the fraudsters turn from stolen card numbers to account takeover."
            )
        if self._frozen:
            probability = self._frozen.probability(decisions)
            outcome = np.where(probability * decisions.exposure > self._cost, Outcome.ALERT, Outcome.PASSED)
            unmoved = decisions.having(probability=probability, outcome=outcome)
            self.frozen_tally.add(unmoved, transactions.label)
        for row, rule in enumerate(deciding_rules(decisions)):
            if rule and rule not in self._rules_seen:
                self._rules_seen.add(rule)
                day, amount = (decisions.time[row] - START) // DAY, money(decisions.amount[row])
                self._progress.note(
                    f"Day {day}: the rule {rule!r} alerts on {amount}, where P is "
                    f"{decisions.probability[row]:.2f}: one IP address has tried over 20 cards in an hour."
                )
        if decisions.time[0] >= self._next_sample and decisions.alert.any():
            self._next_sample += 15 * DAY
            alert = next(self._alerts.alerts(transactions, decisions, ensemble))
            why = "".join(f": {reason.text}" for reason in alert.reasons)
            day = (decisions.time[0] - START) // DAY
            self._progress.note(
                f"Day {day}: alert on {money(alert.amount)} at P = {alert.probability:.2f}{why}"
            )


def run_demo(given: WorkerSettings, report: Path | None) -> None:
    settings = WorkerSettings(**COLUMNS, cost=given.cost, seed=given.seed, chunk_size=10_000)
    raw_fields = (*settings.pass_through, *settings.categories)
    settings = replace(settings, label=None, label_time="reported_at", pass_through=raw_fields)
    settings = replace(settings, entity=(*settings.entity, "ip"), ignore=(*settings.ignore, "ip"))
    say(
        f"streamcs demo: {DAYS} days of SIMULATED card payments. "
        f"Only frauds are reported, half within two weeks, and an alert costs {settings.cost:g}."
    )
    with terminal_progress() as progress:
        commentary, health = _Commentary(settings, progress), Health(3600)
        health.is_ready = True
        serve_on = partial(serve, given.metrics_host, registry=commentary.metrics.registry, health=health)
        try:
            address = serve_on(given.metrics_port or PORTS["scorer"])
        except Failure:
            address = serve_on(0)
        progress.note(
            f"Metrics are at {address}/metrics while this runs. The first run also compiles its loops."
        )
        payments = simulate(DAYS, PER_DAY, settings.seed, card_testing=True)
        summary = run_backtest(
            payments.drop(columns="is_fraud"),
            settings,
            progress,
            labels=chargebacks(payments, settings.seed),
            measure_from=SHIFT / 1e6,
            report=report,
            rules=RULES,
            watcher=commentary.watch,
            caveats=("These payments are simulated. The figures say nothing of real data.",),
        )
    say(f"\nThe {DAYS // 2} simulated days after the shift:")
    show_summary(
        summary, settings.cost, {"A model frozen before the shift": commentary.frozen_tally.ledger.benefit}
    )
    say(f"{f'The report is in {report}. ' if report else ''}For your own data: streamcs backtest FILE")
