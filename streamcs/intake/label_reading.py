"""Reads files of labels. Each may have its own columns, as disputes and analysts' verdicts do."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from streamcs.errors import InputError, listed
from streamcs.intake.intake import Intake
from streamcs.intake.label_fields import STEP_UP_RESULT, VERDICT_NAMES, LabelFields
from streamcs.progress import Progress
from streamcs.reading.files.sheet import SKIPS, BadRow, BadRows
from streamcs.reading.files.source import Data, Source
from streamcs.reading.inference.column_roles import find_column
from streamcs.reading.inference.label_formats import check_labels
from streamcs.reading.inference.sample import NoRows, Sample, take_sample
from streamcs.reading.inference.time_formats import find_time_format, refuse_doubtful_zone
from streamcs.reading.values import labels as label_values
from streamcs.reading.values.cards import is_card_number
from streamcs.records.labels import Labels
from streamcs.schema import Schema, plain, spelled_like
from streamcs.settings import Settings

_NAME_OF_A_REASON = re.compile(r"reason|category|type|status|outcome")


class LabelSource(NamedTuple):
    """The labels in the files that have one set of columns."""

    labels: Labels
    ids: pa.StringArray  # as they were written
    sample: Sample
    id_column: str


class ReadLabels(NamedTuple):
    labels: Labels  # of all the sources
    sources: list[LabelSource]


def read_labels(data: Data, schema: Schema, given: Settings, scratch: Path, progress: Progress) -> ReadLabels:
    """Read all the files of labels.

    Every row is a fraud, unless its file has a label column. Raises `NoRows` if all are empty.
    """
    alike = sources_by_columns(Source(data, scratch, given, are_labels=True))
    samples = [take_sample(source.sheets(), what="labels") for source in alike]
    are_only_verdicts = all(_is_of_verdicts(sample, schema) for sample in samples)
    if given.label_time and not are_only_verdicts:  # some file must have it, though not each
        all_columns = dict.fromkeys(name for sample in samples for name in sample.fields)
        _find(given.label_time, list(all_columns), "label_time")
    if (
        given.label
        and not given.fraud_value
        and not any(_answer_columns(one, schema, given) for one in samples)
    ):
        find_column(schema.label, samples[0].fields, "the label file's label")
    sources = [
        _read_source(source, sample, schema, given, progress)
        for source, sample in zip(alike, samples, strict=True)
    ]
    return ReadLabels(Labels.concat([source.labels for source in sources]), sources)


def sources_by_columns(source: Source) -> list[Source]:
    """The files that have rows, with those that have the same columns together."""
    files = defaultdict[frozenset[str], list[Source]](list)
    for file in source.each_file():
        try:
            columns = take_sample(file.sheets(), what="labels").fields
        except NoRows as error:
            if not error.is_empty:
                raise
        else:
            files[frozenset(map(plain, columns))].append(file)
    if not files:
        raise NoRows("There are no labels to read.", is_empty=True)
    return [Source.joined(alike) for alike in files.values()]


def _is_of_verdicts(sample: Sample, schema: Schema) -> bool:
    """Whether these are verdicts or step-ups' results, in another shape than the settings' labels."""
    if spelled_like(STEP_UP_RESULT, sample.fields):
        return True
    has_verdicts = any(spelled_like(name, sample.fields) for name in VERDICT_NAMES)
    return (
        has_verdicts and schema.label not in VERDICT_NAMES and not spelled_like(schema.label, sample.fields)
    )


def _read_source(
    source: Source, sample: Sample, schema: Schema, given: Settings, progress: Progress
) -> LabelSource:
    id_name, id_column = _id_column(sample, LabelFields(schema, given))
    columns = {id_name: id_column} | _answer_columns(sample, schema, given)
    if len(columns) == 1:
        _check_all_are_frauds(sample, id_column, source.names[0], given, progress)
    time_column = given.label_time and spelled_like(given.label_time, sample.fields)
    if given.label_time and time_column:
        columns[given.label_time] = time_column
        time_format = given.time_format or find_time_format(sample.fields[time_column], time_column)
        if not given.time_zone:
            refuse_doubtful_zone(sample, [time_column], time_format)
        given = replace(given, time_format=time_format)
    intake = Intake(schema, replace(given, minor_units=0))
    zone_column = intake.zone_column and spelled_like(intake.zone_column, sample.fields)
    if intake.zone_column and zone_column:
        columns[intake.zone_column] = zone_column

    bad_rows = BadRows()
    skipped = Counter[str]()
    batches = []
    for sheet in source.sheets():
        blank = pa.nulls(len(sheet))
        fields = {name: sheet.fields.get(column, blank) for name, column in columns.items()}
        checked = intake.labels(fields, None, len(sheet))
        batches.append(checked)
        bad_rows.add(sheet.bad_rows)
        skipped += sheet.skipped
        for reject in checked.rejects:
            if reject.is_skip:
                skipped[reject.reason] += 1
            else:
                bad_rows.add([BadRow(sheet.file, int(sheet.lines[reject.row]), reject.detail)])
    labels = Labels.concat([batch.labels for batch in batches])
    bad_rows.check(len(labels) + skipped.total(), given.max_bad_share, progress)
    for reason, count in skipped.items():
        tell = progress.note if len(labels) else progress.warn
        tell(f"Left out {count:,} rows, each of which {SKIPS[reason]}.")
    return LabelSource(labels, pa.concat_arrays([batch.ids for batch in batches]), sample, id_column)


def _id_column(sample: Sample, label_fields: LabelFields) -> tuple[str, str]:
    """The name under which the intake wants the ids, and the column that has them."""
    for name in label_fields.ids:
        # One processor's exports may call it `Charge ID` in one file and `charge` in another.
        for spelling in (name, f"{name} id", plain(name).removesuffix("id") or name):
            if column := spelled_like(spelling, sample.fields):
                return name, column
    name = label_fields.ids[0]
    return name, _find(name, list(sample.fields), "label_id")


def _answer_columns(sample: Sample, schema: Schema, given: Settings) -> dict[str, str]:
    """The columns that say what each label is, by the names under which the intake wants them."""
    columns = {}
    own = spelled_like(schema.label, sample.fields)
    if own:
        check_labels(sample, replace(given, label=own))
        columns[schema.label] = own
    for name in VERDICT_NAMES:
        column = spelled_like(name, sample.fields)
        if column and column != own:
            is_unreadable = label_values.read_verdicts(sample.fields[column]) == label_values.UNREADABLE
            if is_unreadable.mean() < 0.5:
                columns[name] = column
    if results := spelled_like(STEP_UP_RESULT, sample.fields):
        columns[STEP_UP_RESULT] = results
    return columns


def _find(name: str, columns: Sequence[str], setting: str) -> str:
    try:
        return spelled_like(name, columns) or find_column(name, columns, setting)
    except InputError as error:
        advice = " Name the column of the transactions' ids with --label-id." if setting == "label_id" else ""
        raise InputError(f"In the labels: {error}{advice}") from None


def _check_all_are_frauds(
    sample: Sample, id_column: str, file: str, given: Settings, progress: Progress
) -> None:
    """Look in a file with no label column for one that could tell frauds from other disputes.

    A list of frauds, such as early fraud warnings, has none. If the settings name a column of reasons, one
    under another name is refused.
    """
    fraud_values = {plain(value) for value in given.fraud_value}
    for name in sample.fields:
        values = sample.distinct(name)
        if name == id_column or names_kinds_of_fraud(name) or is_card_number(sample.fields[name]).any():
            continue
        has_fraud_values = not fraud_values.isdisjoint(map(plain, values))
        if fraud_values and (has_fraud_values or (values and "reason" in plain(name))):
            raise InputError(
                f"{file} has no column {given.label!r}, so every row would be a fraud, but its {name!r} "
                f"holds {listed(values)}. Give the reasons one name in all the files, and in --label."
            )
        speaks_of_fraud = any("fraud" in value.lower() for value in values[:50])
        if len(values) > 1 and (speaks_of_fraud or _NAME_OF_A_REASON.search(plain(name))):
            progress.warn(
                f"Every label counts as fraud, but {name!r} holds {listed(values)}. To choose among them, "
                f"add --label {shlex.quote(name)} and a --fraud-value for each that is fraud."
            )


def names_kinds_of_fraud(column: str) -> bool:
    """Whether a column only says how each fraud was done, as an early fraud warning's `fraud_type` does."""
    return plain(column) in ("fraudtype", "typeoffraud", "fraudcategory")
