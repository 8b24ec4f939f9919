"""Settles how a source writes its numbers, dates, currencies and labels, or says why it cannot."""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.errors import InputError, listed
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values import numbers, times
from streamcs.reading.values.flags import is_verdict, read_flags
from streamcs.reading.values.labels import UNREADABLE, read_verdicts
from streamcs.reading.values.text import as_key
from streamcs.records.labels import Label
from streamcs.settings import Settings

_JUDGED = 5_000
# A leading zero or a run of twelve digits makes a code, not a quantity.
_CODE = r"^(0\d+|-?\d{12,})$"


def find_decimal(sample: Sample, amount: str) -> str | None:
    """The decimal mark, if any text shows it. Other columns cannot settle it for a doubtful amount."""
    for name in sorted(sample.fields.keys() - sample.typed, key=lambda name: (name != amount, name)):
        if name != amount and not is_number(sample.fields[name], ","):
            continue
        digits = [numbers.digits_and_currency(text)[0] for text in sample.distinct(name)[:_JUDGED]]
        marks = Counter(map(numbers.decimal_mark, digits))
        fewer, more = sorted((marks["."], marks[","]))
        if name == amount and marks["?"] and fewer * 10 >= more:
            example = next(text for text in digits if numbers.decimal_mark(text) == "?")
            raise InputError(
                f"In {amount!r}, {example} could be {re.sub('[.,]', '', example)} or "
                f"{example.replace(',', '.')} with decimals. Set decimal to '.' or ',' (--decimal)."
            )
        if more:
            return "." if marks["."] == more else ","
    return None


def find_time_format(texts: pa.Array, name: str, if_in_doubt: str | None = None) -> str | None:
    values = [text for text in texts.unique().to_pylist() if text]
    dates = [(text, parts) for text in values if (parts := times.date_parts(text))]
    if len(dates) * 100 > len(values):
        day_first = sum(int(parts[0]) > 12 >= int(parts[1]) for _, parts in dates)
        month_first = sum(int(parts[1]) > 12 >= int(parts[0]) for _, parts in dates)
        if max(day_first, month_first) > 20 * min(day_first, month_first):
            return "day-first" if day_first > month_first else "month-first"
        example = next((text for text, parts in dates if parts[0] != parts[1]), dates[0][0])
        raise InputError(
            f"In {name!r}, {example} could have the day or the month first. "
            "Set time_format to day-first or month-first (--time-format)."
        )
    for pattern in ("%Y%m%d", "%Y%m%d%H%M%S", "%Y%m%d%H%M"):
        length = len(datetime(2000, 1, 1).strftime(pattern))
        with suppress(ValueError):
            if values and all(
                len(text) == length and 1970 <= datetime.strptime(text, pattern).year < 2100
                for text in values
            ):
                return pattern
    if values and all(re.fullmatch(r"[34]\d{4}([.,]\d+)?", text) for text in values):
        if if_in_doubt in ("spreadsheet", "seconds"):
            return if_in_doubt
        raise InputError(
            f"In {name!r}, {values[0]} could be a spreadsheet's date or a number of seconds. "
            "Set time_format to spreadsheet or seconds (--time-format)."
        )
    return None


def check_amounts(sample: Sample, name: str) -> None:
    values = sample.distinct(name)[:200]
    is_coded = [bool(re.fullmatch(r"([\w+/]{4})*[\w+/]{2}[\w+/=][\w+/=]", text)) for text in values]
    if (
        all(is_coded)
        and np.isinf([numbers.read_number(text, ".") for text in values]).sum() > len(values) / 2
    ):
        raise InputError(
            f"{name!r} is in base64, as Kafka Connect writes a decimal, and its scale is only in the schema. "
            "Set decimal.handling.mode to string in the connector, or schemas.enable to true in its "
            "converter."
        )


def check_currencies(sample: Sample, settings: Settings) -> str | None:
    """Refuses amounts that cannot be compared. Returns the currency of the cost, if that is known."""
    if settings.rates and not settings.currency:
        raise InputError("There are rates but no currency column. Name it with --currency.")
    if settings.rates:
        return next((code for code, rate in settings.rates.items() if rate == 1), None)
    column = settings.currency or settings.amount or ""
    if settings.currency:
        found = {code.upper() for code in as_key(sample.fields[column]).unique().to_pylist() if code}
    else:
        found = {sign for text in sample.distinct(column) if (sign := numbers.digits_and_currency(text)[1])}
    if len(found) > 1:
        raise mixed_currencies(column, found, has_column=bool(settings.currency))
    return next(iter(found), None)


def mixed_currencies(column: str, found: set[str], *, has_column: bool = True) -> InputError:
    codes = sorted(found)[:20]
    example = ",".join(f"{code}=…" for code in codes[:3]) if has_column else "EUR=…"
    first = "" if has_column else "Put the currency in a column of its own (--currency). "
    return InputError(
        f"The amounts are in mixed currencies ({column!r} holds {', '.join(codes)}), so one cost cannot "
        f"apply to them. {first}Give what each is worth in the currency of the cost: --rates {example}"
    )


def check_labels(sample: Sample, settings: Settings) -> None:
    """A few unreadable labels are bad rows. If they are most, or all that could be frauds, they are words."""
    name = settings.label or ""
    verdicts = read_verdicts(sample.fields[name], settings)
    unreadable = np.count_nonzero(verdicts == UNREADABLE)
    are_words = unreadable > len(verdicts) / 2 or (unreadable > 2 and Label.FRAUD not in verdicts)
    if are_words and name not in settings.sensitive:
        raise InputError(
            f"{name!r} holds {listed(sample.distinct(name))}. "
            "Set fraud_value to each that means fraud (--fraud-value)."
        )


def check_flags(sample: Sample, settings: Settings) -> None:
    for name, is_score in ((settings.incumbent, True), (settings.blocked, False)):
        if name:
            values = read_flags(
                texts := sample.fields[name], "." if name in sample.typed else settings.decimal
            )
            if (is_odd := np.isinf(values) if is_score else ~is_verdict(values)).any():
                odd = (
                    "other values"
                    if name in settings.sensitive
                    else listed(texts.filter(is_odd).unique().to_pylist())
                )
                raise InputError(
                    f"{name!r} holds {odd}. Expected {'a score, ' * is_score}1 or 0, "
                    "or a word such as declined or approved."
                )


def is_open_score(sample: Sample, settings: Settings) -> bool:
    """Whether the incumbent gives a score, and no threshold says where it alerts."""
    name, is_open = settings.incumbent, settings.incumbent_threshold is None
    return bool(name and is_open and not is_verdict(read_flags(sample.fields[name], settings.decimal)).all())


def is_number(texts: pa.StringArray, decimal: str | None) -> bool:
    """Nearly every value reads as a number, and they are not codes."""
    distinct = as_key(texts.unique())
    if pc.match_substring_regex(distinct, _CODE).true_count * 50 > len(distinct):
        return False
    if np.isinf(numbers.read_numbers(distinct[:200], decimal or ".")).mean() > 0.6:
        return False
    values = numbers.read_numbers(pc.if_else(pc.equal(texts, ""), None, texts), decimal or ".")
    return bool(np.isfinite(values).sum() > 20 * np.isinf(values).sum())
