"""Checks that the columns of labels, and of what other systems said, hold words that can be read."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.errors import InputError, listed
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.flags import is_yes_or_no, read_flags
from streamcs.reading.values.labels import UNREADABLE, read_label_column
from streamcs.reading.values.text import as_key, is_blank
from streamcs.records.labels import Label
from streamcs.settings import Settings


def check_labels(sample: Sample, settings: Settings) -> None:
    """Refuse a label column whose words are unknown.

    A few unreadable labels are only bad rows. If they are most, or all that could be frauds, refuse.
    """
    name = settings.label or ""
    labels = read_label_column(sample.fields[name], settings)
    unreadable = np.count_nonzero(labels == UNREADABLE)
    are_unknown_words = unreadable > len(labels) / 2 or (unreadable > 2 and Label.FRAUD not in labels)
    if are_unknown_words and name not in settings.sensitive:
        raise InputError(
            f"{name!r} holds {listed(sample.distinct(name))}. "
            "Set fraud_value to each that means fraud (--fraud-value)."
        )


def marks_only_frauds(sample: Sample, settings: Settings) -> bool:
    """Whether the label column has frauds, is blank in most rows, and never says legitimate."""
    if not settings.label or settings.label not in sample.fields:
        return False
    texts = sample.fields[settings.label]
    labels = read_label_column(texts, settings)
    is_mostly_blank = is_blank(as_key(texts)).mean() > 0.5
    return bool(is_mostly_blank) and Label.FRAUD in labels and Label.LEGITIMATE not in labels


def check_flags(sample: Sample, settings: Settings) -> None:
    """Refuse an `incumbent` or a `blocked` column whose values cannot be read."""
    expected = "1 or 0, or a word such as declined or approved"
    if settings.incumbent:
        is_unreadable = np.isinf(_flags(sample, settings.incumbent, settings))
        _refuse_any(is_unreadable, sample, settings.incumbent, settings, f"a score, {expected}")
    if settings.blocked:
        is_unreadable = ~is_yes_or_no(_flags(sample, settings.blocked, settings))
        _refuse_any(is_unreadable, sample, settings.blocked, settings, expected)


def is_open_score(sample: Sample, settings: Settings) -> bool:
    """Whether the incumbent gives a score, and no threshold says where it alerts."""
    if not settings.incumbent or settings.incumbent_threshold is not None:
        return False
    return not is_yes_or_no(_flags(sample, settings.incumbent, settings)).all()


def _flags(sample: Sample, name: str, settings: Settings) -> Array:
    return read_flags(sample.fields[name], sample.decimal_in(name, settings))


def _refuse_any(is_unreadable: Array, sample: Sample, name: str, settings: Settings, expected: str) -> None:
    if is_unreadable.any():
        values = listed(sample.fields[name].filter(is_unreadable).unique().to_pylist())
        shown = "other values" if name in settings.sensitive else values
        raise InputError(f"{name!r} holds {shown}. Expected {expected}.")
