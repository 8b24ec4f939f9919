"""A study's results as JSON, as tables and as a page of plots."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcs.report.drawing import BLUE, GREEN, GREY, ORANGE, Chart, chart, plain_ticks, render_page
from streamcs.settings import LEAF_ESTIMATES
from streamcs.study.experiments import Results

_SPEEDS = ("Serial improvement", "Parallel improvement", "Speed-up", "Scaled speed-up")


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def as_json(results: Results) -> dict[str, Any]:
    """Benefits only: with no timings in it, two runs print the same."""
    benefits = {
        f"{estimate}_{combiner}".replace("-", "_"): {str(k): benefit for k, benefit in by_k.items()}
        for (estimate, combiner), by_k in results.benefits.items()
    }
    return benefits | results.trivial


def summary(results: Results) -> str:
    problem, trivial = results.problem, results.trivial
    return (
        f"{len(problem.train):,} rows to train on and {len(problem.test):,} to test on, {problem.split}. "
        "Acting "
        f"on no one earns {trivial['act_on_none']:,.0f}, and acting on everyone {trivial['act_on_all']:,.0f}."
    )


def tables(results: Results) -> list[Table]:
    headings = ["one model", *(f"k={k}" for k in results.ks[1:])]

    def figures(values: Any) -> list[str]:
        return [f"{value:,.0f}" for value in values]

    made = [
        Table(
            f"Total benefit with {estimate} probabilities",
            ["Combiner", *headings, "mean over k"],
            [
                [name, *figures([*by_k.values(), np.mean([*by_k.values()][1:] or by_k[1])])]
                for (its_estimate, name), by_k in results.benefits.items()
                if its_estimate == estimate
            ],
        )
        for estimate in LEAF_ESTIMATES
    ]
    ways = [[name, *figures(benefits[1:])] for name, benefits in _ways_to_learn(results).items()]
    made.append(Table("Learning across k sites, with curtailed probabilities", ["", *headings[1:]], ways))
    marked = [f"k={k}{'*' * speed.is_derived}" for k, speed in results.speeds.items()]
    speeds = [
        [name, *(f"{speed[at]:.1f}" for speed in results.speeds.values())] for at, name in enumerate(_SPEEDS)
    ]
    title = "Training time (* parallel figures derived from per-partition times)"
    return [*made, Table(title, ["", *marked], speeds)]


def render(results: Results) -> str:
    averaging = next(iter(results.combiners))
    by_estimate = {estimate: [*results.benefits[estimate, averaging].values()] for estimate in LEAF_ESTIMATES}
    speeds = {name: [1, *(speed[at] for speed in results.speeds.values())] for at, name in enumerate(_SPEEDS)}
    by_k, benefit = partial(_by_k, results.ks), "Total benefit"
    derived = "Beyond this machine's cores, parallel figures are derived from per-partition times."
    charts = [
        by_k("Averaging, by leaf estimate", "k = 1 is the single model.", benefit, by_estimate),
        by_k("Learning across sites", "With curtailed probabilities.", benefit, _ways_to_learn(results)),
        *(_decision_plot(results, k) for k in results.plots),
        by_k("Training time", derived, "Times faster", speeds, "log"),
    ]
    return render_page("study.html", summary=summary(results), charts=charts, tables=tables(results))


def _ways_to_learn(results: Results) -> dict[str, list[float]]:
    averaged = results.benefits["curtailed", next(iter(results.combiners))]
    stacking = next(name for name in results.combiners if name.startswith("combiner"))
    stacked = results.benefits["curtailed", stacking]
    return {
        "centralised": [averaged[1]] * len(averaged),
        "meta-learning": [*stacked.values()],
        "fully distributed": [*averaged.values()],
    }


def _by_k(
    ks: list[int], title: str, caption: str, y: str, lines: dict[str, list[float]], scale: str = "linear"
) -> Chart:
    with chart(title, caption, "Partitions, k", y) as drawn:
        for (name, values), colour in zip(lines.items(), (GREY, ORANGE, BLUE, GREEN), strict=False):
            drawn.axes.plot(ks, values, "o-", color=colour, label=name.lower(), markersize=4)
        drawn.axes.set(xscale="log", yscale=scale)
        drawn.axes.set_xticks(ks)
        plain_ticks(drawn.axes.xaxis, drawn.axes.yaxis)
    return drawn


def _decision_plot(results: Results, k: int) -> Chart:
    threshold, probability, positive = results.plots[k]
    title = f"Decision plot: {'one model' if k == 1 else f'{k} members averaged'}"
    caption = "Raw probabilities for a sample of each class. An example above the threshold is acted on."
    with chart(title, caption, "Examples, by rising threshold", "Probability") as drawn:
        for rows, colour, label in ((~positive, GREY, "negative"), (positive, ORANGE, "positive")):
            points = np.flatnonzero(rows), probability[rows]
            drawn.axes.plot(*points, ".", color=colour, alpha=0.5, markersize=4, label=label)
        drawn.axes.plot(threshold.clip(max=1.1), color=BLUE, linewidth=2, label="threshold")
        drawn.axes.set_ylim(-0.03, 1.03)
    return drawn
