"""Labels as people write them."""

import unicodedata
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.reading.values.text import as_key, map_distinct
from streamcs.records.labels import STEP_UP_RESULTS, Label, StepUp
from streamcs.settings import Settings

UNREADABLE = -1
_YES = ("1", "yes", "y", "true", "t")
_NO = ("0", "no", "n", "false", "f")
_FRAUD = ("fraud", "fraudulent", "chargeback")
_LEGITIMATE = ("legit", "legitimate", "genuine", "not fraud", "non fraud")
_UNKNOWN = ("unknown", "blocked", "declined")
_ONE_OR_ZERO_WITH_DECIMALS = ("0.00", "1.00", "0,0", "1,0", "0,00", "1,00")
_USUAL_WORDS = {
    **dict.fromkeys(_YES + _FRAUD, Label.FRAUD),
    **dict.fromkeys(_NO + _LEGITIMATE, Label.LEGITIMATE),
    **dict.fromkeys(_UNKNOWN, Label.UNKNOWN),
}


def read_label_column(column: pa.Array, settings: Settings) -> Array:
    """The labels that stand beside their transactions. With `fraud_value`, any other word is legitimate."""
    words = {"": Label.LEGITIMATE if settings.blank_labels == "legitimate" else Label.UNKNOWN}
    if not settings.fraud_value:
        return _read(column, words | _USUAL_WORDS | _words_in_settings(settings), UNREADABLE)
    words |= dict.fromkeys(_UNKNOWN, Label.UNKNOWN)
    return _read(column, words | _words_in_settings(settings), Label.LEGITIMATE)


def read_reasons(column: pa.Array, settings: Settings) -> Array:
    """The labels that arrive on their own, where `fraud_value` says which of them are fraud.

    A dispute for another reason does not say that the payment was legitimate, so it gives `Label.NONE`.

    >>> reasons = pa.array(["fraudulent", "duplicate", "1", "legitimate"])
    >>> [Label(label).name for label in read_reasons(reasons, Settings(fraud_value="fraudulent"))]
    ['FRAUD', 'NONE', 'NONE', 'LEGITIMATE']
    """
    words = dict.fromkeys(_LEGITIMATE, Label.LEGITIMATE) | {"unknown": Label.UNKNOWN}
    frauds = {_plain(word) for word in settings.fraud_value}
    for answers, opposites in ((_YES, _NO), (_NO, _YES)):
        if frauds.intersection(answers):  # the field answers yes or no, so the other answer is legitimate
            words |= dict.fromkeys(opposites, Label.LEGITIMATE)
    return _read(column, words | _words_in_settings(settings), Label.NONE)


def read_verdicts(column: pa.Array) -> Array:
    """A field that says in the usual words whether a payment is fraud. A blank gives `Label.NONE`."""
    return _read(column, {"": Label.NONE} | _USUAL_WORDS, UNREADABLE)


def read_step_up_results(column: pa.Array) -> Array:
    """Whether each step-up was passed, failed or abandoned. A blank gives `StepUp.NONE`."""
    return _read(column, {"": StepUp.NONE} | {result.word: result for result in STEP_UP_RESULTS}, UNREADABLE)


def _words_in_settings(settings: Settings) -> dict[str, Label]:
    legitimate = {_plain(word): Label.LEGITIMATE for word in settings.legitimate_value}
    return legitimate | {_plain(word): Label.FRAUD for word in settings.fraud_value}


def _read(column: pa.Array, words: Mapping[str, int], otherwise: int) -> Array:
    return map_distinct(as_key(column), lambda text: words.get(_plain(text), otherwise), np.int8)


def _plain(text: str) -> str:
    word = unicodedata.normalize("NFKC", text).strip().removesuffix(".")
    word = word.casefold().replace("_", " ").replace("non-fraud", "non fraud")
    return word[0] if word in _ONE_OR_ZERO_WITH_DECIMALS else word
