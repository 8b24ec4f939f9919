"""Pickled estimators name these classes by this path."""

from streamcs.ensemble.member import Header, Input, Member

__all__ = ["Header", "Input", "Member"]
