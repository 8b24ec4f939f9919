"""Arrow imports pandas as it makes its first array, only to ask whether it was given a Series.

That costs a fifth of a second and 40 MB, which a process that has no DataFrame can save.
"""

import sys
from importlib.abc import MetaPathFinder
from typing import Any

import pyarrow as pa


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def keep_pandas_out() -> None:
    """Have Arrow look for pandas while it cannot be found. Arrow remembers the answer."""
    finder = _NoPandas()
    sys.meta_path.insert(0, finder)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


def let_pandas_in() -> None:
    """Arrow needs it to give nanoseconds to Python. It looks again when it is asked for a Series."""
    pa.array([0]).to_pandas()
