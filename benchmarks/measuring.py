"""Timing, and figures that carry their spread."""

import statistics
import time


def cpu_time(work, repeats=1):
    """This process's CPU seconds for one call."""
    started = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - started) / repeats


def spread(values, digits=2):
    values = list(values)
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def ratio(numerators, denominators):
    """The median over rounds, each of which ran both sides."""
    return round(statistics.median(a / b for a, b in zip(numerators, denominators, strict=True)), 3)


def show(title, headings, rows):
    """A Markdown table, ready for the docs."""
    print(f"\n{title}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
