"""The features that need no history: a transaction's own fields, its hour and its weekday."""

from streamcs.columns.compiled import Array
from streamcs.columns.matrices import side_by_side
from streamcs.columns.units import DAY, HOUR
from streamcs.features.group import Group, Wording
from streamcs.features.plain_words import days_before, hour_of_day, number, weekday
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema

_EPOCH_WEEKDAY = 3  # 1970 began on a Thursday
_MISSING = "{entity} is missing"
_CALENDAR = {
    "@hour": Wording("it was {value}", hour_of_day),
    "@weekday": Wording("it was a {value}", weekday),
}


class Fields(Group):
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
        weekday = (rows.time // DAY + _EPOCH_WEEKDAY) % 7 + 1  # Monday is 1
        columns = [rows.amount[:, None], rows.numbers, hour[:, None], weekday[:, None]]
        return side_by_side(columns)
