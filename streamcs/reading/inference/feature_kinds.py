"""Whether a feature is a quantity, a name or code, or a time."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from streamcs.columns.units import EPOCH, micros
from streamcs.reading.inference.sample import Sample
from streamcs.reading.inference.value_formats import is_number
from streamcs.reading.values import times
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key
from streamcs.settings import Settings

_ID_WORDS = {"id", "uid", "key", "ref", "code", "no", "number", "zip", "postcode", "mcc", "bin"}
_JOINED_ID = re.compile(r"(user|cust|customer|client|account|card|device|merchant|shop|terminal)id")
_TIME_WORDS = {"at", "on", "time", "date", "datetime", "timestamp", "ts", "since", "created"}
_EARLIEST, _LATEST = (micros(datetime(year, 1, 1, tzinfo=UTC) - EPOCH) for year in (1990, 2100))
_JUDGED = 200


def kind_of_feature(name: str, sample: Sample, settings: Settings) -> str:
    """The setting that should list it."""
    texts, last_word = sample.fields[name], ["", *re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)][-1].lower()
    some = pa.array([text for text in as_key(texts.unique()[:_JUDGED]).to_pylist() if text], pa.string())
    values = read_numbers(some, settings.decimal or ".")
    if len(some) and np.isinf(values).mean() > 0.9:
        is_time = times.read_other_times(some, settings.time_format) > times.UNREADABLE
        return "ages" if is_time.mean() > 0.9 else "categories"
    if len(some) and last_word in _TIME_WORDS:
        epoch = times.read_other_times(some, settings.time_format)
        if ((epoch > _EARLIEST) & (epoch < _LATEST)).mean() > 0.9:
            return "ages"
    is_id = last_word in _ID_WORDS or _JOINED_ID.fullmatch(last_word) or name in settings.entity
    if is_id and not (values[np.isfinite(values)] % 1).any():
        return "categories"
    return "numbers" if is_number(texts, settings.decimal) else "categories"
