"""The backtest's report."""

from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY
from streamcs.labelling.delay import Delays
from streamcs.ledger.comparison import in_a_sentence
from streamcs.report.drawing import BLUE, GREEN, GREY, ORANGE, Chart, chart, plain_ticks, render_page
from streamcs.report.figures import Figures
from streamcs.settings import Settings
from streamcs.settings.readers import Budget, spelled

_MOST_DAYS_DRAWN = 400


def render(
    summary: Any,
    figures: Figures,
    by_day: dict[int, dict[str, Any]],
    curve: Array,
    delays: Delays,
    settings: Settings,
    **about: Any,
) -> str:
    """`curve` has thresholds, and the alerts and the benefit at each."""
    span, charts = max(by_day) - min(by_day) + 1 if by_day else 0, []
    if by_day:
        charts += [_cumulative(by_day), _by_threshold(curve, settings)]
        charts += [_by_slots(summary, settings.budget) if settings.budget else _by_alerts(curve, span)]
        charts += [_calibration(figures), _decisions(figures, settings.cost)]
    if len(delays.reports):
        charts.append(_delays(delays))
    strongest = [at for at in np.argsort(-figures.influence)[:10] if figures.influence[at] > 0]
    used = {name: getattr(settings, name) for name in settings.written()}
    used |= {"chunk_size": settings.rows_per_chunk, "ensemble_size": settings.members_kept}
    return render_page(
        "backtest.html",
        summary=summary,
        in_a_sentence=in_a_sentence,
        cost=settings.cost,
        days=span,
        **about,
        charts=charts,
        influence=[
            (figures.features[at], figures.influence[at] / figures.influence.sum()) for at in strongest
        ],
        catches=figures.catches,
        misses=figures.misses,
        settings={name: text for name, value in used.items() if (text := spelled(value))},
    )


def _cumulative(by_day: dict[int, dict[str, Any]]) -> Chart:
    days, benefits = np.array([*by_day]), itemgetter("benefit", "alert_all_benefit", "perfect_benefit")
    totals = np.cumsum([(0, 0, 0), *map(benefits, by_day.values())], axis=0)
    drawn_days = np.unique(np.linspace(0, len(days), _MOST_DAYS_DRAWN).astype(int))
    dates = np.append(days[0], days + 1).astype("datetime64[D]")[drawn_days]
    ours, everything, perfect = totals[drawn_days].T
    caption = "Alerting on nothing earns zero. A line that leaves the chart keeps falling."
    with chart("Benefit over time", caption, "", "Cumulative benefit") as drawn:
        axes = drawn.axes
        axes.plot(dates, ours, color=BLUE, linewidth=2.2, label="streamcs")
        axes.plot(dates, perfect, "--", color=GREEN, label="perfect")
        axes.plot(dates, everything, color=ORANGE, label="all above the cost")
        axes.axhline(0, color=GREY, linewidth=1)
        top = max(perfect.max(), 1)
        axes.set_ylim(1.05 * min(ours.min(), max(everything.min(), -top / 2), -top / 50), 1.05 * top)
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        plain_ticks(axes.yaxis)
    return drawn


def _by_threshold(curve: Array, settings: Settings) -> Chart:
    limits = " The budget applies." if settings.budget else ""
    caption = f"Each alert still costs {settings.cost:g}.{limits} The dot is this run."
    with chart(
        "Benefit against the threshold", caption, "P × amount above which to alert", "Benefit"
    ) as drawn:
        _line_with_dot(drawn.axes, curve[0], curve[2], len(curve[0]) // 2)
        drawn.axes.set(xscale="log", xticks=curve[0, ::2])
        plain_ticks(drawn.axes.xaxis, drawn.axes.yaxis)
    return drawn


def _by_alerts(curve: Array, days: int) -> Chart:
    caption = "What a team earns by taking more or fewer of the riskiest. The dot is this run."
    with chart("Benefit against alerts a day", caption, "Alerts a day", "Benefit") as drawn:
        _line_with_dot(drawn.axes, curve[1] / days, curve[2], len(curve[0]) // 2)
    return drawn


def _by_slots(summary: Any, budget: Budget) -> Chart:
    points = [
        (budget.alerts, summary.benefit),
        *((one["alerts"], one["benefit"]) for one in summary.further_slots),
    ]
    caption = "What a larger team would earn, with the same P. The dot is this run."
    with chart(
        "Benefit against the budget",
        caption,
        f"Alerts a{' day' if budget.period.days else 'n hour'}",
        "Benefit",
    ) as drawn:
        sizes, benefits = np.transpose(points)
        _line_with_dot(drawn.axes, sizes, benefits, 0)
        drawn.axes.set(xticks=sizes)
    return drawn


def _line_with_dot(axes: Any, x: Array, y: Array, dot: int) -> None:
    axes.plot(x, y, color=BLUE, linewidth=2.2)
    axes.plot(x[dot], y[dot], "o", color=ORANGE)
    plain_ticks(axes.xaxis, axes.yaxis)


def _calibration(figures: Figures) -> Chart:
    total, predicted, observed = figures.calibration[:, figures.calibration[0] > 0]
    caption = "On the diagonal, P can be taken at its word. Each dot is a band of P, weighted by money."
    with chart("Calibration", caption, "Predicted share that is fraud", "Observed share") as drawn:
        drawn.axes.plot([0, 1], [0, 1], ":", color=GREY)
        drawn.axes.plot(predicted / total, observed / total, "o-", color=BLUE)
    return drawn


def _delays(delays: Delays) -> Chart:
    ages = np.linspace(
        0, 1.2 * max(delays.curve.delays[np.argmax(delays.curve.shares[1:] >= 0.98)], DAY), 200
    )
    caption = (
        f"Estimated from the reports so far, allowing for those still to come. By the last transaction, "
        f"about {delays.unreported:,.0f} of fraud was yet to be reported."
    )
    with chart(
        "How soon fraud is reported", caption, "Days since the transaction", "Share reported"
    ) as drawn:
        drawn.axes.plot(ages / DAY, delays.curve(ages), color=BLUE, linewidth=2.2)
        drawn.axes.set(xlim=(0, ages[-1] / DAY), ylim=(0, 1.03))
        drawn.axes.yaxis.set_major_formatter("{x:.0%}")
    return drawn


def _decisions(figures: Figures, cost: float) -> Chart:
    caption = "A sample of each kind, so frauds look far commoner than they are. Above the line is an alert."
    with chart("Decisions", caption, "Amount", "P(fraud)") as drawn:
        for is_fraud, colour, label in ((False, GREY, "legitimate"), (True, ORANGE, "fraud")):
            _, exposure, probability = figures.points[is_fraud].T
            drawn.axes.plot(
                exposure.clip(0.5), probability, ".", color=colour, alpha=0.55, markersize=5, label=label
            )
        largest = max(points[:, 1].max(initial=10 * max(cost, 1)) for points in figures.points.values())
        amounts = np.geomspace(max(cost, 0.5), largest)
        drawn.axes.semilogx(amounts, cost / amounts, color=BLUE, linewidth=2, label="cost ÷ amount")
        plain_ticks(drawn.axes.xaxis)
    return drawn
