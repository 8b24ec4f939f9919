"""Signs that data which can be read does not mean what it seems to. Each warning names what to set."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from streamcs.reading.inference.column_roles import id_like
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.currencies import misfits
from streamcs.reading.values.labels import read_verdicts
from streamcs.reading.values.numbers import read_numbers
from streamcs.records.labels import Label
from streamcs.settings import Settings

_MANGLED = r"^-?\d[.,]\d+E\+(1[1-9]|[2-9]\d)$"
_NAMED_MINOR = re.compile(r"(?<![a-z])(cents?|minor|pence|paise)|Cents")
_PRICED_IN_CENTS = {"USD", "EUR", "GBP", "CAD", "AUD", "CHF"}
_FEWEST, _KINDS_OF_EVENT = 100, 12
_MOST_STEPS = 10_000  # a year of hours


def misreadings(sample: Sample, settings: Settings) -> list[str]:
    checks = (_mangled_ids, _several_events, _amounts, _time_unit, _blank_labels)
    return [warning for check in checks for warning in check(sample, settings)]


def _mangled_ids(sample: Sample, _: Settings) -> Iterator[str]:
    for name, texts in sample.fields.items():
        if len(mangled := texts.filter(pc.match_substring_regex(texts, _MANGLED))):
            yield (
                f"{name!r} holds long numbers that a spreadsheet has rounded, such as {mangled[0]}. "
                "Different ids may now be equal: export the column again as text."
            )


def _several_events(sample: Sample, settings: Settings) -> Iterator[str]:
    for id in [settings.id] if settings.id else id_like(sample.fields)[:1]:
        if len(sample.distinct(id)) < 0.9 * sample.events:
            for name in (name for name in sample.fields if 1 < len(sample.distinct(name)) <= _KINDS_OF_EVENT):
                if (
                    len(pc.binary_join_element_wise(sample.fields[id], sample.fields[name], "\0").unique())
                    > 0.95 * sample.events
                ):
                    yield (
                        f"{id!r} repeats, with a row for each {name!r}, and every row is scored as a "
                        "payment. "
                        "Choose the payments with --where."
                    )
                    return


def _amounts(sample: Sample, settings: Settings) -> Iterator[str]:
    name = settings.amount or ""
    decimal = "." if name in sample.typed else settings.decimal
    amounts = read_numbers(sample.fields[name], decimal, is_money=True)
    amounts = amounts[np.isfinite(amounts)]
    codes = {code.upper() for code in sample.distinct(settings.currency)} if settings.currency else set()
    lacks_cents = len(amounts) >= _FEWEST and codes & _PRICED_IN_CENTS and not (amounts % 1).any()
    if not settings.minor_units and (lacks_cents or _NAMED_MINOR.search(name)):
        yield f"{name!r} may be in minor units. If it is, set minor_units (--minor-units 2)."
    yield from misfits(codes, settings.minor_units)
    other = "negative" if settings.payment_sign == "positive" else "positive"
    if np.count_nonzero(amounts < 0 if other == "negative" else amounts > 0) > len(amounts) / 2:
        yield (
            f"Most of {name!r} is {other}, which is read as refunds, and those never alert. "
            f"If they are payments, set payment_sign (--payment-sign {other})."
        )


def _time_unit(sample: Sample, settings: Settings) -> Iterator[str]:
    if settings.time_format or (name := settings.time or "") not in sample.fields:
        return
    values = sample.distinct(name)
    is_count = values and all(re.fullmatch(r"\d+(\.\d+)?", text) for text in values)
    if is_count and (last := max(map(float, values))) < _MOST_STEPS:
        yield (
            f"{name!r} ends at {last:g} and is read as seconds, so labels have no time to arrive. "
            "If it counts minutes, hours or days, set time_format (--time-format hours)."
        )


def _blank_labels(sample: Sample, settings: Settings) -> Iterator[str]:
    if (name := settings.label or "") in sample.fields:
        verdicts = read_verdicts(sample.fields[name], settings)
        if Label.UNKNOWN in verdicts and Label.FRAUD in verdicts and Label.LEGITIMATE not in verdicts:
            yield (
                f"{name!r} marks only frauds. Blanks are unknown, so they are neither learned from nor "
                "priced. If they are legitimate, set blank_labels (--blank-labels legitimate)."
            )
