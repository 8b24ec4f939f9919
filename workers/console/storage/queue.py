"""Reads the queue, and reserves its cases, so that two analysts never work the same one."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, delete, exists, func, insert, or_, select

from streamcs.columns.units import HOUR, MINUTE

from ...timing import wall_time
from .tables import reservations, review_cases, reviews, search_keys

RESERVED_FOR = 10 * MINUTE  # after the analyst was last at work on the case
MOST_COUNTED = 1_000
ANY_RULE = "*rule"
THE_MODEL = "*model"


@dataclass(frozen=True)
class Filters:
    """Which cases the queue shows."""

    order: Literal["risk", "oldest", "newest"] = "risk"
    least_risk: float = 0
    within_hours: float = 0  # zero is any age
    raised_by: str = ""  # ANY_RULE, THE_MODEL or a rule's name
    show: Literal["all", "free", "mine"] = "all"

    @property
    def are_set(self) -> bool:
        return self != Filters(order=self.order)


class ReviewCase(NamedTuple):
    key: int
    payments: int
    amount: float
    risk: float
    since: int
    id_hash: int
    probability: float
    title: str
    headline: str
    rule: str | None
    reserved_by: str | None


_ORDERS = {
    "risk": (review_cases.c.risk.desc(), review_cases.c.key.desc()),
    "oldest": (review_cases.c.since, review_cases.c.key),
    "newest": (review_cases.c.since.desc(), review_cases.c.key.desc()),
}


class Queue:
    """The queue as one person sees it. `now` is by the source's clock."""

    def __init__(
        self, connection: Connection, person: str, filters: Filters, now: int, rule_key: int = 0
    ) -> None:
        """`rule_key` is the index's for the rule that the filters name."""
        self._rule_key = rule_key
        self._connection = connection
        self._person = person
        self._filters = filters
        self._now = now

    def cases(self, most: int, skip: int = 0) -> list[ReviewCase]:
        return self._fetch(self._chosen().limit(most).offset(skip))

    def count(self) -> int:
        """How many cases pass the filters. It stops counting just beyond MOST_COUNTED."""
        some = self._chosen().limit(MOST_COUNTED + 1).subquery()
        return self._connection.scalar(select(func.count()).select_from(some)) or 0

    def take_next(self, passed_over: Collection[int] = ()) -> ReviewCase | None:
        """Reserve the first case that nobody else has. Those that were passed over come last."""
        holder = reservations.c.person
        available = self._chosen().where(or_(holder.is_(None), holder == self._person)).limit(1)
        found = self._fetch(available.where(review_cases.c.key.not_in(passed_over))) or self._fetch(available)
        if not found:
            return None
        reserve(self._connection, found[0].key, self._person)
        return found[0]

    def _fetch(self, query: Select[Any]) -> list[ReviewCase]:
        return list(map(ReviewCase._make, self._connection.execute(query)))

    def _chosen(self) -> Select[Any]:
        filters = self._filters
        case = review_cases.c
        holder = reservations.c.person
        is_reserved = (reservations.c.case_key == case.key) & (reservations.c.until > wall_time())
        query = select(review_cases, holder).outerjoin(reservations, is_reserved)
        if filters.least_risk:
            query = query.where(case.risk >= filters.least_risk)
        if filters.within_hours:
            query = query.where(case.since >= self._now - int(filters.within_hours * HOUR))
        if filters.raised_by:
            is_its_review = (reviews.c.case_key == case.key) & reviews.c.is_open
            query = query.where(exists().where(is_its_review, self._was_raised_as_asked()))
        if filters.show != "all":
            query = query.where(holder == self._person if filters.show == "mine" else holder.is_(None))
        return query.order_by(*_ORDERS[filters.order])

    def _was_raised_as_asked(self) -> ColumnElement[bool]:
        """Of a review. A rule counts even where an earlier one decided."""
        rule = reviews.c.rule
        keys = search_keys.c
        was_hit = exists().where(
            keys.day == reviews.c.day, keys.key == self._rule_key, keys.number == reviews.c.number
        )
        by_kind = {ANY_RULE: rule.is_not(None), THE_MODEL: rule.is_(None)}
        return by_kind.get(self._filters.raised_by, (rule == self._filters.raised_by) | was_hit)


def oldest_since(connection: Connection) -> int | None:
    """When the case that has waited longest began to."""
    since: int | None = connection.scalar(select(func.min(review_cases.c.since)))
    return since


def holders(connection: Connection, case_keys: Collection[int]) -> set[str]:
    """Those who have any of these cases reserved."""
    held = connection.execute(select(reservations).where(reservations.c.until > wall_time()))
    return {reservation.person for reservation in held if reservation.case_key in case_keys}


def reserve(connection: Connection, case_key: int, person: str) -> str:
    """Reserve a case, or renew that, unless another has it. Returns who has it now.

    A person has one case at a time, so this gives back any other.
    """
    if others := holders(connection, {case_key}) - {person}:
        return others.pop()
    now = wall_time()
    is_over = (reservations.c.person == person) | (reservations.c.until <= now)
    connection.execute(delete(reservations).where(is_over))
    connection.execute(
        insert(reservations), {"case_key": case_key, "person": person, "until": now + RESERVED_FOR}
    )
    return person


def give_back(connection: Connection, person: str) -> None:
    connection.execute(delete(reservations).where(reservations.c.person == person))
