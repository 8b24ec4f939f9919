"""Whether a feature is a quantity, a name or code, or a time."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.units import EPOCH, micros
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values import times
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key, is_blank, matches
from streamcs.settings import Settings

OF_A_PAYMENT = "(tx|txn|trx|trans|transaction|event|payment|order|purchase)"  # words in columns' names
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_ID_WORD = re.compile(
    r"id|uid|key|ref|code|no|number|zip|postcode|mcc|bin"
    r"|(user|cust|customer|client|account|card|device|merchant|shop|terminal)id"
)
_TIME_WORDS = {"at", "on", "time", "date", "datetime", "timestamp", "ts", "since", "created"}
_EARLIEST_EPOCH = micros(datetime(1990, 1, 1, tzinfo=UTC) - EPOCH)
_LATEST_EPOCH = micros(datetime(2100, 1, 1, tzinfo=UTC) - EPOCH)
_CODE = r"^(0\d+|-?\d{12,})$"  # a leading zero or a run of twelve digits makes a code, not a quantity
_VALUES_JUDGED = 200


def kind_of_feature(name: str, sample: Sample, settings: Settings) -> str:
    """The setting that should list it: "numbers", "categories" or "ages"."""
    values = as_key(sample.fields[name].unique()[:_VALUES_JUDGED])
    values = values.filter(~is_blank(values))
    numbers = read_numbers(values, settings.decimal or ".")
    if len(values) and np.isinf(numbers).mean() > 0.9:
        is_time = times.is_time(times.read_other_times(values, settings.time_format))
        return "ages" if is_time.mean() > 0.9 else "categories"
    if len(values) and _last_word(name) in _TIME_WORDS:
        epochs = times.read_other_times(values, settings.time_format)
        if ((epochs > _EARLIEST_EPOCH) & (epochs < _LATEST_EPOCH)).mean() > 0.9:
            return "ages"
    is_named_as_id = is_named_as_a_code(name) or name in settings.entity
    has_fractions = (numbers[np.isfinite(numbers)] % 1).any()
    if is_named_as_id and not has_fractions:
        return "categories"
    return "numbers" if holds_numbers(sample.fields[name], settings.decimal) else "categories"


def is_named_as_a_code(name: str) -> bool:
    """Whether a column's name says that any numbers in it are codes, as `mcc` and `userId` do."""
    return bool(_ID_WORD.fullmatch(_last_word(name)))


def holds_numbers(texts: pa.StringArray, decimal: str | None) -> bool:
    """Whether nearly every value reads as a number, and they are not codes."""
    distinct = as_key(texts.unique())
    if matches(distinct, _CODE).sum() * 50 > len(distinct):
        return False
    # A look at a few spares most columns of text the slow reading of every value.
    if np.isinf(read_numbers(distinct[:_VALUES_JUDGED], decimal or ".")).mean() > 0.6:
        return False
    numbers = read_numbers(pc.if_else(is_blank(texts), None, texts), decimal or ".")
    return bool(np.isfinite(numbers).sum() > 20 * np.isinf(numbers).sum())


def words_of(name: str) -> list[str]:
    """A column's name in lower-case words, whether it is written card_id, cardId or Card ID."""
    return [word.lower() for word in _WORD.findall(name)]


def _last_word(name: str) -> str:
    words = words_of(name)
    return words[-1] if words else ""
