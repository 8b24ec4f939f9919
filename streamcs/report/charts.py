"""The charts of the backtest's report."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY
from streamcs.learning.delay import Delays
from streamcs.ledger.statement import Lines
from streamcs.policy.prices import Prices
from streamcs.records.actions import Action
from streamcs.report.drawing import BLUE, GREEN, GREY, ORANGE, PURPLE, Chart, chart, plain_ticks
from streamcs.report.figures import Calibration, Figures
from streamcs.settings import Settings
from streamcs.settings.readers import Budget

_MOST_DAYS_DRAWN = 400
_LEAST_AMOUNT = 0.5  # that is drawn
_ACTION_COLOURS = {Action.REVIEW: BLUE, Action.STEP_UP: GREEN, Action.DECLINE: PURPLE}


class ThresholdCurve(NamedTuple):
    """What other thresholds would have given. The middle one is this run's."""

    thresholds: Array
    reviews: Array
    benefits: Array

    @property
    def this_run(self) -> int:
        return len(self.thresholds) // 2


def benefit_over_time(by_day: dict[int, Lines], complete_until: str | None) -> Chart:
    """If labels are still coming, those days are shaded."""
    days = np.array(list(by_day))
    drawn_days = np.unique(np.linspace(0, len(days), _MOST_DAYS_DRAWN).astype(int))
    dates = np.append(days[0], days + 1).astype("datetime64[D]")[drawn_days]

    def cumulative(line: str) -> Array:
        return np.asarray(np.cumsum([0, *(lines[line] for lines in by_day.values())])[drawn_days])

    ours = cumulative("benefit")
    everything = cumulative("alert_all_benefit")
    perfect = cumulative("perfect_benefit")
    top = max(perfect.max(), 1)
    bottom = min(ours.min(), max(everything.min(), -top / 2), -top / 50)
    caption = "Alerting on nothing earns zero. A line that leaves the chart keeps falling."
    if complete_until:
        caption += " In the shade, chargebacks are still to come, so every line is too low."
    with chart("Benefit over time", caption, "", "Cumulative benefit") as drawn:
        axes = drawn.axes
        axes.plot(dates, ours, color=BLUE, linewidth=2.2, label="streamcs")
        axes.plot(dates, perfect, "--", color=GREEN, label="perfect")
        axes.plot(dates, everything, color=ORANGE, label="all above the cost")
        if complete_until:
            start = max(dates[0], np.datetime64(complete_until[:10]))
            axes.axvspan(start, dates[-1], color=GREY, alpha=0.15, linewidth=0)
        axes.axhline(0, color=GREY, linewidth=1)
        axes.set_ylim(1.05 * bottom, 1.05 * top)
        locator = AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        plain_ticks(axes.yaxis)
    return drawn


def benefit_by_threshold(curve: ThresholdCurve, settings: Settings) -> Chart:
    limits = " The budget applies." if settings.budget else ""
    caption = f"Each review still costs {settings.cost:g}.{limits} The dot is this run."
    x_title = "The cost of a review that the policy assumes"
    with chart("Benefit against the threshold", caption, x_title, "Benefit") as drawn:
        _line_with_dot(drawn.axes, curve.thresholds, curve.benefits, curve.this_run)
        drawn.axes.set(xscale="log", xticks=curve.thresholds[::2])
        plain_ticks(drawn.axes.xaxis, drawn.axes.yaxis)
    return drawn


def benefit_by_reviews(curve: ThresholdCurve, days: int) -> Chart:
    caption = "What a team earns by taking more or fewer of the riskiest. The dot is this run."
    with chart("Benefit against reviews a day", caption, "Reviews a day", "Benefit") as drawn:
        _line_with_dot(drawn.axes, curve.reviews / days, curve.benefits, curve.this_run)
    return drawn


def benefit_by_budget(budget: Budget, benefit: float, further_slots: list[dict[str, float]]) -> Chart:
    sizes = np.array([budget.alerts, *(larger["alerts"] for larger in further_slots)])
    benefits = np.array([benefit, *(larger["benefit"] for larger in further_slots)])
    caption = "What a larger team would earn, with the same P. The dot is this run."
    x_title = "Reviews a day" if budget.period.days else "Reviews an hour"
    with chart("Benefit against the budget", caption, x_title, "Benefit") as drawn:
        _line_with_dot(drawn.axes, sizes, benefits, 0)
        drawn.axes.set(xticks=sizes)
    return drawn


def calibration(bands: Calibration) -> Chart:
    used = bands.exposure > 0
    predicted = bands.predicted[used] / bands.exposure[used]
    observed = bands.observed[used] / bands.exposure[used]
    caption = "On the diagonal, P can be taken at its word. Each dot is a band of P, weighted by money."
    with chart("Calibration", caption, "Predicted share that is fraud", "Observed share") as drawn:
        drawn.axes.plot([0, 1], [0, 1], ":", color=GREY)
        drawn.axes.plot(predicted, observed, "o-", color=BLUE)
    return drawn


def report_delays(delays: Delays) -> Chart:
    ages = np.linspace(0, 1.2 * max(delays.curve.age_at(0.98), DAY), 200)
    caption = (
        "Estimated from the reports so far, allowing for those still to come. By the last transaction, "
        f"about {delays.unreported:,.0f} of fraud was yet to be reported."
    )
    x_title = "Days since the transaction"
    with chart("How soon fraud is reported", caption, x_title, "Share reported") as drawn:
        drawn.axes.plot(ages / DAY, delays.curve(ages), color=BLUE, linewidth=2.2)
        drawn.axes.set(xlim=(0, ages[-1] / DAY), ylim=(0, 1.03))
        drawn.axes.yaxis.set_major_formatter("{x:.0%}")
    return drawn


def action_map(figures: Figures, prices: Prices) -> Chart:
    """Where each action gains most, with a sample of the payments on top."""
    kinds = ((figures.legitimate_dots, GREY, "legitimate"), (figures.fraud_dots, ORANGE, "fraud"))
    largest = max(dots.amount.max(initial=10 * max(float(prices.cost), 1)) for dots, _, _ in kinds)
    amount, probability = np.meshgrid(np.geomspace(_LEAST_AMOUNT, 1.3 * largest, 400), np.linspace(0, 1, 400))
    exposure = prices.exposure(amount.ravel())
    best = prices.best_action(probability.ravel() * exposure, exposure).reshape(amount.shape)
    caption = (
        "Each region is where an action gains most, and white is approved. The dots are a sample of each "
        "kind of payment, so frauds look far commoner than they are."
    )
    with chart("Actions by amount and P", caption, "Amount", "P(fraud)") as drawn:
        axes = drawn.axes
        for action, colour in _ACTION_COLOURS.items():
            if (best == action).any():
                axes.contourf(amount, probability, best == action, [0.5, 1.5], colors=[colour], alpha=0.2)
                axes.fill([], [], color=colour, alpha=0.3, linewidth=0, label=action.word.replace("_", " "))
        for dots, colour, label in kinds:
            amounts = dots.amount.clip(_LEAST_AMOUNT)
            axes.plot(amounts, dots.probability, ".", color=colour, alpha=0.55, markersize=4, label=label)
        axes.set(xscale="log", xlim=(_LEAST_AMOUNT, 1.3 * largest), ylim=(-0.02, 1.02))
        plain_ticks(axes.xaxis)
    return drawn


def _line_with_dot(axes: Any, x: Array, y: Array, dot: int) -> None:
    axes.plot(x, y, color=BLUE, linewidth=2.2)
    axes.plot(x[dot], y[dot], "o", color=ORANGE)
    plain_ticks(axes.xaxis, axes.yaxis)
