"""Keeps the queue true. A review is open until it has a verdict or a label, and a card's make one case."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, delete, exists, insert, select, update

from .database import Fact, in_pieces
from .tables import labels, review_cases, reviews, verdicts


class Backlog(msgspec.Struct):
    """The queue's totals. They are kept up to date, since counting a long queue for each page is slow."""

    cases: int = 0
    payments: int = 0
    amount_in_cents: int = 0
    risk_in_cents: int = 0

    def add(self, case: Any, sign: int) -> None:
        self.cases += sign
        self.payments += sign * case["payments"]
        self.amount_in_cents += sign * round(100 * case["amount"])
        self.risk_in_cents += sign * round(100 * case["risk"])


BACKLOG = Fact("backlog", Backlog)
# What was said of an id before its payment changed does not close the new review.
_HAS_LABEL = exists().where(
    labels.c.id_hash == reviews.c.id_hash,
    labels.c.label.is_distinct_from(reviews.c.earlier_label),
)
_HAS_VERDICT = exists().where(
    verdicts.c.id_hash == reviews.c.id_hash,
    verdicts.c.undone_at.is_(None),
    reviews.c.earlier_label.is_(None) | (verdicts.c.amount == reviews.c.amount),
)
_ALL_BUT_DETAILS = [column for column in reviews.c if column.name != "details"]


def bring_up_to_date(connection: Connection, id_hashes: Sequence[int]) -> None:
    """Open or close the reviews of these ids, which are new, or whose verdict or label has changed."""
    should_be_open = ~_HAS_LABEL & ~_HAS_VERDICT
    case_keys = set[int]()
    for piece in in_pieces(id_hashes):
        connection.execute(update(reviews).where(reviews.c.id_hash.in_(piece)).values(is_open=should_be_open))
        case_keys.update(keys_of_cases(connection, piece))
    add_up(connection, case_keys)


def keys_of_cases(connection: Connection, id_hashes: Sequence[int]) -> set[int]:
    return set(connection.scalars(select(reviews.c.case_key).where(reviews.c.id_hash.in_(id_hashes))))


def add_up(connection: Connection, case_keys: Collection[int]) -> None:
    """Make these cases again from their open reviews."""
    if not case_keys:
        return
    backlog = BACKLOG.get(connection)
    for keys in in_pieces(sorted(case_keys)):
        for earlier in connection.execute(
            select(review_cases).where(review_cases.c.key.in_(keys))
        ).mappings():
            backlog.add(earlier, sign=-1)
        connection.execute(delete(review_cases).where(review_cases.c.key.in_(keys)))

        by_case = defaultdict[int, list[Row[Any]]](list)
        open_reviews = select(*_ALL_BUT_DETAILS).where(reviews.c.case_key.in_(keys), reviews.c.is_open)
        for review in connection.execute(open_reviews):
            by_case[review.case_key].append(review)
        cases = [_case_of(its_reviews) for its_reviews in by_case.values()]
        for case in cases:
            backlog.add(case, sign=1)
        if cases:
            connection.execute(insert(review_cases), cases)
    BACKLOG.put(connection, backlog)


def _case_of(open_reviews: list[Row[Any]]) -> dict[str, Any]:
    riskiest = max(open_reviews, key=lambda review: (review.risk, review.number))
    rules = [review.rule for review in (riskiest, *open_reviews) if review.rule]
    return {
        "key": riskiest.case_key,
        "payments": len(open_reviews),
        "amount": sum(review.amount for review in open_reviews),
        "risk": sum(review.risk for review in open_reviews),
        "since": min(review.scored_at for review in open_reviews),
        "id_hash": riskiest.id_hash,
        "probability": riskiest.probability,
        "title": riskiest.title,
        "headline": riskiest.headline,
        "rule": rules[0] if rules else None,
    }
