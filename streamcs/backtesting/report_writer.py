"""Gathers what the report shows while a backtest runs, and writes the page at its end."""

from typing import IO, Any

import numpy as np

from streamcs.backtesting.summary import Summary
from streamcs.backtesting.variants import Variants, other_thresholds
from streamcs.columns.compiled import Array
from streamcs.engine.engine import Engine, Scored
from streamcs.intake.history import History
from streamcs.ledger.statement import Statement
from streamcs.report.charts import ThresholdCurve
from streamcs.report.figures import Figures
from streamcs.report.page import Provenance, render


class ReportWriter:
    """Turns a backtest's batches and its summary into the report's page."""

    def __init__(self, page: IO[Any], engine: Engine, measure_from: int) -> None:
        self._page = page
        self._engine = engine
        self._measure_from = measure_from
        self._figures = Figures(engine.schema, engine.settings)
        self._thresholds = other_thresholds(engine.settings)
        self._variants = Variants(self._thresholds, engine.settings, measure_from)
        self.raw_fields = self._figures.raw_fields

    def add(self, scored: Scored, is_first: Array) -> None:
        """`is_first` marks the measured rows that are the first of their id."""
        transactions, decisions, ensemble = scored
        is_measured_alert = decisions.is_new_alert & (decisions.time >= self._measure_from)
        self._figures.add(transactions, decisions, ensemble, is_first | is_measured_alert)
        self._variants.add(decisions, transactions.label)

    def write(
        self, summary: Summary, statement: Statement, history: History, caveats: tuple[str, ...]
    ) -> None:
        curve = ThresholdCurve(
            thresholds=np.array([variant.cost for variant in self._thresholds]),
            reviews=np.array(self._variants.reviews),
            benefits=np.array(self._variants.benefits),
        )
        source = Provenance(
            files=history.source.names,
            currency=history.findings.currency,
            warnings=[*caveats, *history.findings.warnings],
        )
        delays = self._engine.trainer.delays_so_far
        page = render(summary, self._figures, statement.by_day, curve, delays, self._engine.settings, source)
        self._page.write(page)
