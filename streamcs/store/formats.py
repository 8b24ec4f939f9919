"""What a state keeps in its database's blobs."""

from typing import Any, NamedTuple

import msgspec

from streamcs.columns.compiled import Array
from streamcs.columns.container import Format
from streamcs.records.decisions import Decisions
from streamcs.records.incidents import Incident
from streamcs.records.labels import Labels


class Period(msgspec.Struct, array_like=True):
    """A run of decisions that one ensemble made."""

    first_decision: int  # how many decisions were made before its first
    version: str
    members: list[str]
    since: int = 0  # when that one was


class Head(msgspec.Struct, kw_only=True):
    """All of a state that is small. Decisions are numbered from 0, in the order in which they were made."""

    origin: str = ""  # the same for a state and all that carry on from it, in whichever file
    settings: dict[str, Any]  # without the hash_key
    fingerprint: str
    hash_check: str
    signed: tuple[tuple[str, ...], tuple[str, ...]] | None = None  # if the features have changed
    lacks_currency: bool = False
    is_served: bool = False  # it goes by the wall clock
    rows: int  # how many have been read, with those that were rejected
    decided: int
    first_logged: int = 0
    first_live: int = 0  # the earlier ones are a backtest's
    closed_before: int = -(2**31)  # the minute up to which cases have closed
    journal_end: int = 0  # the last entry of the journal that it includes
    clock: tuple[int, int]
    periods: list[Period]
    version: str = ""  # of the trainer's latest ensemble
    chunks: int = 0
    members: list[str]
    scoring: list[str] = []  # the members in use, which may be pinned, or score until this has been saved
    ledger: dict[str, int]
    side_ledger: dict[str, Any]
    days: dict[int, dict[str, int]] = {}  # the books by day
    first_day: int | None = None
    label_counts: dict[str, int] = {}

    @property
    def member_names(self) -> set[str]:
        """Those that it may need."""
        return {*self.members, *self.scoring, *(name for period in self.periods for name in period.members)}


class Books(msgspec.Struct):
    """The ledger's stored totals, with what a page about money needs to know of the trainer."""

    ledger: dict[str, int] = {}
    rules: dict[str, dict[str, int]] = {}  # each rule's totals
    days: dict[int, dict[str, int]] = {}  # in a `Standing`, only those that may differ from the head's
    first_day: int | None = None  # of those, if the books are kept by day
    fraud_ratios: dict[str, float] = {}  # by action: the share of the risk of unlabelled alerts that is fraud
    ensemble: str | None = None
    members: int = 0
    trained_at: int | None = None


class Standing(msgspec.Struct):
    """How a state stands, for those who only read it. A server keeps this up to date between its saves."""

    books: Books
    incidents: list[Incident] = []


class Logged(NamedTuple):
    """Some decisions that one ensemble made. The period's `first_decision` is the first of these."""

    period: Period
    decisions: Decisions

    def packed(self) -> bytes:
        return _LOGGED.pack(self.period, self.decisions.stored())

    @classmethod
    def unpack(cls, data: bytes) -> "Logged":
        period, arrays = _LOGGED.unpack(data)
        return cls(period, Decisions.of(arrays))


Entry = Logged | Labels  # of a server's journal


def time_of(entry: Entry) -> int:
    return int(entry.at[0] if isinstance(entry, Labels) else entry.decisions.scored_at[0])


class Saved(NamedTuple):
    """A state as it was at one moment, less what its store has already."""

    head: Head
    standing: Standing
    arrays: dict[str, Any]
    logged: list[Logged]
    case_ids: Array
    cases: Array
    members: dict[str, bytes]


def packed_labels(labels: Labels) -> bytes:
    return _LABELS.pack(None, labels.stored())


def unpacked_labels(data: bytes) -> Labels:
    return Labels.of(_LABELS.unpack(data)[1])


HEAD = Format("state's head", 1, Head)
STANDING = Format("state's standing", 1, Standing)
SNAPSHOT = Format("state's snapshot", 1, type(None))
_LOGGED = Format("state's decisions", 1, Period)
_LABELS = Format("state's labels", 1, type(None))
