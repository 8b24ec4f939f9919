"""Gives verdicts and takes them back. Either goes into the outbox in the same transaction."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, func, insert, select, update

from streamcs.errors import InputError
from streamcs.reading.values.cards import without_card_numbers
from streamcs.records.labels import Label
from streamcs.records.standing_label import VERDICT_WORDS, Verdict, label_after

from ...timing import wall_time
from ...webhooks.events import verdict_given, verdict_undone
from . import audit, outbox, queue, review_cases, webhooks
from .database import in_pieces
from .labels import OutsideLabel, labels_of
from .payments import Payment
from .tables import reviews, verdicts

LONGEST_NOTE = 4_000


class Submission(NamedTuple):
    """What an analyst sends in for one or many payments. Its token makes a second click change nothing."""

    token: str
    person: str
    verdict: str  # fraud, legitimate or unsure
    note: str
    seen: int  # the number of the latest verdict that there was when the page was made


class GivenVerdict(NamedTuple):
    number: int
    submission: str
    id_hash: int
    id: str
    amount: float
    verdict: str
    note: str
    person: str
    at: int
    undone_by: str | None
    undone_at: int | None


class KnownLabels(NamedTuple):
    """What is known of one payment, from either side."""

    outside: OutsideLabel | None
    verdict: GivenVerdict | None

    @property
    def label(self) -> Label:
        """The one that stands."""
        outside = self.outside.label if self.outside else Label.NONE
        verdict = VERDICT_WORDS[self.verdict.verdict] if self.verdict else Verdict.NONE
        return label_after([outside, verdict])


def give(connection: Connection, submission: Submission, payments: Sequence[Payment]) -> int:
    """Returns how many payments the submission was for."""
    if earlier := of_submission(connection, submission.token):
        if earlier[0].verdict != submission.verdict or earlier[0].undone_at:
            raise InputError("That form has been sent before. Look at the payment again, and then decide.")
        return len(earlier)
    if not payments:
        raise InputError("Choose at least one payment.")
    if len(submission.note) > LONGEST_NOTE:
        raise InputError(f"A note has at most {LONGEST_NOTE:,} characters.")
    id_hashes = [payment.id_hash for payment in payments]
    _refuse_to_replace_unseen(connection, id_hashes, submission.seen)
    _refuse_others_cases(connection, id_hashes, submission.person)

    note = without_card_numbers(submission.note.strip())
    now = wall_time()
    shared = {
        "submission": submission.token,
        "verdict": submission.verdict,
        "note": note,
        "person": submission.person,
        "at": now,
    }
    rows = [
        shared | {"id_hash": one.id_hash, "id": one.id.encode(), "amount": one.amount} for one in payments
    ]
    connection.execute(insert(verdicts), rows)
    for payment in payments:
        outbox.add(connection, payment.id_hash, payment.id, submission.verdict, submission.person)
        audit.record(connection, submission.person, f"verdict: {submission.verdict}", payment.id, note)
    webhooks.add(
        connection, [verdict_given(submission.token, one.id, submission.verdict, now) for one in payments]
    )
    review_cases.bring_up_to_date(connection, id_hashes)
    return len(payments)


def undo(
    connection: Connection, token: str, person: str, *, may_undo_others: bool, only: int | None = None
) -> list[GivenVerdict]:
    """Take back a submission, or `only` its verdict on one payment. An earlier verdict stands again."""
    standing = (given for given in of_submission(connection, token) if not given.undone_at)
    undone = [given for given in standing if only in (None, given.id_hash)]
    if not undone:
        raise InputError("That verdict has been undone already.")
    if undone[0].person != person and not may_undo_others:
        raise InputError(f"Only {undone[0].person} or an admin can undo that verdict.")

    id_hashes = [given.id_hash for given in undone]
    stood_before = latest_verdicts(connection, id_hashes)
    for numbers in in_pieces([given.number for given in undone]):
        chosen = update(verdicts).where(verdicts.c.number.in_(numbers))
        connection.execute(chosen.values(undone_by=person, undone_at=wall_time()))
    stands_now = latest_verdicts(connection, id_hashes)
    for given in undone:
        stands = stands_now.get(given.id_hash)
        word = stands.verdict if stands else None
        webhooks.add(connection, [verdict_undone(token, given.id, given.verdict, word, wall_time())])
        if stood_before[given.id_hash] == given:  # and not one that has replaced it
            if stands:
                outbox.add(connection, given.id_hash, given.id, stands.verdict, stands.person)
            else:
                outbox.add(connection, given.id_hash, given.id, "withdrawn", person)
        audit.record(connection, person, "verdict undone", given.id, f"{given.verdict}, by {given.person}")
    review_cases.bring_up_to_date(connection, id_hashes)
    return undone


def standings(connection: Connection, id_hashes: Sequence[int]) -> dict[int, KnownLabels]:
    outside = labels_of(connection, id_hashes)
    latest = latest_verdicts(connection, id_hashes)
    return {id_hash: KnownLabels(outside.get(id_hash), latest.get(id_hash)) for id_hash in id_hashes}


def of_submission(connection: Connection, token: str) -> list[GivenVerdict]:
    return _fetch(
        connection, select(verdicts).where(verdicts.c.submission == token).order_by(verdicts.c.number)
    )


def on_payment(connection: Connection, id_hash: int) -> list[GivenVerdict]:
    """Every verdict that it has had, the newest first."""
    query = select(verdicts).where(verdicts.c.id_hash == id_hash)
    return _fetch(connection, query.order_by(verdicts.c.number.desc()))


def latest(
    connection: Connection, most: int, before: int | None, person: str, verdict: str
) -> list[GivenVerdict]:
    """The newest first. A blank `person` or `verdict` is any."""
    query = select(verdicts).order_by(verdicts.c.number.desc()).limit(most)
    if before is not None:
        query = query.where(verdicts.c.number < before)
    if person:
        query = query.where(verdicts.c.person == person)
    if verdict:
        query = query.where(verdicts.c.verdict == verdict)
    return _fetch(connection, query)


def latest_number(connection: Connection) -> int:
    return connection.scalar(select(func.max(verdicts.c.number))) or 0


def ids_ever_judged(connection: Connection) -> list[int]:
    return list(connection.scalars(select(verdicts.c.id_hash).distinct()))


def latest_verdicts(connection: Connection, id_hashes: Sequence[int]) -> dict[int, GivenVerdict]:
    """The last verdict on each id that has not been undone."""
    found = {}
    for piece in in_pieces(id_hashes):
        query = select(verdicts).where(verdicts.c.id_hash.in_(piece), verdicts.c.undone_at.is_(None))
        for given in _fetch(connection, query.order_by(verdicts.c.number)):
            found[given.id_hash] = given
    return found


def _refuse_to_replace_unseen(connection: Connection, id_hashes: Sequence[int], seen: int) -> None:
    unseen = [given for given in latest_verdicts(connection, id_hashes).values() if given.number > seen]
    if unseen:
        others = f", and {len(unseen) - 1:,} more have a new verdict," if len(unseen) > 1 else ""
        raise InputError(
            f"{unseen[0].person} marked {unseen[0].id} as {unseen[0].verdict}{others} "
            "after you opened the page. "
            "So yours was not given. Look again, and send it once more to replace that."
        )


def _refuse_others_cases(connection: Connection, id_hashes: Sequence[int], person: str) -> None:
    case_keys = set[int]()
    for piece in in_pieces(id_hashes):
        open_reviews = select(reviews.c.case_key).where(reviews.c.id_hash.in_(piece), reviews.c.is_open)
        case_keys.update(connection.scalars(open_reviews))
    if others := queue.holders(connection, case_keys) - {person}:
        raise InputError(f"{min(others)} is working on that case, so no verdict was given.")


def _fetch(connection: Connection, query: Select[Any]) -> list[GivenVerdict]:
    return [GivenVerdict._make(row)._replace(id=row.id.decode()) for row in connection.execute(query)]
