"""Joins labels to decisions, and accounts for the money."""
