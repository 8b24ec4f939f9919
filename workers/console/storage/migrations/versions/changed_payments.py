"""A review can be of a changed payment under an old id."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("reviews", sa.Column("earlier_label", sa.SmallInteger))
