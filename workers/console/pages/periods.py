"""Some days of the ledger's books, added up."""

from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple, Self

from streamcs.ledger.day_books import UNDATED, by_rule
from streamcs.ledger.ledger import FraudRatios, Ledger
from streamcs.records.actions import ACTIONS_BY_WORD
from streamcs.store.formats import Books

_EPOCH = date(1970, 1, 1)


class Benefit(NamedTuple):
    """The ledger's three kinds of benefit, none of which includes another."""

    confirmed: float
    estimated: float  # of the mature alerts that have no label
    pending: float  # expected of the alerts that are not yet mature

    @classmethod
    def of(cls, totals: Mapping[str, int], books: Books) -> Self:
        ledger = Ledger(totals)
        confirmed = ledger.confirmed_benefit
        estimated = ledger.estimated_benefit(fraud_ratios_in(books)) - confirmed
        return cls(confirmed, estimated, pending=ledger.money("pending_expected"))


class Period(NamedTuple):
    """From one day up to and with another, by their numbers since the epoch."""

    first: int
    last: int

    @property
    def days(self) -> range:
        return range(self.first, self.last + 1)

    @property
    def before(self) -> "Period":
        """The period of the same length that ends the day before it."""
        return Period(self.first - len(self.days), self.first - 1)

    def is_known(self, books: Books) -> bool:
        """Whether the books have all of it by day. Of earlier payments they have only the totals."""
        return books.first_day is not None and self.first >= books.first_day

    def totals(self, books: Books) -> Counter[str]:
        totals = Counter[str]()
        for day, its_totals in dated_days(books).items():
            if day in self.days:
                totals.update(its_totals)
        return totals


def dated_days(books: Books) -> dict[int, dict[str, int]]:
    first_day = UNDATED if books.first_day is None else books.first_day
    return {day: totals for day, totals in books.days.items() if day >= first_day and totals}


def undated_totals(books: Books) -> Counter[str]:
    """Those of the payments from before the books were kept by day."""
    totals = Counter(books.ledger)
    for its_totals in dated_days(books).values():
        totals.subtract({account: total for account, total in its_totals.items() if account in books.ledger})
    return totals


def rules_in(books: Books, period: Period | None) -> dict[str, Counter[str]]:
    """Each rule's totals. Those stored before `all_hits` was counted have only their mature hits."""
    rules = {
        rule: Counter(its) for rule, its in (by_rule(period.totals(books)) if period else books.rules).items()
    }
    for totals in rules.values():
        totals["all_hits"] = max(totals["all_hits"], totals["hits"])
    return rules


def fraud_ratios_in(books: Books) -> FraudRatios:
    return {ACTIONS_BY_WORD[word]: ratio for word, ratio in books.fraud_ratios.items()}


def date_of(day: int) -> date:
    return date.fromordinal(min(max(_EPOCH.toordinal() + day, 1), date.max.toordinal()))


def day_of(when: date) -> int:
    return (when - _EPOCH) // timedelta(days=1)
