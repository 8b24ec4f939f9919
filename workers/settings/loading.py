"""Gathers settings: flags first, then STREAMCS_* variables, then streamcs.toml."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from streamcs.errors import InputError, suggestion
from streamcs.settings import Settings

from . import WorkerSettings

DEFAULT_FILE = Path("streamcs.toml")
FORMAT_VERSION = 2
_PREFIX = "STREAMCS_"
_SETTING_OF_VARIABLE = {f"{_PREFIX}{item.name.upper()}": item.name for item in fields(WorkerSettings)}
_SECRETS = [item.name for item in fields(WorkerSettings) if item.metadata["secret"]]
_SECRET_FILES = {f"{_PREFIX}{name.upper()}_FILE": name for name in _SECRETS}


def load_settings(flags: Mapping[str, Any], config: Path | None) -> WorkerSettings:
    return WorkerSettings.of(given_settings(flags, config))


def given_settings(flags: Mapping[str, Any], config: Path | None) -> dict[str, Any]:
    """Only the settings that the user gave, and as they were written."""
    given = {key: value for key, value in flags.items() if value not in (None, [])}
    sources = (_from_file(config), _from_variables(), given)
    merged = sources[0] | sources[1] | sources[2]
    # Calling one more column sensitive must not unmask those that the file names.
    sensitive = [
        Settings(sensitive=source["sensitive"]).sensitive for source in sources if "sensitive" in source
    ]
    if len(sensitive) > 1:
        merged["sensitive"] = [name for names in sensitive for name in names]
    return merged


def of_the_library(given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings without the workers' own, which a saved state does not hold."""
    workers_own = {item.name for item in fields(WorkerSettings)} - {item.name for item in fields(Settings)}
    return {name: value for name, value in given.items() if name not in workers_own}


def workers_own(given: Mapping[str, Any]) -> WorkerSettings:
    """Only the workers' own and the key, for a command whose other settings a saved state holds."""
    of_state = of_the_library(given).keys() - {"hash_key"}
    return WorkerSettings.of({name: value for name, value in given.items() if name not in of_state})


def _from_file(config: Path | None) -> dict[str, Any]:
    named = os.environ.get(f"{_PREFIX}CONFIG")
    if config is None and named:
        config = Path(named)
    if config is None and not DEFAULT_FILE.is_file():
        return {}
    return read_file(config or DEFAULT_FILE)


def read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(_read(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    version = values.pop("version", FORMAT_VERSION)
    if version == 1:  # what was learned under such a file has the hashes of values as they were written
        values.setdefault("kinds", {})
    elif version != FORMAT_VERSION:
        raise InputError(f"{path} is not of format version {FORMAT_VERSION}. Upgrade streamcs.")
    return values


def _from_variables() -> dict[str, Any]:
    values = {}
    for variable, value in os.environ.items():
        if variable in _SETTING_OF_VARIABLE and value:
            values[_SETTING_OF_VARIABLE[variable]] = value
        elif variable in _SECRET_FILES:
            values[_SECRET_FILES[variable]] = _read(Path(value)).rstrip("\r\n")
        elif variable.startswith(_PREFIX) and variable not in _SETTING_OF_VARIABLE:
            # Others use the prefix too (Kubernetes does, for a service), so only a near miss is an error.
            names = [known.removeprefix(_PREFIX) for known in (*_SETTING_OF_VARIABLE, *_SECRET_FILES)]
            if hint := suggestion(variable.removeprefix(_PREFIX), names, cutoff=0.8):
                raise InputError(f"Unknown variable {variable}.{hint}")
    return values


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}.") from None
