"""Lays out a chart of money or payments over time, which `parts/chart.html` draws as SVG."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamcs.columns.units import DAY

# The edges of the plot, in a picture of 960 by 260.
_LEFT = 76
_RIGHT = 940
_TOP = 12
_BOTTOM = 232
_TIMES_MARKED = 5


class Tick(NamedTuple):
    position: float
    value: float


class Strip(NamedTuple):
    """The part of the plot that shows one time's values when it is pointed at."""

    left: float
    width: float
    time: int
    amounts: dict[str, float]


class Chart(NamedTuple):
    lines: dict[str, str]  # each one's points, as a polyline takes them
    amounts: list[Tick]
    times: list[Tick]
    strips: list[Strip]
    is_by_day: bool
    spans_days: bool  # so that the time of day need not be marked
    left: int = _LEFT
    right: int = _RIGHT


def chart_of(
    times: Sequence[int], lines: Mapping[str, Sequence[float]], *, is_by_day: bool = False
) -> Chart | None:
    """None if there are too few times to draw a line."""
    if len(times) < 2:
        return None
    values = np.array(list(lines.values()))
    from matplotlib.ticker import MaxNLocator  # not at the top, since it takes 25 MB

    ticks = np.array(MaxNLocator(4, integer=True).tick_values(min(values.min(), 0), max(values.max(), 1)))

    def across(time: float) -> float:
        return round(float(np.interp(time, (times[0], times[-1]), (_LEFT, _RIGHT))), 1)

    def down(amount: float) -> float:
        return round(float(np.interp(amount, (ticks[0], ticks[-1]), (_BOTTOM, _TOP))), 1)

    points = {
        name: " ".join(f"{across(time)},{down(amount)}" for time, amount in zip(times, amounts, strict=True))
        for name, amounts in lines.items()
    }
    marked_times = np.linspace(times[0], times[-1], _TIMES_MARKED).tolist()
    if is_by_day:  # so that each mark is under its own day's point
        marked_times = sorted(
            {times[at] for at in np.searchsorted(times, marked_times).clip(max=len(times) - 1)}
        )
    edges = [_LEFT, *(across((one + next) / 2) for one, next in pairwise(times)), _RIGHT]
    strips = [
        Strip(
            edges[at],
            round(edges[at + 1] - edges[at], 1),
            time,
            {name: its[at] for name, its in lines.items()},
        )
        for at, time in enumerate(times)
    ]
    return Chart(
        lines=points,
        amounts=[Tick(down(tick), tick) for tick in ticks.tolist()],
        times=[Tick(across(time), time) for time in marked_times],
        strips=strips,
        is_by_day=is_by_day,
        spans_days=is_by_day or times[-1] - times[0] >= _TIMES_MARKED * DAY,
    )
