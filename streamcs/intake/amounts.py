"""Turns amounts, in their own units, signs and currencies, into money that can be compared with the cost."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.intake.rejects import Rejects
from streamcs.reading.canonical.parts import WithBlanks
from streamcs.reading.values.currencies import DECIMALS
from streamcs.reading.values.numbers import currency_in, read_numbers
from streamcs.reading.values.text import as_key, as_text, map_distinct
from streamcs.settings import Settings


def read_amounts(fields: WithBlanks, name: str, settings: Settings, rejects: Rejects) -> Array:
    """Each amount in the currency of the cost, with payments above zero and refunds below."""
    amounts = read_numbers(fields[name], settings.decimal, is_money=True)
    amounts = amounts / 10 ** _decimals_left_out(fields, settings, rejects)
    if settings.payment_sign == "negative":
        amounts = 0.0 - amounts  # which, unlike negation, keeps a zero positive
    rejects.add(np.isnan(amounts), "missing_field", name)
    rejects.add(np.abs(amounts) >= limits.AMOUNT, "bad_amount", name)
    if settings.currency or settings.rates:
        rates = _rates(fields, name, settings)
        rejects.add(np.isnan(rates), "unknown_currency", name)
        amounts = np.where(rejects.is_good, amounts, 0) * rates
        rejects.add(np.abs(amounts) >= limits.AMOUNT, "bad_amount", name)
    return amounts


def _decimals_left_out(fields: WithBlanks, settings: Settings, rejects: Rejects) -> Array | int:
    if isinstance(settings.minor_units, int):
        return settings.minor_units
    decimals = _by_currency(DECIMALS[settings.minor_units], fields, settings)
    rejects.add(np.isnan(decimals), "unknown_currency", settings.amount or "amount")
    return decimals


def _rates(fields: WithBlanks, name: str, settings: Settings) -> Array:
    """Each row's rate, or NaN. A currency that has no rate is never priced as if it were another."""
    if settings.currency:
        return _by_currency(settings.rates or {"": 1.0}, fields, settings)
    # With no column for it, the currency is the sign that is written with the amount, if there is one.
    kind = fields[name].type
    if not pa.types.is_string(kind) and not pa.types.is_union(kind):
        return np.ones(fields.rows)
    rates = {"": 1.0, **(settings.rates or {})}
    return map_distinct(as_text(fields[name]), lambda text: rates.get(currency_in(text), np.nan), np.float64)


def _by_currency(table: Mapping[str, float], fields: WithBlanks, settings: Settings) -> Array:
    """Looks up each row's currency. Where the rates have only one, a blank stands for that one."""
    rated = list(settings.rates or ())
    if_blank = rated[0] if len(rated) == 1 else ""
    codes = as_key(fields[settings.currency or ""])
    return map_distinct(codes, lambda code: table.get(code.upper() or if_blank, np.nan), np.float64)
