"""The books are kept by day. The last hourly reading stands until the source is read again."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "day_books",
        sa.Column("day", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("totals", sa.Text, nullable=False),
    )
    op.execute(
        "INSERT INTO facts (name, value) "
        "SELECT 'reading', reading FROM ledger_readings ORDER BY hour DESC LIMIT 1"
    )
