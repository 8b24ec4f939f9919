"""The tables. A change here needs a migration in `migrations/versions/`.

Times are microseconds since the epoch, and hashes are signed, since neither database has unsigned numbers.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    TypeDecorator,
)


class Words(TypeDecorator[str]):
    """Text from outside. PostgreSQL cannot hold the character zero, so that is replaced."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: object) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _serial_number() -> Column[int]:
    return Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


metadata = MetaData()

# What people did. This is what a backup is for.

people = Table(
    "people",
    metadata,
    _key("name", Words),
    _required("role", Text),
    _required("is_disabled", Boolean),
    Column("password_hash", Text),
    Column("openid_subject", Words),
    Column("invitation_hash", Text),
    Column("invited_until", BigInteger),
)
sessions = Table(
    "sessions",
    metadata,
    _key("token_hash", Text),
    _required("person", Words),
    _required("until", BigInteger),
)
sign_in_attempts = Table(
    "sign_in_attempts",
    metadata,
    _key("key", Text),
    _required("failures", Integer),
    _required("at", BigInteger),
)
verdicts = Table(
    "verdicts",
    metadata,
    _serial_number(),
    _required("submission", Text),  # the verdicts that were given together, and are undone together
    _required("id_hash", BigInteger),
    _required("id", LargeBinary),
    _required("amount", Double),
    _required("verdict", Text),
    _required("note", Words),
    _required("person", Words),
    _required("at", BigInteger),
    Column("undone_by", Words),
    Column("undone_at", BigInteger),
    Index("verdicts_by_id", "id_hash"),
    Index("verdicts_by_submission", "submission"),
)
outbox = Table(
    "outbox",
    metadata,
    _serial_number(),
    _required("token", Text),
    _required("id_hash", BigInteger),
    _required("id", LargeBinary),
    _required("verdict", Text),
    _required("person", Words),
    Column("sent_after", Text),  # where the labels topic ended before the first try to send it
)
reservations = Table(
    "reservations",
    metadata,
    _key("case_key", BigInteger),
    _required("person", Words),
    _required("until", BigInteger),
)
audit_trail = Table(
    "audit_trail",
    metadata,
    _serial_number(),
    _required("at", BigInteger),
    _required("person", Words),
    _required("event", Text),
    _required("subject", Words),
    _required("detail", Words),
)

# What came from processors, and what has yet to reach the shop's URL.

processor_events = Table(
    "processor_events",
    metadata,
    _key("key", Text),
    _required("at", BigInteger),
    _required("event", Words),
    Column("paid_at", BigInteger),  # the time of its payment, once that is found
    Index("processor_events_by_time", "at"),
)
webhooks = Table(
    "webhooks",
    metadata,
    _serial_number(),
    _required("id", Words),
    _required("type", Text),
    _required("subject", Words),
    _required("at", BigInteger),
    _required("body", LargeBinary),
    Column("due_at", BigInteger),  # null once it is given up
    Column("failing_since", BigInteger),
    Column("trouble", Text),
    Index("webhooks_by_subject", "subject", "at"),
    Index("webhooks_by_turn", "due_at"),
)

# The console's own housekeeping.

facts = Table("facts", metadata, _key("name", Text), _required("value", Text))
leases = Table(
    "leases", metadata, _key("name", Text), _required("holder", Text), _required("until", BigInteger)
)
day_books = Table("day_books", metadata, _key("day", BigInteger), _required("totals", Text))
# Running totals, which a console read each hour before the ledger kept its books by day.
ledger_readings = Table("ledger_readings", metadata, _key("hour", BigInteger), _required("reading", Text))

# The index, which is rebuilt from the source. The keys of its two large tables begin with the day of
# scoring, so that a write touches only that day's pages, and expiry deletes one stretch.

payments = Table(
    "payments",
    metadata,
    _key("day", Integer),
    _key("number", BigInteger),
    _required("id_hash", BigInteger),
    _required("id", LargeBinary),
    _required("time", BigInteger),
    _required("amount", Double),
    _required("probability", Double),
    _required("action", SmallInteger),
    _required("entities", LargeBinary),  # eight bytes for the hash of each
    _required("log_partition", Integer),
    _required("log_offset", BigInteger),
    sqlite_with_rowid=False,
)
search_keys = Table(
    "search_keys",  # for a payment's id, its entities, its incident and the rules that hit it
    metadata,
    _key("day", Integer),
    _key("key", BigInteger),
    _key("number", BigInteger),
    sqlite_with_rowid=False,
)
spellings = Table(
    "spellings",  # the masked text that an entity's or a category's hash stands for, as alerts have shown it
    metadata,
    _key("key", BigInteger),
    _required("text", Words),
    _required("day", Integer),
)
labels = Table(
    "labels",  # from outside the console
    metadata,
    _key("id_hash", BigInteger),
    _required("label", SmallInteger),
    Column("at", BigInteger),  # a state does not keep it
    Index("labels_by_time", "at"),
)
reviews = Table(
    "reviews",
    metadata,
    _key("number", BigInteger),  # of its payment
    _required("day", Integer),
    _required("id_hash", BigInteger),
    _required("case_key", BigInteger),
    _required("is_open", Boolean),
    _required("scored_at", BigInteger),
    _required("amount", Double),
    _required("probability", Double),
    _required("risk", Double),
    _required("title", Words),  # of its case
    _required("headline", Words),
    Column("rule", Words),
    _required("details", Text),
    Column("earlier_label", SmallInteger),  # only of a changed payment: the label that its id already had
    Index("reviews_by_id", "id_hash", unique=True),
    Index("reviews_by_case", "case_key", "is_open"),
    Index("reviews_by_day", "day"),
)
review_cases = Table(
    "review_cases",  # the queue: a row for each card that has open reviews
    metadata,
    _key("key", BigInteger),
    _required("payments", Integer),
    _required("amount", Double),
    _required("risk", Double),
    _required("since", BigInteger),
    # These are of its riskiest payment.
    _required("id_hash", BigInteger),
    _required("probability", Double),
    _required("title", Words),
    _required("headline", Words),
    Column("rule", Words),
    Index("review_cases_by_risk", "risk", "key"),
    Index("review_cases_by_age", "since", "key"),
    Index("review_cases_by_rule", "rule", "risk"),
)
