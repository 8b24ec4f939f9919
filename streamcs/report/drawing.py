"""The look that the pages and their charts share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from streamcs.columns.units import moment
from streamcs.output import money, percent

BLUE = "#1f63b5"
ORANGE = "#c8571b"
GREEN = "#2a8561"
PURPLE = "#7b4fa3"
GREY = "#7a828c"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "streamcs",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "legend.fontsize": 9,
}


@dataclass
class Chart:
    """One of the report's charts.

    Only our own words are drawn. Users' text goes in the HTML around a chart, where it is escaped.
    """

    title: str
    caption: str
    axes: Any = None
    svg: str = ""


@contextmanager
def chart(title: str, caption: str, x: str, y: str) -> Iterator[Chart]:
    """A chart whose axes have these titles. Draw on its `axes`, and afterwards it has its `svg`."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure((5, 3.4), layout="constrained")
        drawn = Chart(title, caption, figure.add_subplot(xlabel=x, ylabel=y))
        yield drawn
        _, labels = drawn.axes.get_legend_handles_labels()
        if len(labels) > 1:
            figure.legend(loc="outside upper left", ncols=5, columnspacing=0.9, handlelength=1.3)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    document = text.getvalue()
    drawn.svg = Markup(document[document.index("<svg") :])


def short(value: float, _: object = None) -> str:
    """A tick's label, such as 12.5k."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def plain_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(FuncFormatter(short))
        axis.set_minor_formatter(FuncFormatter(lambda *_: ""))


def render_page(template: str, **values: Any) -> str:
    """Fill in a template. Every value is escaped, unless it is Markup."""
    pages = Environment(loader=PackageLoader("streamcs.report"), autoescape=True, undefined=StrictUndefined)
    pages.filters |= {
        "money": money,
        "percent": percent,
        "whole": lambda number: f"{number:,.0f}",
        "minute": lambda time: f"{moment(time):%Y-%m-%d %H:%M}",
    }
    return pages.get_template(template).render(values)
