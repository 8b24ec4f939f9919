"""Takes a source's news into the index. The news and its position commit together, so each counts once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, delete, select

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import BLANK
from streamcs.columns.units import DAY
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema

from ..details import RawFields, details_of
from ..news import LoggedBatch, News
from . import disputes, labels, review_cases, tables
from .database import Database, insert_columns, replace_rows
from .index_progress import PROGRESS, IndexProgress
from .keys import incident_keys, keys_of, rule_keys, signed
from .repeated_ids import settle_repeats


class _Rows(NamedTuple):
    """What some news adds. It is worked out before the transaction, which others have to wait for."""

    decisions: Decisions
    payments: dict[str, list[Any]]
    search_keys: dict[str, list[int]]
    reviews: list[dict[str, Any]]
    spellings: list[dict[str, Any]]
    corrections: dict[int, int]  # the hash of each one's id, by its number


def progress_for(database: Database, schema: Schema) -> IndexProgress:
    """Where to carry on from. An index of other entities is of no use, and is emptied."""
    with database.reading() as connection:
        progress = PROGRESS.get(connection)
    if progress.entities == schema.titles:
        return progress
    with database.writing() as connection:
        return empty(connection, schema)


def empty(connection: Connection, schema: Schema) -> IndexProgress:
    """Delete the index, so that it is built again. Labels stay, as their topic may keep them less long."""
    for table in (tables.payments, tables.search_keys, tables.spellings, tables.reviews, tables.review_cases):
        connection.execute(delete(table))
    review_cases.BACKLOG.put(connection, review_cases.Backlog())
    disputes.PAYMENTS_BY_DAY.put(connection, {})
    progress = IndexProgress(
        entities=schema.titles, payments=PROGRESS.get(connection).payments, is_behind=True
    )
    PROGRESS.put(connection, progress)
    return progress


def take_in(database: Database, schema: Schema, before: IndexProgress, news: News) -> None:
    """Add the news that follows `before`, unless another console has just done so."""
    batches = list(_unexpired(news))
    rows = _rows(batches, schema, first_number=before.payments) if batches else None
    after = _progress_after(before, news, rows)
    if after == before and not news.starts_over:
        return
    with database.writing() as connection:
        if PROGRESS.get(connection) != before:
            return
        if news.starts_over:
            empty(connection, schema)
        PROGRESS.put(connection, after)
        changed_ids = labels.take_in(connection, news)
        if rows:
            insert_columns(connection, tables.payments, rows.payments)
            insert_columns(connection, tables.search_keys, rows.search_keys)
            replace_rows(connection, tables.spellings, rows.spellings)
            disputes.count_payments(connection, schema, rows.decisions)
            changed_ids += settle_repeats(
                connection, rows.payments["id_hash"], rows.reviews, rows.corrections
            )
        review_cases.bring_up_to_date(connection, changed_ids)
        if after.days != before.days:
            _expire(connection, before_day=news.kept_since // DAY)


def _unexpired(news: News) -> Iterator[LoggedBatch]:
    """A broker deletes whole segments, so it still has some decisions that are past their time."""
    for batch in news.batches:
        kept = np.flatnonzero(batch.decisions.scored_at // DAY >= news.kept_since // DAY)
        if len(kept):
            yield batch._replace(decisions=batch.decisions.subset(kept), is_live=batch.is_live[kept])


def _progress_after(before: IndexProgress, news: News, rows: _Rows | None) -> IndexProgress:
    new_days = rows.payments["day"] if rows else []
    earlier_days = [] if news.starts_over else list(before.days or ())
    days = [*earlier_days, *new_days]
    first_kept = news.kept_since // DAY
    has_any = bool(days) and max(days) >= first_kept
    return IndexProgress(
        position=news.position,
        entities=before.entities,
        payments=before.payments + len(new_days),
        days=(max(min(days), first_kept), max(days)) if has_any else None,
        clock=news.clock,
        is_behind=news.is_behind,
    )


def _rows(batches: list[LoggedBatch], schema: Schema, first_number: int) -> _Rows:
    decisions = Decisions.concat([batch.decisions for batch in batches])
    sizes = [len(batch.decisions) for batch in batches]
    numbers = first_number + np.arange(len(decisions))
    days = decisions.scored_at // DAY
    payments = {
        "day": days.tolist(),
        "number": numbers.tolist(),
        "id_hash": signed(decisions.id_hash).tolist(),
        "id": decisions.id.cast(pa.binary()).to_pylist(),
        "time": decisions.time.tolist(),
        "amount": decisions.amount.tolist(),
        "probability": decisions.probability.tolist(),
        "action": decisions.action.tolist(),
        "entities": [hashes.tobytes() for hashes in decisions.entities.astype("<u8")],
        "log_partition": np.repeat([batch.partition for batch in batches], sizes).tolist(),
        "log_offset": np.repeat([batch.offset for batch in batches], sizes).tolist(),
    }
    reviews: list[dict[str, Any]] = []
    spellings: dict[int, dict[str, Any]] = {}
    for batch, its_numbers in zip(batches, np.split(numbers, np.cumsum(sizes)[:-1]), strict=True):
        is_review = batch.is_live & _needs_review(batch.decisions)
        if is_review.any():
            reviewed = batch._replace(decisions=batch.decisions[is_review])
            raw_fields = reviewed.decisions.raw_fields()
            reviews += reviews_of(reviewed, raw_fields, its_numbers[is_review], schema)
            spellings |= {row["key"]: row for row in _spellings(reviewed.decisions, raw_fields, schema)}
    corrected = np.flatnonzero(decisions.is_correction)
    corrections = dict(
        zip(numbers[corrected].tolist(), signed(decisions.id_hash[corrected]).tolist(), strict=True)
    )
    search_keys = _search_keys(decisions, days, numbers, schema)
    return _Rows(decisions, payments, search_keys, reviews, list(spellings.values()), corrections)


def _needs_review(decisions: Decisions) -> Array:
    return np.asarray(
        (decisions.action == Action.REVIEW) & (decisions.is_new_alert | decisions.is_correction)
    )


def _search_keys(decisions: Decisions, days: Array, numbers: Array, schema: Schema) -> dict[str, list[int]]:
    """In the table's own order, in which they are quickest to insert."""
    parts = [np.column_stack([days, signed(decisions.id_hash), numbers])]
    for title, hashes in zip(schema.titles, decisions.entities.T, strict=True):
        parts.append(np.column_stack([days, keys_of(schema, title, hashes), numbers])[hashes != BLANK])
    of_incidents = incident_keys(schema, decisions.incident)
    parts.append(np.column_stack([days, of_incidents, numbers])[decisions.incident > 0])
    if decisions.has_hits:
        hits = decisions.rule_hits()
        parts.append(np.column_stack([days[hits.row], rule_keys(schema, hits.rule), numbers[hits.row]]))
    rows = np.concatenate(parts)
    day, key, number = rows[np.lexsort(rows.T[::-1])].T.tolist()
    return {"day": day, "key": key, "number": number}


def reviews_of(
    batch: LoggedBatch, raw_fields: Sequence[RawFields], numbers: Array, schema: Schema
) -> Iterator[dict[str, Any]]:
    decisions = batch.decisions
    cards = decisions.entities[:, 0] if schema.entities else np.full(len(decisions), BLANK)
    case_keys = signed(np.where(cards == BLANK, decisions.id_hash, cards)).tolist()
    id_hashes = signed(decisions.id_hash).tolist()
    ids = decisions.id.to_pylist()
    for row, details in enumerate(details_of(decisions, schema, batch.version, batch.ensemble, raw_fields)):
        card = _spelled(schema.entities[0], raw_fields[row]) if cards[row] != BLANK else None
        yield {
            "number": numbers.item(row),
            "day": decisions.scored_at.item(row) // DAY,
            "id_hash": id_hashes[row],
            "case_key": case_keys[row],
            "is_open": False,  # until `bring_up_to_date` has looked for a label
            "scored_at": decisions.scored_at.item(row),
            "amount": decisions.amount.item(row),
            "probability": decisions.probability.item(row),
            "risk": details.risk,
            "title": card or ids[row],
            "headline": details.headline,
            "rule": details.rule,
            "details": msgspec.json.encode(details).decode(),
        }


def _spellings(
    decisions: Decisions, raw_fields: Sequence[RawFields], schema: Schema
) -> Iterator[dict[str, Any]]:
    days = (decisions.scored_at // DAY).tolist()
    subjects = [*schema.entities, *((name,) for name in schema.categories)]
    for fields, hashes in zip(subjects, [*decisions.entities.T, *decisions.categories.T], strict=True):
        keys = keys_of(schema, "+".join(fields), hashes).tolist()
        for row, raw in enumerate(raw_fields):
            if text := _spelled(fields, raw):
                yield {"key": keys[row], "text": text, "day": days[row]}


def _spelled(fields: tuple[str, ...], raw: RawFields) -> str | None:
    """None if the alert does not show them all, or shows nothing but masks."""
    parts = [raw.get(name) or "" for name in fields]
    is_shown = all(parts) and any(part.strip("*") for part in parts)
    return " + ".join(parts) if is_shown else None


def _expire(connection: Connection, before_day: int) -> None:
    reviews = tables.reviews
    still_open = select(reviews.c.case_key).where(reviews.c.day < before_day, reviews.c.is_open)
    case_keys = set(connection.scalars(still_open))
    for table in (tables.payments, tables.search_keys, tables.spellings, reviews):
        connection.execute(delete(table).where(table.c.day < before_day))
    connection.execute(delete(tables.labels).where(tables.labels.c.at < before_day * DAY))
    review_cases.add_up(connection, case_keys)
