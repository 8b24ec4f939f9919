"""Settles what the columns of labels, and of what other systems said, mean, or says why it cannot."""

import re

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.errors import InputError, listed
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.flags import is_yes_or_no, read_flags
from streamcs.reading.values.labels import UNREADABLE, read_label_column, read_reasons
from streamcs.reading.values.text import as_key, is_blank
from streamcs.records.labels import Label
from streamcs.schema import plain
from streamcs.settings import Settings

_NAME_OF_A_DISPUTE = re.compile("dispute|chargeback|reason")
_FEWEST_SCORES = 50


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


def are_blanks_legitimate(sample: Sample, settings: Settings) -> bool:
    """Whether the label column marks only the frauds or the disputes, so that a blank says all was well."""
    name = settings.label
    if not name or name not in sample.fields or is_blank(as_key(sample.fields[name])).mean() <= 0.5:
        return False
    if settings.fraud_value and _NAME_OF_A_DISPUTE.search(plain(name)):
        return True
    labels = read_label_column(sample.fields[name], settings)
    if Label.FRAUD not in labels or Label.LEGITIMATE not in labels:
        return Label.FRAUD in labels
    if settings.fraud_value and Label.LEGITIMATE not in read_reasons(sample.fields[name], settings):
        raise InputError(
            f"{name!r} is blank in most rows. If a blank means that nothing went wrong, add --blank-labels "
            "legitimate. If it means that nobody knows, add --blank-labels unknown."
        )
    return False


def own_frauds(sample: Sample, settings: Settings) -> Array:
    """Whether each row's own label says fraud."""
    if settings.label not in sample.fields:
        return np.zeros(len(sample), bool)
    return np.asarray(read_label_column(sample.fields[settings.label], settings) == Label.FRAUD)


def check_flags(sample: Sample, settings: Settings) -> None:
    """Refuse an `incumbent` or a `blocked` column whose values cannot be read."""
    expected = "1 or 0, or a word such as declined or approved"
    if settings.incumbent:
        is_unreadable = np.isinf(_flags(sample, settings.incumbent, settings))
        _refuse_any(is_unreadable, sample, settings.incumbent, settings, f"a score, {expected}")
    if settings.blocked:
        is_unreadable = ~is_yes_or_no(_flags(sample, settings.blocked, settings))
        _refuse_any(is_unreadable, sample, settings.blocked, settings, expected)


def check_incumbents_direction(sample: Sample, is_fraud: Array, settings: Settings) -> None:
    """Ask which way the incumbent's score runs, if it is low for the frauds or would alert on most payments.

    `is_fraud` marks the rows of the sample that are known to be frauds.
    """
    name = settings.incumbent
    if not name or settings.incumbent_alerts_at:
        return
    scores = _flags(sample, name, settings)
    of_frauds = scores[is_fraud & np.isfinite(scores)]
    of_others = np.sort(scores[~is_fraud & np.isfinite(scores)])
    threshold = settings.incumbent_threshold
    if _are_plainly_lower(of_frauds, of_others):
        doubt = "is lower for frauds than for other payments"
    elif (
        threshold is not None and len(of_others) >= _FEWEST_SCORES and (of_others >= threshold).mean() > 2 / 3
    ):
        doubt = "is above incumbent_threshold for most payments"
    else:
        return
    raise InputError(
        f"{name!r} {doubt}. If a high value means a good payment, add --incumbent-alerts-at low. "
        "If it means a risky one, add --incumbent-alerts-at high."
    )


def _are_plainly_lower(scores: Array, sorted_others: Array) -> bool:
    """Whether the scores' mean rank among the others is well below the middle, and not by chance."""
    if not len(scores) or not len(sorted_others):
        return False
    ranks = np.searchsorted(sorted_others, scores, "left") + np.searchsorted(sorted_others, scores, "right")
    shortfall = 0.5 - ranks.mean() / (2 * len(sorted_others))
    standard_error = np.sqrt((1 / len(scores) + 1 / len(sorted_others)) / 12)
    return bool(shortfall > max(0.1, 3 * standard_error))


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
