"""The secret that keys the hashes, for a user who has not set `hash_key`.

There are so few card numbers that anyone can reverse an unkeyed hash by trying them all. So a key is made
when hashes are first stored. It is kept apart from them, in a file that only its owner can read.
"""

import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from streamcs.columns.hashing import Hasher
from streamcs.errors import InputError
from streamcs.progress import Progress
from streamcs.settings import Settings

AnySettings = TypeVar("AnySettings", bound=Settings)


def key_file() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(folder) / "streamcs" / "hash.key"


def with_new_key(settings: AnySettings, progress: Progress) -> AnySettings:
    """The settings for a new state or deployment. Without a `hash_key`, they get the key file's."""
    if settings.hash_key:
        return settings
    try:
        if not key_file().exists():
            _make_key_file(key_file())
            progress.warn(
                f"Made a secret key for the hashes, in {key_file()}. Keep a copy apart from the data. "
                "To use that data on another machine, give it the key as STREAMCS_HASH_KEY."
            )
    except (OSError, RuntimeError):  # the second, if there is no home folder
        raise InputError(
            "The hashes need a secret key, and none can be kept in ~/.config/streamcs. Set STREAMCS_HASH_KEY."
        ) from None
    key = _key_in_file()
    if not key:
        raise InputError(f"{key_file()} is empty or cannot be read. Restore it, or set STREAMCS_HASH_KEY.")
    progress.note(f"The hashes are keyed by {key_file()}.")
    return replace(settings, hash_key=key)


def with_stored_key(settings: AnySettings, hash_check: str) -> AnySettings:
    """The settings for a state or deployment that exists, which stores the `hash_check` of its key."""
    if settings.hash_key:
        if Hasher(settings.hash_key).check != hash_check:
            raise InputError("What is stored was made with another hash_key than the one that is set.")
        return settings
    for key in ("", _key_in_file()):
        if Hasher(key).check == hash_check:
            return replace(settings, hash_key=key)
    raise InputError(
        "What is stored was made with a hash_key that is not here. Set STREAMCS_HASH_KEY to it, "
        "or in Python, give it as hash_key. "
        "If streamcs made the key, it is in ~/.config/streamcs/hash.key on the machine that did."
    )


def _key_in_file() -> str:
    try:
        return key_file().read_text().strip()
    except (OSError, RuntimeError):
        return ""


def _make_key_file(path: Path) -> None:
    """It appears whole, and of several processes that start together only the first makes it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:  # which only its owner can read
        file.write(secrets.token_hex(32) + "\n")
        file.flush()
        os.fsync(file.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(file.name)
