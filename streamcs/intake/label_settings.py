"""Finds the settings that files of labels need, where the user has left them open."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamcs.intake.history import History
from streamcs.intake.label_fields import VERDICT_NAMES
from streamcs.intake.label_file import LabelFile
from streamcs.intake.label_reading import names_kinds_of_fraud, sources_by_columns
from streamcs.progress import Progress
from streamcs.reading.files.source import Data, Source, can_be_read_again
from streamcs.reading.inference.sample import Sample, take_sample
from streamcs.reading.values import times
from streamcs.reading.values.text import as_key
from streamcs.schema import plain, spelled_like
from streamcs.settings import Settings

_NAME_OF_A_TIME = re.compile(
    r"(?!.*(due|deadline|respond|payment|charge(?!back)|transaction|order)).*(time|date|created|reported|at$).*"
)
_NAME_OF_A_REPORT = re.compile(r"report|dispute|chargeback|label|received|notif")
_SAYS_FRAUD = re.compile(r"(?i)(?<!not.)(?<!non.)(?<!no.)fraud|unauthori[sz]ed")
_MOST_REASONS = 50


def with_report_time(settings: Settings, labels: Data, progress: Progress) -> Settings:
    """Set `label_time` if a column's name plainly says that it is the time of each report.

    A name such as `date` is not enough. Were it the payment's own, every label would be known too early.
    """
    is_open = not settings.label_time and settings.label_delay == Settings().label_delay
    if not is_open or not can_be_read_again(labels):
        return settings
    with tempfile.TemporaryDirectory(prefix="streamcs-") as scratch:
        for source in sources_by_columns(Source(labels, Path(scratch), settings, are_labels=True)):
            column = _time_column(take_sample(source.sheets(), what="labels"))
            if column and _NAME_OF_A_REPORT.search(plain(column)):
                progress.note(f"Each label arrives at its {column!r}.")
                return replace(settings, label_time=column)
    return settings


def with_label_settings(history: History, labels: Data, progress: Progress) -> Settings:
    """The history's settings, with guesses at these labels' columns, which `init` writes for checking.

    The history must be loaded. Labels that cannot be read with the result are refused.
    """
    settings = history.settings
    sources = sources_by_columns(Source(labels, history.scratch, settings, are_labels=True))
    for sample in (take_sample(source.sheets(), what="labels") for source in sources):
        id_column = _column_with_most_ids(sample, history)
        if id_column and not settings.label_id and plain(id_column) != plain(history.schema.id):
            settings = replace(settings, label_id=id_column)
        if not settings.label_time:
            settings = replace(settings, label_time=_time_column(sample))
        if not settings.fraud_value:
            settings = _with_reasons(sample, settings)
    # The transactions' own label column, and the format of their times, need not be the labels'.
    for_labels = replace(settings, time_format=None, label=settings.label if settings.fraud_value else None)
    LabelFile.beside(history, labels, for_labels, progress)
    return settings


def _column_with_most_ids(sample: Sample, history: History) -> str | None:
    hashes = {name: history.schema.hasher(as_key(texts.unique())) for name, texts in sample.fields.items()}
    matches = dict.fromkeys(hashes, 0)
    for batch in history:
        for name in hashes:
            matches[name] += int(np.isin(hashes[name], batch.id_hash).sum())
    best = max(matches, key=matches.__getitem__)
    return best if matches[best] else None


def _time_column(sample: Sample) -> str | None:
    """The one column that seems to say when each label came, if there is just one."""
    columns = []
    for name in sample.fields:
        values = pa.array(sample.distinct(name, most=50), pa.string())
        if len(values) and _NAME_OF_A_TIME.fullmatch(plain(name)):
            is_time = [
                times.is_time(times.read_times([values], order)).all()
                for order in ("day-first", "month-first")
            ]
            if any(is_time):
                columns.append(name)
    return columns[0] if len(columns) == 1 else None


def _with_reasons(sample: Sample, settings: Settings) -> Settings:
    """The settings with the column of reasons, and those that mean fraud.

    A file with no verdicts may be of disputes, with a reason for each.
    """
    if any(spelled_like(name, sample.fields) for name in (settings.label or "label", *VERDICT_NAMES)):
        return settings
    for name in sample.fields:
        reasons = sample.distinct(name, most=_MOST_REASONS + 1)
        frauds = tuple(reason for reason in reasons if _SAYS_FRAUD.search(reason))
        if frauds and len(reasons) <= _MOST_REASONS and not names_kinds_of_fraud(name):
            own_label = (settings.label,) if settings.label else ()
            return replace(settings, label=name, fraud_value=frauds, ignore=settings.ignore + own_label)
    return settings
