"""Batches of columns, and the tools that work on whole columns. Nothing here knows about fraud."""
