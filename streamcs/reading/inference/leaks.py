"""Finds columns that give the label away, which would make a backtest look far too good."""

import re

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.labels import read_verdicts
from streamcs.reading.values.numbers import read_numbers
from streamcs.records.labels import Label
from streamcs.schema import Schema, plain
from streamcs.settings import Settings

_FEWEST = 10
_TOO_GOOD = 0.9
_TELLTALE = re.compile(r"fraud|chargeback|suspicious|dispute")


def find_leaks(sample: Sample, settings: Settings, schema: Schema) -> dict[str, str]:
    """Each suspect feature, with the grounds."""
    if schema.label not in sample.fields:
        return {}
    verdict = read_verdicts(sample.fields[schema.label], settings)
    known = np.isin(verdict, (Label.FRAUD, Label.LEGITIMATE))
    fraud = verdict[known] == Label.FRAUD
    leaks = {}
    for name in (*schema.numbers, *schema.categories):
        texts, scores = sample.fields[name].filter(known), []
        if _FEWEST <= fraud.sum() <= len(fraud) / 2:
            groups = texts.dictionary_encode().indices.to_numpy()
            scores = [_rate_in_other_half(groups, fraud), (np.asarray(texts) != "").astype(float)]
            if name in schema.numbers:
                values = np.nan_to_num(
                    read_numbers(texts, "." if name in sample.typed else settings.decimal or ".")
                )
                scores += [values, -values]
        if (best := max((_best_f1(score, fraud) for score in scores), default=0)) >= _TOO_GOOD:
            leaks[name] = f"it alone picks out the frauds (F1 {best:.2f})"
        elif _TELLTALE.search(plain(name)):
            leaks[name] = "its name suggests so"
    return leaks


def _rate_in_other_half(groups: Array, fraud: Array) -> Array:
    """Judged on rows that it was not counted on, so that a unique value proves nothing."""
    half = np.arange(len(groups)) % 2
    size = 2 * (groups.max() + 1)
    frauds, rows = np.bincount(2 * groups + half, fraud, size), np.bincount(2 * groups + half, minlength=size)
    other = 2 * groups + 1 - half
    rate: Array = (frauds[other] + fraud.mean()) / (rows[other] + 1)
    return rate


def _best_f1(score: Array, fraud: Array) -> float:
    from sklearn.metrics import precision_recall_curve  # which takes a second

    precision, recall, _ = precision_recall_curve(fraud, score)
    return float((2 * precision * recall / (precision + recall + 1e-12)).max())
