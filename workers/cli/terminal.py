"""Results go to standard output; progress, warnings and errors to standard error."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamcs.progress import Progress

from ..monitoring.log_lines import printable


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader such as `head` has seen enough. The command goes on to finish its work, in silence."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


# Users' text is never read as markup.
_PLAIN = {"markup": False, "highlight": False, "emoji": False}
out = _Console(width=None if sys.stdout.isatty() else 160, **_PLAIN)  # type: ignore[arg-type]
err = _Console(stderr=True, soft_wrap=True, **_PLAIN)  # type: ignore[arg-type]


def say(message: str) -> None:
    """Print a result."""
    out.print(_safe(message), soft_wrap=True)


def say_json(value: object) -> None:
    """Print one line of JSON."""
    out.out(msgspec.json.encode(value).decode())


def complain(message: str) -> None:
    """Print an error."""
    err.print(Text.assemble(("Error: ", "bold red"), _safe(message)))


def warn(message: str) -> None:
    err.print(Text.assemble(("Warning: ", "yellow"), _safe(message)))


def show_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", left: int = 1
) -> None:
    """The first `left` columns are text, and the rest figures."""
    table = Table(box=box.SIMPLE_HEAD, title=title or None, title_justify="left", show_header=any(headings))
    for at, heading in enumerate(headings):
        table.add_column(printable(heading), justify="left" if at < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    out.print(table)


def _safe(message: str) -> str:
    """The message's own lines, with no other control character."""
    return "\n".join(map(printable, message.split("\n")))


class TerminalProgress(Progress):
    """Shows the library's notes and warnings, and a bar for its current task."""

    def __init__(self, bars: rich.progress.Progress) -> None:
        self._bars = bars
        self._task = bars.add_task("Starting", total=None)

    def note(self, message: str) -> None:
        err.print(_safe(message), style="dim")

    def warn(self, message: str) -> None:
        warn(message)

    def advance(self, task: str, done: int, total: int) -> None:
        self._bars.update(self._task, description=task, completed=done, total=total)


@contextmanager
def terminal_progress() -> Iterator[TerminalProgress]:
    with rich.progress.Progress(
        console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal
    ) as bars:
        yield TerminalProgress(bars)
