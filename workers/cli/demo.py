"""The backtest on simulated traffic, with a running commentary."""

import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from streamcs.backtesting.bookkeeper import Bookkeeper
from streamcs.backtesting.run import BacktestInputs, BacktestOutputs, run_backtest
from streamcs.columns.units import DAY
from streamcs.engine.engine import Scored
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of
from streamcs.output import money
from streamcs.policy.prices import Prices
from streamcs.progress import Progress
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema
from streamcs.simulator import COLUMNS, START, chargebacks, simulate

from ..errors import Failure
from ..messages.alerts import AlertWriter
from ..monitoring.metrics import ScorerMetrics
from ..monitoring.server import PORTS, serve
from ..services.loop.supervision import end_process, stopped_by_signals
from ..settings import WorkerSettings
from .console import require_the_extra
from .summary import show_summary
from .terminal import say, terminal_progress

DAYS = 120
PER_DAY = 2_500
MARGIN = 0.3
RULES = Path(__file__).with_name("demo-rules.toml")
SHIFT = START + DAYS // 2 * DAY  # when the fraudsters change their tactics


class _Commentary:
    """Shows a sample alert now and then, and prices a model that stops learning at the shift."""

    def __init__(self, settings: WorkerSettings, progress: Progress) -> None:
        schema = Schema.of(settings)
        self.metrics = ScorerMetrics(layout_of(schema), Prices.of(settings))
        self.frozen_books = Bookkeeper(settings, SHIFT)
        self._alerts = AlertWriter(schema, replace(settings, reasons=1))
        self._progress = progress
        self._prices = Prices.of(settings)
        self._rules_seen: set[str] = set()
        self._frozen: Ensemble | None = None
        self._version = ""
        self._next_sample = START + 20 * DAY

    def watch(self, scored: Scored, _: Schema) -> None:
        if scored.ensemble.version != self._version:
            self._version = scored.ensemble.version
            self.metrics.set_ensemble(scored.ensemble, time.time())
        self.metrics.count(scored.decisions, scored.ensemble)
        self._price_the_frozen_model(scored)
        self._tell_of_rules(scored.decisions)
        self._tell_of_an_alert(scored)

    def _price_the_frozen_model(self, scored: Scored) -> None:
        if scored.decisions.time[-1] < SHIFT:
            return
        if not self._frozen:
            self._frozen = scored.ensemble
            self._tell(SHIFT, "the fraudsters turn from stolen card numbers to account takeover.")
        rescored = scored.decisions.having(probability=self._frozen.probability(scored.decisions))
        decided = rescored.having(action=self._prices.best_action(rescored.risk, rescored.exposure))
        self.frozen_books.add(decided, scored.transactions.label)

    def _tell_of_rules(self, decisions: Decisions) -> None:
        for row, rule in enumerate(decisions.deciding_rules()):
            if rule and rule not in self._rules_seen:
                self._rules_seen.add(rule)
                self._tell(
                    decisions.time[row],
                    f"the rule {rule!r} declines {money(decisions.amount[row])}, where P is "
                    f"{decisions.probability[row]:.2f}: one IP address has tried over 20 cards in an hour.",
                )

    def _tell_of_an_alert(self, scored: Scored) -> None:
        now = scored.decisions.time[0]
        if now >= self._next_sample and scored.decisions.alert.any():
            self._next_sample += 15 * DAY
            alert = next(self._alerts.alerts(*scored))
            why = "".join(f": {reason.text}" for reason in alert.reasons)
            self._tell(now, f"alert on {money(alert.amount)} at P = {alert.probability:.2f}{why}")

    def _tell(self, when: int, what: str) -> None:
        self._progress.note(f"Day {(when - START) // DAY}: {what}")


def demo_settings(given: WorkerSettings) -> WorkerSettings:
    """The simulator's columns, with an IP address as a third entity, and chargebacks as the only labels."""
    settings = WorkerSettings(**COLUMNS, cost=given.cost, seed=given.seed, margin=MARGIN)
    return replace(
        settings,
        label=None,
        label_time="reported_at",
        pass_through=(*settings.pass_through, *settings.categories),
        entity=(*settings.entity, "ip"),
        ignore=(*settings.ignore, "ip"),
        kinds={},
    )


def run_demo(given: WorkerSettings, report: Path | None) -> None:
    settings = demo_settings(given)
    say(
        f"streamcs demo: {DAYS} days of SIMULATED card payments. "
        f"Only frauds are reported, half within two weeks, and a review costs {settings.cost:g}. "
        f"Declining an honest payment costs {MARGIN:.0%} of its amount."
    )
    with terminal_progress() as progress:
        commentary = _Commentary(settings, progress)
        address = _serve_metrics(given, commentary.metrics)
        progress.note(
            f"Metrics are at {address}/metrics while this runs. The first run also compiles its loops."
        )
        payments = simulate(DAYS, PER_DAY, settings.seed, card_testing=True)
        inputs = BacktestInputs(
            data=payments.drop(columns="is_fraud"),
            labels=chargebacks(payments, settings.seed),
            rules=RULES,
            measure_from=SHIFT / 1e6,
        )
        caveat = "These payments are simulated. The figures say nothing of real data."
        outputs = BacktestOutputs(report=report, observer=commentary.watch, caveats=(caveat,))
        summary = run_backtest(inputs, settings, progress, outputs)
    say(f"\nThe {DAYS // 2} simulated days after the shift:")
    frozen_benefit = commentary.frozen_books.ledger.benefit
    show_summary(summary, settings.cost, {"A model frozen before the shift": frozen_benefit})
    where = f"The report is in {report}. " if report else ""
    say(f"{where}For your own data: streamcs backtest FILE")


def run_console_demo(given: WorkerSettings) -> None:
    """Nothing of it outlasts the command, and it never touches a database that the settings name."""
    require_the_extra()
    from ..console import demo, server
    from ..console.sources.state import StateSource
    from ..local.server import Server

    settings = replace(
        demo_settings(given),
        maturity=timedelta(days=14),  # so that the ledger has booked some weeks by the start
        console_host=given.console_host,
        console_port=given.console_port,
        console_url=given.console_url,
    )
    settings = replace(settings, pass_through=(*settings.pass_through, "ip"))
    listener = server.listen(settings)
    with tempfile.TemporaryDirectory(prefix="streamcs-demo-", ignore_cleanup_errors=True) as folder:
        with terminal_progress() as progress:
            simulation = demo.Demo(settings, RULES, Path(folder), progress)
        health = stopped_by_signals(settings)
        served = Server(simulation.path, {"hash_key": settings.hash_key}, health)
        source = StateSource(simulation.path, settings)
        say(f"The console is at {server.address_of(settings)}, on SIMULATED payments. Ctrl-C ends it.")
        say(f"Sign in as {demo.NAME} with the password {simulation.password}")
        say("An attack begins in a quarter of a minute. Look for it under Incidents.")
        server.ConsoleServer(settings, simulation.database, source, listener).start()
        served.run(beside=partial(simulation.pay, served.http.pending, health.stopping))
    end_process(0)


def _serve_metrics(settings: WorkerSettings, metrics: ScorerMetrics) -> str:
    """On the scorer's port, or on any if that is taken. Returns the address."""
    try:
        return serve(settings.metrics_host, settings.metrics_port or PORTS["scorer"], metrics.registry)
    except Failure:
        return serve(settings.metrics_host, 0, metrics.registry)
