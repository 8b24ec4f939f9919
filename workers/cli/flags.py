"""Gives a command a flag for each setting, so that flags, variables and TOML keys cannot drift apart."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcs.errors import InputError
from streamcs.settings import readers

from ..errors import Failure
from ..settings import WorkerSettings
from ..settings.loading import given_settings
from .terminal import complain

if TYPE_CHECKING:
    from ..kafka.cluster import Cluster

# Each panel of the help begins at the setting named here.
PANELS = {
    "id": "Columns",
    "currency": "Formats",
    "cost": "Policy",
    "preset": "Learning",
    "label_delay": "Labels",
    "brokers": "Kafka",
    "security_protocol": "Security",
    "delivery": "Workers",
    "gateway_host": "Gateway",
    "metrics_host": "Monitoring",
}
Command = Callable[..., None]
Files = Annotated[
    list[Path], typer.Argument(metavar="FILE", help="Files, a folder, or - for standard input.")
]
LabelFiles = Annotated[Path | None, typer.Option("--labels", help="A separate file of frauds, joined by id.")]
ListFiles = Annotated[
    list[str] | None,
    typer.Option("--list", metavar="NAME=FILE", help="A list that the rules name. Repeatable."),
]
Rules = Annotated[Path | None, typer.Option(help="Apply the rules in this TOML file.")]
Decisions = Annotated[Path | None, typer.Option(help="Write every decision to this CSV file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def named_files(pairs: list[str] | None) -> dict[str, Path]:
    if not all(all(pair.partition("=")) for pair in pairs or ()):
        raise InputError("--list takes NAME=FILE, such as stolen=stolen.txt.")
    return {name: Path(file) for name, _, file in (pair.partition("=") for pair in pairs or ())}


def settings_by_panel() -> Iterator[tuple[str, Field[Any]]]:
    panel = ""
    for item in fields(WorkerSettings):
        yield (panel := PANELS.get(item.name, panel)), item


def with_settings(*panels: str, as_given: bool = False) -> Callable[[Command], Command]:
    """The command's first parameter receives the settings. Its help shows these panels; all flags work.

    If `as_given`, it receives only those that were given, unread.
    """

    def decorate(command: Command) -> Command:
        # A secret has no flag, because other users can see a process's arguments.
        flags = [
            _flag(item, panel, panel in panels)
            for panel, item in settings_by_panel()
            if not item.metadata["secret"]
        ]
        config = typer.Option(help="The settings file. Default: streamcs.toml, if there is one.")

        @wraps(command)
        def run(config: Path | None, **arguments: Any) -> None:
            given = given_settings({flag.name: arguments.pop(flag.name) for flag in flags}, config)
            try:
                command(given if as_given else WorkerSettings.of(given), **arguments)
            except KeyboardInterrupt:
                complain("Interrupted. No unfinished file was written, so any earlier one is as it was.")
                raise

        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = [*own, _parameter("config", Annotated[Path | None, config]), *flags]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _flag(item: Field[Any], panel: str, is_shown: bool) -> inspect.Parameter:
    is_list = item.metadata["read"] in (readers.texts, readers.rate_table)
    default = readers.spelled(item.default)
    option = typer.Option(
        help=item.metadata["help"] + " Repeatable." * is_list + (f" Default: {default}." if default else ""),
        rich_help_panel=panel,
        hidden=not is_shown,
        metavar="VALUE",
    )
    return _parameter(
        item.name, Annotated[list[str] | None, option] if is_list else Annotated[str | None, option]
    )


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


@contextmanager
def connected(settings: WorkerSettings) -> Iterator["Cluster"]:
    """A cluster whose errors end the command with one line."""
    from ..kafka.cluster import Cluster
    from ..kafka.errors import KafkaError

    try:
        with Cluster(settings) as cluster:
            yield cluster
    except KafkaError as error:
        raise Failure(f"Kafka at {', '.join(settings.brokers)}: {str(error)[:300]}") from None
