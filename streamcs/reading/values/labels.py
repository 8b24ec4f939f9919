"""Labels as people write them."""

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.reading.values.text import as_key, map_distinct
from streamcs.records.labels import Label
from streamcs.settings import Settings

UNREADABLE = -1
_FRAUD = ("1", "yes", "y", "true", "t", "fraud", "fraudulent", "chargeback")
_LEGITIMATE = ("0", "no", "n", "false", "f", "legit", "legitimate", "genuine", "not fraud", "non fraud")
_UNKNOWN = ("unknown", "blocked", "declined")
_WORDS = dict.fromkeys(_FRAUD, Label.FRAUD) | dict.fromkeys(_LEGITIMATE, Label.LEGITIMATE)


def read_verdicts(column: pa.Array, settings: Settings) -> Array:
    frauds = dict.fromkeys(map(_plain, settings.fraud_value), Label.FRAUD)
    words = (
        {"": Label[settings.blank_labels.upper()]}
        | dict.fromkeys(_UNKNOWN, Label.UNKNOWN)
        | (frauds or _WORDS)
    )
    other = Label.LEGITIMATE if frauds else UNREADABLE
    return map_distinct(as_key(column), lambda text: words.get(_plain(text), other), np.int8)


def _plain(text: str) -> str:
    word = text.strip().casefold().replace("_", " ").replace("n-f", "n f")
    return word[0] if word in ("0.00", "1.00", "0,0", "1,0", "0,00", "1,00") else word
