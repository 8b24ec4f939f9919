"""Every setting of the library, with its default. A flag, a variable and a TOML key share one name."""

import inspect
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from itertools import combinations
from typing import Any, Self, TypeVar

from streamcs.errors import InputError, suggestion
from streamcs.settings import readers
from streamcs.settings.readers import Budget, choice, duration, number, setting, text, texts, whole
from streamcs.settings.recipe import RECIPES, Preset

Documented = TypeVar("Documented")

DEFAULT_MATURITY = timedelta(days=30)
LEAF_ESTIMATES = ("raw", "smoothed", "curtailed", "curtailed-smoothed")
# The costs of each action that only the user can know, and that so have no default.
_COSTS_NEEDED = {
    "step_up": ("margin", "step_up_fee", "step_up_stops", "step_up_abandons"),
    "decline": ("margin",),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that the user can set in the library.

    Each value may be given as a user would write it, such as "7d", and is read and checked at once.
    """

    id: str | None = setting(None, text, "Column of the transaction's id.")
    time: str | None = setting(None, text, "Column of the time, or several joined by +.")
    amount: str | None = setting(None, text, "Column of the amount.")
    label: str | None = setting(None, text, "Column of the label.")
    entity: tuple[str, ...] = setting(
        readers.Open(),
        readers.entities,
        "COL[+COL] that gets a history, or none. The first keys the topic. A backtest and init choose them.",
    )
    ignore: tuple[str, ...] = setting((), texts, "Column that is no feature.")
    numbers: tuple[str, ...] = setting((), texts, "Feature that is a number.")
    categories: tuple[str, ...] = setting((), texts, "Feature that is a category.")
    ages: tuple[str, ...] = setting(
        (), texts, "Feature that is a time, such as the sign-up: its age is used."
    )
    sensitive: tuple[str, ...] = setting((), texts, "Column that is masked in output and is no feature.")
    pass_through: tuple[str, ...] = setting((), texts, "Column that is copied into alerts.")
    kinds: Mapping[str, str] | None = setting(
        None,
        readers.kinds,
        f"COL=KIND, by which its spellings are one value: {', '.join(readers.KINDS)}. A backtest and init "
        "recognise the rest, unless this is none.",
    )
    derived: Mapping[str, str] | None = setting(
        None, readers.expressions, "NAME=EXPRESSION: a field that is made from others."
    )
    geoip: tuple[str, ...] = setting((), texts, "File of MaxMind's format, for COL:country and COL:owner.")
    incumbent: str | None = setting(None, text, "Column of your present system's verdict or score.")
    incumbent_threshold: float | None = setting(None, number(-1e12, 1e12), "The score from which it alerts.")
    incumbent_alerts_at: str | None = setting(
        None, choice("high", "low"), "It alerts at high or low scores: high, unless the data casts doubt."
    )
    blocked: str | None = setting(
        None, text, "Column that says a payment was declined, so no chargeback can come."
    )
    where: str | None = setting(None, text, "Condition that chooses the payments among other events.")
    hash_key: str = setting(
        "", text, "Secret that keys the hashes. Default: one that is made when needed.", secret=True
    )

    currency: str | None = setting(None, text, "Column of the currency.")
    rates: Mapping[str, float] | None = setting(
        None, readers.rate_table, "CODE=RATE: what one unit is worth in the currency of the cost."
    )
    minor_units: int | str = setting(
        0,
        readers.minor_units,
        "Decimals that amounts leave out: 2 for cents, or each currency's by 'stripe', 'adyen' or "
        "'currency' (ISO).",
    )
    payment_sign: str | None = setting(
        None,
        choice("positive", "negative"),
        "Payments are positive or negative, and the rest refunds: positive, unless a file shows otherwise.",
    )
    encoding: str | None = setting(
        None, readers.encoding, "Of text files that are not UTF-8 or UTF-16, such as cp1252."
    )
    sheet: str | None = setting(None, text, "The sheet of a workbook that has the transactions.")
    decimal: str | None = setting(None, choice(".", ","), "The decimal mark, which settles 1,234 and 1.234.")
    time_format: str | None = setting(
        None, readers.time_format, f"{', '.join(readers.TIME_FORMATS)} or a strptime pattern."
    )
    time_zone: str | None = setting(
        None,
        text,
        "Zone of the times that have none, and of a budget's day, such as Europe/Oslo. Or a column: UTC.",
    )
    fraud_value: tuple[str, ...] = setting((), texts, "A label, or a dispute's reason, that means fraud.")
    legitimate_value: tuple[str, ...] = setting(
        (), texts, "A label of your own that means legitimate, and so can undo a fraud."
    )
    blank_labels: str | None = setting(
        None,
        choice("unknown", "legitimate"),
        "A blank label is unknown or legitimate: unknown, unless a file marks only its frauds.",
    )
    max_bad_share: float = setting(0.05, number(0, 1), "A file with a larger share of bad rows fails.")

    actions: tuple[str, ...] = setting(
        ("review",), readers.actions, "What may be done besides approving: review, step_up or decline."
    )
    cost: float = setting(90.0, number(0, 1e9), "What one review costs.")
    margin: float | None = setting(
        None,
        number(0.0001, 1000),
        "What turning away an honest payment costs, as a share of its amount, goodwill included.",
    )
    step_up_fee: float | None = setting(
        None, number(0, 1e9), "What one challenge costs, such as 3-D Secure's."
    )
    step_up_stops: float | None = setting(
        None, number(0.01, 1), "The share of frauds that a challenge stops."
    )
    step_up_abandons: float | None = setting(
        None, number(0, 1), "The share of honest customers who give up at a challenge."
    )
    fraud_fee: float = setting(0.0, number(0, 1e9), "Extra loss per missed fraud, such as a chargeback fee.")
    base_rate: float = setting(0.005, number(0, 1), "P(fraud) until the first member exists.")
    budget: Budget | None = setting(
        None, readers.alert_budget, "Most reviews per period: 200/day or 10/hour."
    )
    suppress_repeats: timedelta | None = setting(
        None, duration, "After a review, how long its first entity gets no other."
    )
    stops_card: timedelta | None = setting(
        None, duration, "How long a confirmed alert stops its first entity. A backtest prices that apart."
    )
    hold_out: float = setting(0.0, number(0, 0.25), "Where alerts block: the share of them to let through.")
    hold_out_cap: float | None = setting(None, number(0.01), "The largest amount that is let through.")

    preset: str = setting("default", choice(*RECIPES), "'paper' is the papers' recipe.")
    chunk_size: int | None = setting(
        None,
        whole(10, 5_000_000),
        "Transactions per member: 12,500, or 50,000 for 'paper'. Setting it turns refreshes off.",
    )
    ensemble_size: int | None = setting(None, whole(1, 256), "Members averaged: 3, or 8 for 'paper'.")
    leaf_estimate: str = setting(
        "curtailed", choice(*LEAF_ESTIMATES), f"Leaf probability for 'paper': {', '.join(LEAF_ESTIMATES)}."
    )
    seed: int = setting(0, whole(0, 2**30), "Seed for sampling and training.")
    site: str = setting("local", readers.name, "Name under which members are published.")

    label_delay: timedelta = setting(readers.Usual(days=7), duration, "How late a file's labels arrive.")
    label_id: str | None = setting(None, text, "Column of the transaction's id in labels, if not as in id.")
    label_time: str | None = setting(None, text, "Column of the time at which each label arrived.")
    feedback_delay: timedelta | None = setting(None, duration, "How soon a review gets its verdict.")
    maturity: timedelta | None = setting(
        None,
        duration,
        "When a transaction is booked: 30d. With no label_time, label_delay in a backtest, or if you set it.",
    )
    label_window: timedelta = setting(
        timedelta(days=60),
        duration,
        "How long a label waits for its transaction, and how long after maturity one still counts.",
    )
    unverified_alerts: str = setting(
        "legitimate", choice("legitimate", "unknown"), "A review with no verdict is legitimate or unknown."
    )

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            try:
                read = item.default if value is None else item.metadata["read"](value)
            except ValueError as error:
                given = "" if item.metadata["secret"] else f", not {value!r}"
                raise InputError(f"Setting {item.name}: {error}{given}.") from None
            object.__setattr__(self, item.name, read)
        self._check_combinations()

    def costs_lacking(self, action: str) -> str | None:
        """If this action cannot be priced, a message that explains each setting that it needs."""
        lacking = [name for name in _COSTS_NEEDED.get(action, ()) if getattr(self, name) is None]
        if not lacking:
            return None
        helps = {item.name: item.metadata["help"] for item in fields(self)}
        lines = [f"  {name}: {helps[name]}" for name in lacking]
        return "\n".join([f"To {action.replace('_', ' ')} needs costs that only you can know. Set:", *lines])

    def _check_combinations(self) -> None:
        for action in self.actions:
            if message := self.costs_lacking(action):
                raise InputError(message)
        if self.leaf_estimate != "curtailed" and self.recipe.is_boosted:
            raise InputError("leaf_estimate applies to single trees. Set preset to 'paper' as well.")
        for name in ("suppress_repeats", "stops_card"):
            if getattr(self, name) and not (self.recipe.has_history_features and self.entity):
                raise InputError(f"{name} needs an entity, and the default preset.")
        if self.hold_out and (not self.recipe.is_boosted or self.hold_out < 0.001):
            raise InputError("hold_out needs the default preset, and a share of at least 0.001.")
        for one, other in combinations(("numbers", "categories", "ages"), 2):
            if both := set(getattr(self, one)) & set(getattr(self, other)):
                raise InputError(f"{min(both)!r} is listed under both {one} and {other}.")

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Like the constructor, but an unknown name is an `InputError` that offers the nearest."""
        known = [item.name for item in fields(cls)]
        for key in values:
            if key not in known:
                raise InputError(f"Unknown setting {key!r}.{suggestion(key, known)}")
        return cls(**values)

    def written(self) -> dict[str, Any]:
        """The library's settings that have a value and are no secret, as JSON or TOML would hold them."""
        values = {
            item.name: getattr(self, item.name) for item in fields(Settings) if not item.metadata["secret"]
        }
        written = {name: readers.written(value) for name, value in values.items() if value not in (None, ())}
        if not self.entity and not self.leaves_entities_open:
            written["entity"] = []
        return written

    @property
    def leaves_entities_open(self) -> bool:
        """Whether the user has neither named entities nor said that there are none."""
        return isinstance(self.entity, readers.Open)

    @property
    def recipe(self) -> Preset:
        return RECIPES[self.preset]

    @property
    def time_to_mature(self) -> timedelta:
        return DEFAULT_MATURITY if self.maturity is None else self.maturity

    @property
    def label_horizon(self) -> timedelta:
        """How long after a transaction its label still counts."""
        return self.time_to_mature + self.label_window

    @property
    def rows_per_chunk(self) -> int:
        return self.chunk_size or self.recipe.chunk_size

    @property
    def members_kept(self) -> int:
        return self.ensemble_size or self.recipe.ensemble_size


def documents_settings(function: Documented) -> Documented:
    """For whatever takes settings as keywords: its docstring gains each one's default and its help."""
    lines = [inspect.cleandoc(function.__doc__ or ""), "", "Other Parameters", "----------------"]
    for item in fields(Settings):
        default = readers.spelled(item.default)
        lines.append(f"{item.name} : {f'default {default}' if default else 'optional'}")
        lines.append(textwrap.indent(textwrap.fill(item.metadata["help"], 100), "    "))
    function.__doc__ = "\n".join(lines)
    return function
