"""An incident: a segment that surges, or a feed that broke."""

from enum import StrEnum
from typing import Literal

import msgspec

VERSION = 1


class IncidentKind(StrEnum):
    SURGE = "surge"
    BLANK = "blank_field"
    UNITS = "changed_units"  # a number is far higher or lower than it was
    VALUES = "changed_values"  # a text has values that it never had, as after a change of form
    NO_PAYMENTS = "no_payments"
    NO_LABELS = "no_labels"


class Trait(msgspec.Struct, frozen=True):
    """One of the values that a segment's payments share."""

    field: str
    form: Literal["text", "number", "size"]
    key: int  # as `scoring.trait_keys` gives it
    value: str | None = None  # of a text, unless it is personal, or has yet to be read
    last_key: int | None = None  # an amount may have any size from that of `key` to this one


class Reaction(msgspec.Struct, frozen=True):
    """The P that a segment's reports justify, where the ensemble has yet to learn them."""

    probability: float
    largest_amount: float  # a payment that is far larger than all the reported ones is not like them
    reason: str


class Figures(msgspec.Struct, frozen=True):
    """What people are told of a surge. All but `earlier` is about its payments since it began."""

    usual: float = 0.0  # how many there would have been without the surge
    amount: float = 0.0
    stopped_amount: float = 0.0  # of those that got an alert
    frauds: int = 0
    legitimate: int = 0
    earlier: int = 0  # the payments in the segment before it began that were not reported
    earlier_amount: float = 0.0
    earlier_days: int = 0
    is_estimate: bool = False  # the traffic is so heavy that these come from a sample
    chart: tuple[tuple[int, float, float], ...] = ()  # each period's start, its payments, and the usual


class Pace(msgspec.Struct):
    """How the watcher follows a surge. A row is the number of a payment among all that it has seen."""

    first_row: int = 0
    usual_share: float = 0.0  # of the other traffic
    surprise: float = 0.0  # the highest so far
    payments_at_search: int = 0
    # The start of the period after which it closes, if that period was as usual.
    checked_at: int = 0
    checked_row: int = 0
    checked_payments: int = 0
    # What the reaction was last worked out from.
    reports_weighed: int = 0
    weighed_at: int = 0
    has_reacted: bool = False
    has_words: bool = False  # a payment has been read for the values of its texts


class Incident(msgspec.Struct, kw_only=True):
    """Times are those of the payments. A surge has a `segment`, and a broken field is among `fields`."""

    version: int = VERSION
    id: int
    kind: IncidentKind
    since: int
    opened: int
    closed: int | None = None
    is_expected: bool = False  # a person has said so
    fields: list[str] = []
    fields_still_broken: list[str] = []
    is_about_amounts: bool = False
    segment: tuple[Trait, ...] = ()
    payments: int = 0
    to_check: list[int] = []  # the hashes of the ids that are put before the analysts
    reaction: Reaction | None = None
    holds_until: int = 0  # scorers let go of it then, should the watcher have stopped
    figures: Figures = Figures()
    pace: Pace = msgspec.field(default_factory=Pace)

    @property
    def is_open(self) -> bool:
        return self.closed is None

    @property
    def puts_amounts_in_doubt(self) -> bool:
        return self.is_open and self.is_about_amounts

    @property
    def bears_on_scoring(self) -> bool:
        return bool(self.segment) and (self.is_open or self.reaction is not None)
