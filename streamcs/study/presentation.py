"""A study's results as JSON, as tables and as a page of plots."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcs.report.drawing import BLUE, GREEN, GREY, ORANGE, Chart, chart, plain_ticks, render_page
from streamcs.settings import LEAF_ESTIMATES
from streamcs.study.experiments import Results

_SPEEDS = ("Serial improvement", "Parallel improvement", "Speed-up", "Scaled speed-up")


class ResultTable(NamedTuple):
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
    problem = results.problem
    return (
        f"{len(problem.train):,} rows to train on and {len(problem.test):,} to test on, {problem.split}. "
        f"Acting on no one earns {results.trivial['act_on_none']:,.0f}, "
        f"and acting on everyone {results.trivial['act_on_all']:,.0f}."
    )


def tables(results: Results) -> list[ResultTable]:
    benefits = [_benefit_table(results, estimate) for estimate in LEAF_ESTIMATES]
    return [*benefits, _sites_table(results), _speed_table(results)]


def render(results: Results) -> str:
    averaging = next(iter(results.combiners))
    by_estimate = {
        estimate: list(results.benefits[estimate, averaging].values()) for estimate in LEAF_ESTIMATES
    }
    speeds = {name: [1.0, *values] for name, values in _speeds(results).items()}
    derived = "Beyond this machine's cores, parallel figures are derived from per-partition times."
    by_k = partial(_by_k, results.ks)
    charts = [
        by_k("Averaging, by leaf estimate", "k = 1 is the single model.", "Total benefit", by_estimate),
        by_k(
            "Learning across sites", "With curtailed probabilities.", "Total benefit", _ways_to_learn(results)
        ),
        *(_decision_plot(results, k) for k in results.plots),
        by_k("Training time", derived, "Times faster", speeds, scale="log"),
    ]
    return render_page("study.html", summary=summary(results), charts=charts, tables=tables(results))


def _benefit_table(results: Results, estimate: str) -> ResultTable:
    rows = []
    for combiner in results.combiners:
        single, *partitioned = results.benefits[estimate, combiner].values()
        mean = float(np.mean(partitioned or single))
        rows.append([combiner, *_figures([single, *partitioned, mean])])
    headings = ["Combiner", "one model", *_k_headings(results), "mean over k"]
    return ResultTable(f"Total benefit with {estimate} probabilities", headings, rows)


def _sites_table(results: Results) -> ResultTable:
    rows = [[name, *_figures(benefits[1:])] for name, benefits in _ways_to_learn(results).items()]
    return ResultTable(
        "Learning across k sites, with curtailed probabilities", ["", *_k_headings(results)], rows
    )


def _speed_table(results: Results) -> ResultTable:
    headings = [f"k={k}*" if speed.is_derived else f"k={k}" for k, speed in results.speeds.items()]
    rows = [[name, *(f"{value:.1f}" for value in values)] for name, values in _speeds(results).items()]
    return ResultTable(
        "Training time (* parallel figures derived from per-partition times)", ["", *headings], rows
    )


def _k_headings(results: Results) -> list[str]:
    return [f"k={k}" for k in results.ks[1:]]


def _figures(benefits: list[float]) -> list[str]:
    return [f"{benefit:,.0f}" for benefit in benefits]


def _speeds(results: Results) -> dict[str, list[float]]:
    """Each measure of speed, for every k above 1."""
    return {name: [speed[at] for speed in results.speeds.values()] for at, name in enumerate(_SPEEDS)}


def _ways_to_learn(results: Results) -> dict[str, list[float]]:
    averaged = results.benefits["curtailed", next(iter(results.combiners))]
    stacking = next(name for name in results.combiners if name.startswith("combiner"))
    stacked = results.benefits["curtailed", stacking]
    return {
        "centralised": [averaged[1]] * len(averaged),
        "meta-learning": list(stacked.values()),
        "fully distributed": list(averaged.values()),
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
    title = "Decision plot: one model" if k == 1 else f"Decision plot: {k} members averaged"
    caption = "Raw probabilities for a sample of each class. An example above the threshold is acted on."
    with chart(title, caption, "Examples, by rising threshold", "Probability") as drawn:
        for rows, colour, label in ((~positive, GREY, "negative"), (positive, ORANGE, "positive")):
            drawn.axes.plot(
                np.flatnonzero(rows),
                probability[rows],
                ".",
                color=colour,
                alpha=0.5,
                markersize=4,
                label=label,
            )
        drawn.axes.plot(threshold.clip(max=1.1), color=BLUE, linewidth=2, label="threshold")
        drawn.axes.set_ylim(-0.03, 1.03)
    return drawn
