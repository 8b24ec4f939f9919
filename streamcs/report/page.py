"""The backtest's report."""

from dataclasses import fields

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from streamcs.columns.units import DAY
from streamcs.labelling.comparison import in_a_sentence
from streamcs.labelling.delay import Delays
from streamcs.report.drawing import BLUE, GREEN, GREY, ORANGE, Chart, chart, plain_ticks, render_page
from streamcs.report.figures import Figures
from streamcs.settings import Settings
from streamcs.settings.readers import spelled

_MOST_DAYS_DRAWN = 400


def render(summary: object, figures: Figures, delays: Delays, settings: Settings, warnings: list[str]) -> str:
    days = sorted(figures.daily_benefit)
    span = days[-1] - days[0] + 1 if days else 0
    charts = []
    if days:
        charts += [_cumulative(figures), _by_cost(figures, settings.cost)]
        charts += [_by_alerts(figures, settings.cost, span), _calibration(figures)]
        charts += [_decisions(figures, settings.cost)]
    if len(delays.reports):
        charts.append(_delays(delays))
    strongest = [at for at in np.argsort(-figures.influence)[:10] if figures.influence[at] > 0]
    used = {
        item.name: getattr(settings, item.name) for item in fields(Settings) if not item.metadata["secret"]
    }
    used |= {"chunk_size": settings.rows_per_chunk, "ensemble_size": settings.members_kept}
    return render_page(
        "backtest.html",
        summary=summary,
        in_a_sentence=in_a_sentence,
        cost=settings.cost,
        days=span,
        warnings=warnings,
        charts=charts,
        influence=[
            (figures.features[at], figures.influence[at] / figures.influence.sum()) for at in strongest
        ],
        catches=figures.catches,
        misses=figures.misses,
        settings={name: text for name, value in used.items() if (text := spelled(value))},
    )


def _cumulative(figures: Figures) -> Chart:
    days = np.array(sorted(figures.daily_benefit))
    totals = np.cumsum([np.zeros(3), *(figures.daily_benefit[day] for day in days)], axis=0)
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


def _by_cost(figures: Figures, cost: float) -> Chart:
    alerts, recovered = figures.above_thresholds
    caption = f"The same probabilities, were an alert cheaper or dearer than {cost:g}. No budget applies."
    with chart("Benefit against the cost of an alert", caption, "Cost of an alert", "Benefit") as drawn:
        drawn.axes.semilogx(
            figures.thresholds, recovered - alerts * figures.thresholds, color=BLUE, linewidth=2.2
        )
        drawn.axes.axvline(max(cost, 1), color=GREY, linestyle=":")
        plain_ticks(drawn.axes.xaxis, drawn.axes.yaxis)
    return drawn


def _by_alerts(figures: Figures, cost: float, days: int) -> Chart:
    alerts, recovered = figures.above_thresholds
    benefit, now = recovered - alerts * cost, len(alerts) // 2
    near = alerts <= max(4 * alerts[now], 10)
    caption = "What a team earns by taking more or fewer of the riskiest. The dot is P × amount > cost."
    with chart("Benefit against alerts a day", caption, "Alerts a day", "Benefit") as drawn:
        drawn.axes.plot([*alerts[near] / days, 0], [*benefit[near], 0], color=BLUE, linewidth=2.2)
        drawn.axes.plot(alerts[now] / days, benefit[now], "o", color=ORANGE)
        plain_ticks(drawn.axes.xaxis, drawn.axes.yaxis)
    return drawn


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
            _, stake, probability = figures.points[is_fraud].T
            drawn.axes.plot(
                stake.clip(0.5), probability, ".", color=colour, alpha=0.55, markersize=5, label=label
            )
        largest = max(points[:, 1].max(initial=10 * max(cost, 1)) for points in figures.points.values())
        amounts = np.geomspace(max(cost, 0.5), largest)
        drawn.axes.semilogx(amounts, cost / amounts, color=BLUE, linewidth=2, label="cost ÷ amount")
        plain_ticks(drawn.axes.xaxis)
    return drawn
