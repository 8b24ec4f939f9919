"""Alembic's migrations. The console applies them when it starts."""
