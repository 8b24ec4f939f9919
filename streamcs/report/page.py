"""Puts the backtest's report together. The text and the tables are in templates/backtest.html."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamcs.learning.delay import Delays
from streamcs.ledger.comparison import in_a_sentence
from streamcs.ledger.statement import Lines
from streamcs.policy.prices import Prices
from streamcs.report import charts
from streamcs.report.drawing import render_page
from streamcs.report.figures import Figures
from streamcs.settings import Settings
from streamcs.settings.readers import spelled

_FEATURES_LISTED = 10


class Provenance(NamedTuple):
    """What the page says of the data."""

    files: Sequence[str]
    currency: str | None
    warnings: Sequence[str]


def render(
    summary: Any,
    figures: Figures,
    by_day: dict[int, Lines],
    curve: charts.ThresholdCurve,
    delays: Delays,
    settings: Settings,
    source: Provenance,
) -> str:
    """`summary` is the backtest's `Summary`."""
    days = max(by_day) - min(by_day) + 1 if by_day else 0
    drawn = []
    if by_day:
        drawn.append(charts.benefit_over_time(by_day, summary.labels_complete_until))
        drawn.append(charts.action_map(figures, Prices.of(settings)))
    if by_day and "review" in settings.actions:
        drawn.append(charts.benefit_by_threshold(curve, settings))
        if settings.budget:
            drawn.append(charts.benefit_by_budget(settings.budget, summary.benefit, summary.further_slots))
        else:
            drawn.append(charts.benefit_by_reviews(curve, days))
    if by_day:
        drawn.append(charts.calibration(figures.calibration))
    if len(delays.reports):
        drawn.append(charts.report_delays(delays))
    return render_page(
        "backtest.html",
        summary=summary,
        in_a_sentence=in_a_sentence,
        cost=settings.cost,
        days=days,
        sources=source.files,
        currency=source.currency,
        warnings=source.warnings,
        charts=drawn,
        influence=_strongest_features(figures),
        catches=figures.catches,
        misses=figures.misses,
        settings=_settings_used(settings),
    )


def _strongest_features(figures: Figures) -> list[tuple[str, float]]:
    """Their names, each with its share of all that raised P in the alerts."""
    influence = figures.influence
    strongest = [at for at in np.argsort(-influence)[:_FEATURES_LISTED] if influence[at] > 0]
    return [(figures.features[at], influence[at] / influence.sum()) for at in strongest]


def _settings_used(settings: Settings) -> dict[str, str]:
    values = {name: getattr(settings, name) for name in settings.written()}
    values["chunk_size"] = settings.rows_per_chunk
    values["ensemble_size"] = settings.members_kept
    return {name: spelled(value) for name, value in values.items() if spelled(value)}
