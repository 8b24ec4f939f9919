"""The one way in which loops are compiled."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    """Compile a function when it is first called, and keep the result on disk."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache folder: compile at each start instead
        return cast(Function, numba.njit(**options)(function))


def inner(function: Function) -> Function:
    """For a step of a compiled loop that makes no array. It counts no references, and is inlined."""
    return compiled(function, _nrt=False, forceinline=True)


def _copy_read_only_cache() -> None:
    """Numba will not read a cache that it cannot write, such as one built into a container's image."""
    cache = numba.config.CACHE_DIR
    if cache and Path(cache).is_dir() and not os.access(cache, os.W_OK):
        with suppress(OSError):
            copy = tempfile.mkdtemp(prefix="streamcs-")
            atexit.register(shutil.rmtree, copy, ignore_errors=True)
            shutil.copytree(cache, copy, dirs_exist_ok=True)
            for folder, _, _ in os.walk(copy):
                Path(folder).chmod(0o700)  # the copy has the original's modes
            # Numba goes back to the variable whenever it reloads its configuration.
            numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = copy


_copy_read_only_cache()
