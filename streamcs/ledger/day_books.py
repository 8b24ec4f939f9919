"""The ledger's accounts again, by the day of each payment, so that the totals of any period are exact."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY
from streamcs.intake.stream_time import local_time

UNDATED = -(2**31)  # the day of a payment that was booked before there were books by day
Days = Mapping[int, Mapping[str, int]]  # each day's totals, by its number since the epoch


class DayBooks:
    """A late label changes the day of its payment. Days are those of `time_zone`."""

    def __init__(self, time_zone: str | None = None) -> None:
        self.first_day = UNDATED  # the payments before it are only in the ledger's totals
        self.changed = set[int]()  # for whoever stores them, who empties it
        self._time_zone = time_zone
        self._days = defaultdict[int, Counter[str]](Counter)

    def day_of(self, time: Array) -> Array:
        day = local_time(time, self._time_zone) // DAY
        return np.where(day >= self.first_day, day, UNDATED)

    def add(self, day: int, totals: Mapping[str, int], sign: int) -> None:
        if day != UNDATED and any(totals.values()):
            self._days[day].update({account: sign * total for account, total in totals.items()})
            self.changed.add(day)

    def totals(self, days: set[int] | None = None) -> dict[int, dict[str, int]]:
        """Those of these days, or of all, less the accounts that are at zero."""
        return {
            day: {account: total for account, total in self._days[day].items() if total}
            for day in sorted(self._days if days is None else days)
        }

    def load(self, days: Days, first_day: int) -> None:
        self._days = defaultdict(Counter, {day: Counter(totals) for day, totals in days.items()})
        self.first_day = first_day
        self.changed = set()


def account_of_rule(rule: str, name: str) -> str:
    return f"rule {name} {rule}"


def by_rule(totals: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """The rules' accounts among some days' totals.

    >>> by_rule({"cost": 5, account_of_rule("at night", "hits"): 2})
    {'at night': {'hits': 2}}
    """
    rules = defaultdict[str, dict[str, int]](dict)
    for account, total in totals.items():
        if account.startswith("rule "):
            _, name, rule = account.split(" ", 2)
            rules[rule][name] = total
    return dict(rules)
