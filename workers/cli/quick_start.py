"""For a short command, most of whose time would go on imports."""

import gc

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000  # the imports alone make half as many, and next to no garbage


def start_quickly() -> None:
    """Call it before the command's imports. The command must give Arrow no pandas object."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from streamcs.columns.pandas_in_arrow import keep_pandas_out

    keep_pandas_out()
