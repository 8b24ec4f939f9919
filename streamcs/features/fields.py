"""The features that need no history: a transaction's own fields, its hour and its weekday."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.matrices import side_by_side
from streamcs.columns.units import DAY, HOUR
from streamcs.features.group import Group, Wording
from streamcs.features.plain_words import days_before, hour_of_day, number, weekday
from streamcs.intake.stream_time import local_time
from streamcs.reading.values.zones import zone_named
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema

_EPOCH_WEEKDAY = 3  # 1970 began on a Thursday
_MISSING = "{entity} is missing"
_CALENDAR = {
    "@hour": Wording("it was {value}", hour_of_day),
    "@weekday": Wording("it was a {value}", weekday),
}


class Fields(Group):
    """The features that come straight from a transaction."""

    @classmethod
    def features(cls, schema: Schema) -> dict[str, Wording]:
        own = {}
        for name in (schema.amount, *schema.numbers):
            if name in schema.ages:
                own[f"{name}@age"] = Wording("{entity} was {value} this payment", days_before, _MISSING, name)
            else:
                own[name] = Wording("{entity} is {value}", number, _MISSING, name)
        return own | _CALENDAR

    @staticmethod
    def of(rows: Transactions) -> Array:
        """The group's columns for these transactions."""
        hour = rows.time // HOUR % 24
        columns = [rows.amount[:, None], rows.numbers, hour[:, None], _weekday_of(rows.time)[:, None]]
        return side_by_side(columns)


def own_numbers(decisions: Decisions, schema: Schema) -> Array:
    """The numeric fields as the transactions had them. Among the features they follow the amount."""
    return decisions.numbers[:, 1 : 1 + len(schema.numbers)]


def in_local_words(feature: str, time: Array, zone: str | None) -> str | None:
    """A transaction's hour or weekday as a reason, by the clocks of a zone. The features are in UTC."""
    if feature not in _CALENDAR or not zone or not zone_named(zone):
        return None
    if feature == "@hour":
        words = hour_of_day(local_time(time // HOUR * HOUR, zone).item() % DAY / HOUR, zone)
    else:
        words = weekday(_weekday_of(local_time(time, zone)).item())
    return _CALENDAR[feature].present.format(value=words)


def _weekday_of(time: Array) -> Array:
    """Monday is 1."""
    return np.asarray((time // DAY + _EPOCH_WEEKDAY) % 7 + 1)
