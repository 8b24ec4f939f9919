"""Gives a command a flag for each setting, so that flags, variables and TOML keys cannot drift apart."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import Field, fields
from enum import Enum
from functools import cache, wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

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
    "actions": "Policy",
    "preset": "Learning",
    "label_delay": "Labels",
    "brokers": "Kafka",
    "security_protocol": "Security",
    "delivery": "Workers",
    "gateway_host": "Gateway",
    "stripe_webhook_secret": "Events",
    "console_host": "Console",
    "metrics_host": "Monitoring",
}
Command = Callable[..., None]
Files = Annotated[
    list[Path], typer.Argument(metavar="FILE", help="Files, a folder, or - for standard input.")
]
LabelFiles = Annotated[
    list[Path] | None,
    typer.Option("--labels", help="A file of frauds, disputes or verdicts, joined by id. Repeatable."),
]
ListFiles = Annotated[
    list[str] | None,
    typer.Option("--list", metavar="NAME=FILE", help="A list that the rules name. Repeatable."),
]
Rules = Annotated[Path | None, typer.Option(help="Apply the rules in this TOML file.")]
Decisions = Annotated[Path | None, typer.Option(help="Write every decision to this CSV file.")]
OfState = Annotated[Path | None, typer.Option("--state", help="Of this local state, and not of Kafka.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_Config = Annotated[
    Path | None, typer.Option(help="The settings file. Default: streamcs.toml, if there is one.")
]


def named_files(pairs: list[str] | None) -> dict[str, list[Path]]:
    """The files of each list. One that is named twice has the entries of both."""
    files: dict[str, list[Path]] = {}
    for pair in pairs or ():
        name, _, file = pair.partition("=")
        if not name or not file:
            raise InputError("--list takes NAME=FILE, such as stolen=stolen.txt.")
        files.setdefault(name.removeprefix("@"), []).append(Path(file))
    return files


def settings_by_panel() -> Iterator[tuple[str, Field[Any]]]:
    panel = ""
    for setting in fields(WorkerSettings):
        panel = PANELS.get(setting.name, panel)
        yield panel, setting


def with_settings(*panels: str, as_given: bool = False) -> Callable[[Command], Command]:
    """The command's first parameter receives the settings. Its help shows these panels, but all flags work.

    With `as_given`, it receives only the settings that were given, unread.
    An option that takes one value is refused if it is given two, so that no input is silently dropped.
    """

    def decorate(command: Command) -> Command:
        # A secret has no flag, because other users can see a process's arguments.
        flags = [
            _flag(setting, panel, is_shown=panel in panels)
            for panel, setting in settings_by_panel()
            if not setting.metadata["secret"]
        ]
        _, *own = inspect.signature(command).parameters.values()
        parameters = {parameter.name: parameter for parameter in (*own, _keyword("config", _Config), *flags)}
        single = [name for name, parameter in parameters.items() if _takes_one_value(parameter)]
        for name in single:
            parameters[name] = _as_repeatable(parameters[name])

        @wraps(command)
        def run(**arguments: Any) -> None:
            for name in single:
                arguments[name] = _only_value(name, arguments[name])
            flag_values = {flag.name: arguments.pop(flag.name) for flag in flags}
            given = given_settings(flag_values, arguments.pop("config"))
            try:
                command(given if as_given else WorkerSettings.of(given), **arguments)
            except KeyboardInterrupt:
                complain("Interrupted. No unfinished file was written, so any earlier one is as it was.")
                raise

        # Typer reads a command's options from these.
        run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        run.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
        return run

    return decorate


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


@cache
def _flag(setting: Field[Any], panel: str, is_shown: bool) -> inspect.Parameter:
    is_repeatable = setting.metadata["read"] in (
        readers.texts,
        readers.entities,
        readers.kinds,
        readers.expressions,
        readers.rate_table,
        readers.table,
    )
    help = setting.metadata["help"]
    if is_repeatable:
        help += " Repeatable."
    if default := readers.spelled(setting.default):
        help += f" Default: {default}."
    option = typer.Option(help=help, rich_help_panel=panel, hidden=not is_shown, metavar="VALUE")
    if is_repeatable:
        return _keyword(setting.name, Annotated[list[str] | None, option])
    return _keyword(setting.name, Annotated[str | None, option])


def _keyword(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _value_type(parameter: inspect.Parameter) -> Any:
    """The T of `Annotated[T | None, ...]`."""
    declared = get_args(parameter.annotation)[0]
    choices = get_args(declared) if isinstance(declared, UnionType) else [declared]
    return next(choice for choice in choices if choice is not NoneType)


@cache
def _takes_one_value(parameter: inspect.Parameter) -> bool:
    if not any(isinstance(part, typer.models.OptionInfo) for part in get_args(parameter.annotation)):
        return False
    return _value_type(parameter) is not bool and get_origin(_value_type(parameter)) is not list


@cache
def _as_repeatable(parameter: inspect.Parameter) -> inspect.Parameter:
    """Typer keeps only an option's last value, unless it is declared as a list."""
    value_type = _value_type(parameter)
    option = copy(get_args(parameter.annotation)[1])
    name_in_help = (
        "|".join(choice.value for choice in value_type)
        if issubclass(value_type, Enum)
        else value_type.__name__.upper()
    )
    option.metavar = option.metavar or name_in_help
    annotation = Annotated[list[value_type] | None, option]  # type: ignore[valid-type]
    has_default = parameter.default not in (None, inspect.Parameter.empty)
    return parameter.replace(
        annotation=annotation, default=[parameter.default] if has_default else parameter.default
    )


def _only_value(name: str, values: list[Any] | None) -> Any:
    if values and any(value != values[0] for value in values):
        raise InputError(f"--{name.replace('_', '-')} takes one value, and is given {len(values)} times.")
    return values[0] if values else None
