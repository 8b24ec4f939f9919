"""Signs that data which can be read does not mean what it seems to. Each warning names what to set."""

import re
from collections.abc import Iterator

import numpy as np

from streamcs.reading.inference.column_roles import named_like
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.currencies import misfits
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import matches
from streamcs.settings import Settings

_ROUNDED_ID = r"^-?\d[.,]\d+E\+(1[1-9]|[2-9]\d)$"
_NAME_OF_MINOR_UNITS = re.compile(r"(?<![a-z])(cents?|minor|pence|paise)|Cents")
_PRICED_IN_CENTS = {"USD", "EUR", "GBP", "CAD", "AUD", "CHF"}
_FEWEST_AMOUNTS = 100
_MOST_KINDS_OF_EVENT = 12
_MOST_STEPS = 10_000  # a year of hours


def misreadings(sample: Sample, settings: Settings) -> list[str]:
    checks = (_rounded_ids, _several_events, _amounts, _time_unit)
    return [warning for check in checks for warning in check(sample, settings)]


def _rounded_ids(sample: Sample, _: Settings) -> Iterator[str]:
    for name, texts in sample.fields.items():
        rounded = texts.filter(matches(texts, _ROUNDED_ID))
        if len(rounded):
            yield (
                f"{name!r} holds long numbers that a spreadsheet has rounded, such as {rounded[0]}. "
                "Different ids may now be equal: export the column again as text."
            )


def _several_events(sample: Sample, settings: Settings) -> Iterator[str]:
    """Warn of rows that are no payments.

    An export may have a row for a payment's authorisation, another for its capture, and so on.
    """
    ids = [settings.id] if settings.id else named_like("id", sample.fields)
    if not ids or sample.count_distinct(ids[0]) >= 0.9 * sample.distinct_rows:
        return
    for name in sample.fields:
        has_few_values = 1 < len(sample.distinct(name, most=_MOST_KINDS_OF_EVENT + 1)) <= _MOST_KINDS_OF_EVENT
        if has_few_values and sample.count_distinct(ids[0], name) > 0.95 * sample.distinct_rows:
            yield (
                f"{ids[0]!r} repeats, with a row for each {name!r}, and every row is scored as a payment. "
                "Choose the payments with --where."
            )
            return


def _amounts(sample: Sample, settings: Settings) -> Iterator[str]:
    name = settings.amount or ""
    amounts = read_numbers(sample.fields[name], sample.decimal_in(name, settings), is_money=True)
    amounts = amounts[np.isfinite(amounts)]
    codes = {code.upper() for code in sample.distinct(settings.currency)} if settings.currency else set()

    are_whole = len(amounts) >= _FEWEST_AMOUNTS and not (amounts % 1).any()
    lack_cents = are_whole and bool(codes & _PRICED_IN_CENTS)
    if not settings.minor_units and (lack_cents or _NAME_OF_MINOR_UNITS.search(name)):
        yield f"{name!r} may be in minor units. If it is, set minor_units (--minor-units 2)."
    yield from misfits(codes, settings.minor_units)

    refund_sign = "positive" if settings.payment_sign == "negative" else "negative"
    is_refund = amounts < 0 if refund_sign == "negative" else amounts > 0
    if is_refund.sum() > len(amounts) / 2:
        yield (
            f"Most of {name!r} is {refund_sign}, which is read as refunds, and those never alert. "
            f"If they are payments, set payment_sign (--payment-sign {refund_sign})."
        )


def _time_unit(sample: Sample, settings: Settings) -> Iterator[str]:
    name = settings.time or ""
    if settings.time_format or name not in sample.fields:
        return
    if not matches(sample.fields[name], r"^(\d+(\.\d+)?)?$").all() or not sample.distinct(name, most=1):
        return
    last = np.nanmax(read_numbers(sample.fields[name], "."))
    if last < _MOST_STEPS:
        yield (
            f"{name!r} ends at {last:g} and is read as seconds, so labels have no time to arrive. "
            "If it counts minutes, hours or days, set time_format (--time-format hours)."
        )
