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
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, but loading a loop needs only Numba's runtime.

    Its own first imports all of the compiler, and SciPy's linear algebra, which takes half a second.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def compiled(function: Function, **options: Any) -> Function:
    """Compile a function when it is first called, and keep the result on disk."""
    options |= {"nogil": True, "error_model": "numpy"}
    loop = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no writable cache folder: compile at each start instead
        loop._cache = _Cache(function)
    return cast(Function, loop)


def inner(function: Function) -> Function:
    """For a step of a compiled loop that makes no array. It counts no references, and is inlined."""
    return compiled(function, _nrt=False, forceinline=True)


def _copy_read_only_cache() -> None:
    """Numba will not read a cache that it cannot write, such as one built into a container's image."""
    cache = numba.config.CACHE_DIR
    if cache and Path(cache).is_dir() and not os.access(cache, os.W_OK):
        with suppress(OSError):
            copy = tempfile.mkdtemp(prefix="streamcs-")
            atexit.register(_remove, copy, owner=os.getpid())
            shutil.copytree(cache, copy, dirs_exist_ok=True)
            for folder, _, _ in os.walk(copy):
                Path(folder).chmod(0o700)  # the copy has the original's modes
            # Numba goes back to the variable whenever it reloads its configuration.
            numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = copy


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a process that was forked from it
        shutil.rmtree(folder, ignore_errors=True)


_copy_read_only_cache()
