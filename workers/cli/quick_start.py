"""For a short command, most of whose time would go on imports."""

from ..memory import collect_garbage_rarely


def start_quickly() -> None:
    """Call it before the command's imports. The command must give Arrow no pandas object."""
    collect_garbage_rarely()
    from streamcs.columns.pandas_in_arrow import keep_pandas_out

    keep_pandas_out()
