"""Settles how a source writes its amounts and currencies, or says why it cannot."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.errors import InputError
from streamcs.reading.inference.feature_kinds import holds_numbers
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values import numbers
from streamcs.reading.values.text import as_key, as_text, is_blank, matches
from streamcs.settings import Settings

_VALUES_JUDGED = 5_000
_FEWEST_FOR_A_SIGN = 100
_BASE64 = re.compile(r"([\w+/]{4})*[\w+/]{2}[\w+/=][\w+/=]")
_HAS_LETTERS_OR_SIGNS = r"[^-+\d.,\s]"


def check_amounts(sample: Sample, settings: Settings) -> None:
    """Refuse amounts that cannot be read as they are, with the cause."""
    name = settings.amount or ""
    _refuse_base64(sample.distinct(name, most=200), name)
    _refuse_one_sided_marks(sample.fields[name], name)
    blank_share = is_blank(as_key(sample.fields[name])).mean()
    if settings.max_bad_share < blank_share < 1:
        raise InputError(
            f"{name!r} is blank in {blank_share:.0%} of the rows. If those are no payments, as where each "
            f"further item of an order has a row, leave them out: --where '`{name}` is not missing'"
        )


def find_decimal(sample: Sample, amount: str) -> str | None:
    """The decimal mark, if any text shows it. Other columns cannot settle it for a doubtful amount."""
    amount_first = sorted(sample.fields, key=lambda name: (name != amount, name))
    for name in amount_first:
        if name in sample.typed or (name != amount and not holds_numbers(sample.fields[name], ",")):
            continue
        all_digits = [numbers.digits_in(text) for text in sample.distinct(name, _VALUES_JUDGED)]
        marks = Counter(numbers.decimal_mark(digits) for digits in all_digits)
        fewer, more = sorted((marks["."], marks[","]))
        if name == amount and marks[numbers.EITHER_MARK] and fewer * 10 >= more:
            example = next(text for text in all_digits if numbers.decimal_mark(text) == numbers.EITHER_MARK)
            raise InputError(
                f"In {amount!r}, {example} could be {re.sub('[.,]', '', example)} or "
                f"{example.replace(',', '.')} with decimals. Set decimal to '.' or ',' (--decimal)."
            )
        if more:
            return "." if marks["."] == more else ","
    return None


def are_payments_negative(sample: Sample, settings: Settings) -> bool:
    """Whether too many amounts are negative for them to be refunds, as on a bank's statement."""
    amounts = sample.numbers(settings.amount or "", settings)
    amounts = amounts[np.isfinite(amounts) & (amounts != 0)]
    return len(amounts) >= _FEWEST_FOR_A_SIGN and bool((amounts < 0).mean() > 0.9)


def with_currency_pinned(sample: Sample, settings: Settings) -> Settings:
    """The settings with a rate for the data's currency.

    Data in one currency gets a rate of 1 for it, so that another one which comes later is rejected.

    Data in several is refused, unless the settings have their rates.
    """
    found = currencies_in(sample.fields, settings)
    if settings.rates:
        if not settings.currency and not found:
            raise InputError("There are rates but no currency column. Name it with --currency.")
        return settings
    if len(found) > 1:
        raise mixed_currencies(found, settings)
    return replace(settings, rates=dict.fromkeys(found, 1)) if found else settings


def currency_of_the_cost(settings: Settings) -> str | None:
    return next((code for code, rate in (settings.rates or {}).items() if rate == 1), None)


def currencies_in(fields: Mapping[str, pa.Array], settings: Settings) -> set[str]:
    """The codes in the currency column or, if there is none, the signs that are written with the amounts."""
    if settings.currency:
        codes = as_key(fields[settings.currency]).unique().to_pylist() if settings.currency in fields else []
        return {code.upper() for code in codes if code}
    amounts = as_text(fields[settings.amount or ""])
    decorated = amounts.filter(matches(amounts, _HAS_LETTERS_OR_SIGNS)).unique()
    return {numbers.currency_in(text) for text in decorated.to_pylist()} - {""}


def mixed_currencies(found: set[str], settings: Settings) -> InputError:
    codes = sorted(found)[:20]
    example = ",".join(f"{code}=…" for code in codes[:3])
    return InputError(
        f"The amounts are in mixed currencies ({settings.currency or settings.amount!r} holds "
        f"{', '.join(codes)}), so one cost cannot apply to them. Give what each is worth in the currency of "
        f"the cost: --rates '{example}'"
    )


def _refuse_base64(values: list[str], name: str) -> None:
    unreadable = np.isinf([numbers.read_number(text, ".") for text in values]).sum()
    if unreadable > len(values) / 2 and all(_BASE64.fullmatch(text) for text in values):
        raise InputError(
            f"{name!r} is in base64, as Kafka Connect writes a decimal, and its scale is only in the schema. "
            "Set decimal.handling.mode to string in the connector, or schemas.enable to true in its "
            "converter."
        )


def _refuse_one_sided_marks(amounts: pa.StringArray, name: str) -> None:
    """Refuse amounts of which only the credits are marked.

    A card statement marks only its refunds, with CR. As a plus sign, that would make them payments.
    """
    marked = amounts.filter(pc.match_substring_regex(amounts, "[DC]R", ignore_case=True)).to_pylist()
    sides = Counter(numbers.side_in(text) for text in marked)
    is_unsigned = matches(amounts, "[1-9]") & ~matches(amounts, "(?i)[-−–(]|[DC]R")
    if sides["CR"] and not sides["DR"] and is_unsigned.any():
        raise InputError(
            f"In {name!r}, some amounts are marked CR, which is read as a plus sign, and the others have no "
            f"sign. If those marked are refunds, leave them out: --where '`{name}` not contains \"CR\"'"
        )
