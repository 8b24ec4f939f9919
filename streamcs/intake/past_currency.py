"""Finds the currency of a state that was saved before states stored theirs."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamcs.reading.values.currencies import ISO_DECIMALS
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema
from streamcs.settings import Settings


def with_past_currency(settings: Settings, decisions: Iterable[Decisions]) -> Settings:
    """The settings with a rate of 1 for the commonest currency in these decisions, if they lack any rates.

    Decisions hold only the hashes of their categories, but there are few codes to try.
    """
    schema = Schema.of(settings)
    if settings.rates or settings.currency not in schema.categories:
        return settings
    column = schema.categories.index(settings.currency)
    codes = [*ISO_DECIMALS, *(code.lower() for code in ISO_DECIMALS)]
    hashes = schema.hasher(pa.array(codes))
    counts = np.zeros(len(codes), np.int64)
    for batch in decisions:
        for value, count in zip(*np.unique(batch.categories[:, column], return_counts=True), strict=True):
            counts[hashes == value] += count
    return replace(settings, rates={codes[counts.argmax()]: 1}) if counts.any() else settings
