"""Processors' events are kept, and so are webhooks until they have arrived."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "processor_events",
        sa.Column("key", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("paid_at", sa.BigInteger),
        sa.Index("processor_events_by_time", "at"),
    )
    op.create_table(
        "webhooks",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("due_at", sa.BigInteger),
        sa.Column("failing_since", sa.BigInteger),
        sa.Column("trouble", sa.Text),
        sa.Index("webhooks_by_subject", "subject", "at"),
        sa.Index("webhooks_by_turn", "due_at"),
    )
