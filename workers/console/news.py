"""What a source tells the console: new decisions and labels."""

from typing import NamedTuple

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Labels


class LoggedBatch(NamedTuple):
    """Some decisions that one ensemble made, and where the source keeps them."""

    decisions: Decisions
    version: str
    ensemble: Ensemble | None  # None if its members are no longer kept, or if nothing here needs it
    is_live: Array  # false for the history that a deployment or a state began with, which nobody reviews
    partition: int = 0
    offset: int = 0


class News(NamedTuple):
    """All that came after one position in a source, up to the next."""

    position: str
    batches: list[LoggedBatch]
    labels: Labels  # from outside the console. One whose time is not known has NEVER
    kept_since: int  # the source no longer has what was scored before this
    clock: int | None = None  # the present, if the source does not go by the wall clock
    forgets_labels: bool = False  # the source will give again all the labels that there are
    starts_over: bool = False  # the earlier position meant nothing to the source, so this is from its start
    is_behind: bool = False  # more is waiting


class AlertNews(NamedTuple):
    """The alerts that came after one position in a source, up to the next."""

    position: str
    alerts: list[tuple[bytes, int]]  # each as JSON, and when it was raised
    is_behind: bool
