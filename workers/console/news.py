"""What a source tells the console: new decisions and labels, and how the books stand."""

from typing import NamedTuple

import msgspec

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
    labels: Labels  # from outside the console
    kept_since: int  # the source no longer has what was scored before this
    clock: int | None = None  # the present, if the source does not go by the wall clock
    has_every_label: bool = False  # these are all the labels that there are, and they have no times
    starts_over: bool = False  # the earlier position meant nothing to the source, so this is from its start
    is_behind: bool = False  # more is waiting


class Books(msgspec.Struct):
    """The ledger's stored totals, with what the money page needs to know of the trainer."""

    ledger: dict[str, int] = {}
    rules: dict[str, dict[str, int]] = {}  # each rule's totals
    fraud_ratios: dict[str, float] = {}  # by action: the share of the risk of unlabelled alerts that is fraud
    ensemble: str | None = None
    members: int = 0
    trained_at: int | None = None
