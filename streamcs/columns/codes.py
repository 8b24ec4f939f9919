"""The base of the enumerations whose members are kept in arrays."""

from enum import EnumType, IntEnum


class _QuickToRefuse(EnumType):
    """NumPy looks for several special attributes on the type of whatever it compares with an array.

    Python 3.11 refuses each of them in Python code, which takes longer than comparing a small batch.
    """

    if "__getattr__" in vars(EnumType):
        __getattr__ = type.__getattribute__


class Code(IntEnum, metaclass=_QuickToRefuse):
    """A small number that stands for a word."""
