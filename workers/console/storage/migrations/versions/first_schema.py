"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None
_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "people",
        sa.Column("name", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("is_disabled", sa.Boolean, nullable=False),
        sa.Column("password_hash", sa.Text),
        sa.Column("openid_subject", sa.Text),
        sa.Column("invitation_hash", sa.Text),
        sa.Column("invited_until", sa.BigInteger),
    )
    op.create_table(
        "sessions",
        sa.Column("token_hash", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "sign_in_attempts",
        sa.Column("key", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "verdicts",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("submission", sa.Text, nullable=False),
        sa.Column("id_hash", sa.BigInteger, nullable=False),
        sa.Column("id", sa.LargeBinary, nullable=False),
        sa.Column("amount", sa.Double, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("note", sa.Text, nullable=False),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("undone_by", sa.Text),
        sa.Column("undone_at", sa.BigInteger),
        sa.Index("verdicts_by_id", "id_hash"),
        sa.Index("verdicts_by_submission", "submission"),
    )
    op.create_table(
        "outbox",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("id_hash", sa.BigInteger, nullable=False),
        sa.Column("id", sa.LargeBinary, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("sent_after", sa.Text),
    )
    op.create_table(
        "reservations",
        sa.Column("case_key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "audit_trail",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
    )
    op.create_table(
        "facts",
        sa.Column("name", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "leases",
        sa.Column("name", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "ledger_readings",
        sa.Column("hour", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("reading", sa.Text, nullable=False),
    )
    op.create_table(
        "payments",
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("id_hash", sa.BigInteger, nullable=False),
        sa.Column("id", sa.LargeBinary, nullable=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("amount", sa.Double, nullable=False),
        sa.Column("probability", sa.Double, nullable=False),
        sa.Column("action", sa.SmallInteger, nullable=False),
        sa.Column("entities", sa.LargeBinary, nullable=False),
        sa.Column("log_partition", sa.Integer, nullable=False),
        sa.Column("log_offset", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "search_keys",
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "spellings",
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("day", sa.Integer, nullable=False),
    )
    op.create_table(
        "labels",
        sa.Column("id_hash", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("label", sa.SmallInteger, nullable=False),
        sa.Column("at", sa.BigInteger),
        sa.Index("labels_by_time", "at"),
    )
    op.create_table(
        "reviews",
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("day", sa.Integer, nullable=False),
        sa.Column("id_hash", sa.BigInteger, nullable=False),
        sa.Column("case_key", sa.BigInteger, nullable=False),
        sa.Column("is_open", sa.Boolean, nullable=False),
        sa.Column("scored_at", sa.BigInteger, nullable=False),
        sa.Column("amount", sa.Double, nullable=False),
        sa.Column("probability", sa.Double, nullable=False),
        sa.Column("risk", sa.Double, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("headline", sa.Text, nullable=False),
        sa.Column("rule", sa.Text),
        sa.Column("details", sa.Text, nullable=False),
        sa.Index("reviews_by_case", "case_key", "is_open"),
        sa.Index("reviews_by_day", "day"),
        sa.Index("reviews_by_id", "id_hash", unique=True),
    )
    op.create_table(
        "review_cases",
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("payments", sa.Integer, nullable=False),
        sa.Column("amount", sa.Double, nullable=False),
        sa.Column("risk", sa.Double, nullable=False),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("id_hash", sa.BigInteger, nullable=False),
        sa.Column("probability", sa.Double, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("headline", sa.Text, nullable=False),
        sa.Column("rule", sa.Text),
        sa.Index("review_cases_by_age", "since", "key"),
        sa.Index("review_cases_by_risk", "risk", "key"),
        sa.Index("review_cases_by_rule", "rule", "risk"),
    )
