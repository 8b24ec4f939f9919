"""The one intake: decoded fields in, checked transactions or labels out, with a reason for every other row.

Files (`history.py`), DataFrames (`frame.py`) and topics differ only in how they decode their fields.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.columns.hashing import BLANK, buffers, combine
from streamcs.columns.matrices import side_by_side
from streamcs.columns.units import DAY, NEVER
from streamcs.errors import InputError
from streamcs.intake.amounts import read_amounts
from streamcs.intake.label_fields import PROCESSOR_FRAUD_AT, LabelFields
from streamcs.intake.rejects import Rejects
from streamcs.reading.canonical.parts import WithBlanks
from streamcs.reading.conditions.where import Where
from streamcs.reading.derived import Derivations, Fields
from streamcs.reading.files.sheet import Reject
from streamcs.reading.inference.column_roles import FileColumns, check_columns
from streamcs.reading.values import labels, times
from streamcs.reading.values.flags import is_yes_or_no, read_blocked, read_flags, read_named_alerts
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key, as_text, is_blank
from streamcs.reading.values.zones import zone_in_name, zone_named
from streamcs.records.actions import Action
from streamcs.records.labels import Label, Labels, StepUp
from streamcs.records.transactions import INCUMBENT_MARKS, SIDE_VALUES, Mark, Transactions
from streamcs.schema import Schema, named_fields, source_of
from streamcs.settings import Settings

Decoded = Mapping[str, pa.Array]


class Checked(NamedTuple):
    transactions: Transactions
    rejects: list[Reject]


class CheckedLabels(NamedTuple):
    labels: Labels
    rejects: list[Reject]
    ids: pa.StringArray  # of the labels' transactions, as they were written


class Intake:
    """Checks batches of rows against the settings. It keeps nothing from one batch to the next."""

    def __init__(self, schema: Schema, settings: Settings, raw_fields: tuple[str, ...] = ()) -> None:
        """Prepare the checks. `raw_fields` are also kept as they came, in each transaction's `source`."""
        if isinstance(settings.minor_units, str) and not settings.currency:
            raise InputError(
                f"minor_units is {settings.minor_units!r}, which needs each amount's currency. "
                "Name its column with --currency."
            )
        self.schema = schema
        self.settings = settings
        self.raw_fields = tuple(dict.fromkeys(raw_fields))
        self.label_fields = LabelFields(schema, settings)
        self._derivations = Derivations(settings)
        self._where = None
        if settings.where:
            roles = (schema.label, settings.label_time, settings.blocked, settings.incumbent)
            columns = {*named_fields(settings), *schema.time, *settings.sensitive, *filter(None, roles)}
            self._where = Where(settings.where, settings.decimal, columns)
        self._entity_fields = tuple(name for entity in schema.entities for name in entity)
        self._only_watched = {name for name in schema.side_fields if source_of(name).part}
        # The time_zone setting is either a zone or the name of a column.
        self.zone_column = None
        if settings.time_zone and zone_named(settings.time_zone) is None:
            self.zone_column = settings.time_zone

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """The fields to decode for `transactions`, but for the label."""
        features = (*self.schema.numbers, *self.schema.categories)
        may_be_columns = [name for name in features if source_of(name).part]  # as `billing:country` may be
        side_fields = self._derivations.sources(self.schema.side_fields)
        return tuple(dict.fromkeys([*self.needed_fields, *may_be_columns, *side_fields]))

    @cached_property
    def needed_fields(self) -> tuple[str, ...]:
        """Those that a decision rests on, or that were asked for. The rest are only watched."""
        schema = self.schema
        settings = self.settings
        optional = (self.zone_column, settings.currency, settings.incumbent, settings.blocked)
        names = [schema.id, *schema.time, schema.amount]
        names += [name for name in optional if name]
        asked_for = [name for name in self.raw_fields if name not in self._only_watched]
        names += self._derivations.sources(
            [*schema.numbers, *schema.categories, *self._entity_fields, *asked_for]
        )
        if self._where:
            names += self._where.fields
        return tuple(dict.fromkeys(names))

    def check_columns(self, files: Mapping[str, FileColumns]) -> None:
        """Refuse a file or a DataFrame that lacks a column altogether, so that it is not scored as blank."""
        needed = [name for name in self.needed_fields if self.settings.id or name != self.schema.id]
        columns = {name for file in files.values() for name in file.names}
        only_look_like_parts = {source_of(name).field for name in columns if source_of(name).part} - columns
        needed = [name for name in needed if name not in only_look_like_parts]
        check_columns(needed, self._derivations.sources(self._entity_fields), files)

    def transactions(
        self, decoded: Decoded, offsets: Array, *, labelled: bool, spare_ids: pa.StringArray | None = None
    ) -> Checked:
        """Check a batch of transactions.

        A feature that cannot be read is only missing, since the transaction still deserves a decision.

        With no `id` setting, a row that has no id takes its `spare_id`, or else its offset.
        """
        schema = self.schema
        fields = self._derivations.of(decoded, len(offsets))
        rejects = Rejects(len(offsets))
        if self._where:
            rejects.add(~self._where.holds(fields, len(offsets)), "where", "the record")

        ids = fields[schema.id]
        if not self.settings.id:
            ids = _with_spare_ids(ids, pa.array(offsets) if spare_ids is None else spare_ids)
        id_texts, id_hashes = self._checked_ids(ids, schema.id, rejects)
        time = self._times(fields)
        rejects.add(time == times.UNREADABLE, "bad_time", "+".join(schema.time))
        rejects.add(time == times.BLANK, "missing_field", "+".join(schema.time))
        amounts = read_amounts(fields, schema.amount, self.settings, rejects)
        marks = self._marks(fields)

        label = np.full(len(offsets), Label.NONE, np.int8)
        label_time = np.full(len(offsets), NEVER)
        if labelled:
            label = self._own_labels(fields, rejects)
            label_time = self._label_times(fields, rejects)
        # An export says "not fraud" of a payment that was blocked, and so never had the chance to be one.
        is_blocked = (marks & Mark.BLOCKED) != 0
        label[is_blocked & (label != Label.FRAUD)] = Label.UNKNOWN

        hashes = {
            name: schema.hasher(fields.key(name)) for name in {*schema.categories, *self._entity_fields}
        }
        entities = [combine([hashes[name] for name in entity]) for entity in schema.entities]
        transactions = Transactions(
            numbers=self._numbers(fields, time),
            categories=_hash_matrix([hashes[name] for name in schema.categories], len(offsets)),
            id=id_texts,
            id_hash=id_hashes,
            offset=offsets,
            time=time,
            amount=amounts,
            entities=_hash_matrix(entities, len(offsets)),
            label=label,
            label_time=label_time,
            marks=marks,
            side_values=self._side_values(fields),
            source=self._source(fields),
        )
        if rejects.found:
            transactions = transactions[rejects.is_good]
        return Checked(transactions, rejects.found)

    def labels(self, fields: Decoded, arrived_at: Array | None, rows: int) -> CheckedLabels:
        """Labels that come apart from their transactions: disputes, analysts' verdicts and step-ups' results.

        Without `arrived_at`, each arrives at its own time. With it, that time need not be readable.
        """
        fields = WithBlanks(fields, rows)
        rejects = Rejects(rows)
        id_name = self.label_fields.ids[0]
        ids, id_hashes = self._checked_ids(self.label_fields.read_ids(fields), id_name, rejects)
        result = self.label_fields.read_step_up_results(fields, rejects)
        label = self.label_fields.read_labels(fields, result != StepUp.NONE, rejects)
        if arrived_at is None:
            time = arrived_at = self._label_times(fields, rejects)
        else:
            time = self._label_times(fields, Rejects(rows))
        if PROCESSOR_FRAUD_AT in fields:
            by_processor = times.read_times([fields[PROCESSOR_FRAUD_AT]], None)
            time = np.where(times.is_time(by_processor), by_processor, time)
        # A record may have both a result and a label, and then it gives two rows.
        both = np.column_stack([result, label]).astype(np.int8)
        kept, which = np.nonzero((both != Label.NONE) & rejects.is_good[:, None])
        checked = Labels(
            id_hash=id_hashes[kept], label=both[kept, which], at=arrived_at[kept], time=time[kept]
        )
        return CheckedLabels(checked, rejects.found, ids.take(kept))

    def keys_and_times(self, decoded: Decoded, rows: int) -> tuple[Array, Array]:
        """The hash of the first entity, or of the id where that is blank, and the time or else NEVER."""
        fields = self._derivations.of(decoded, rows)
        entity = combine([self.schema.hasher(fields.key(name)) for name in self.schema.entities[0]])
        keys = np.where(entity == BLANK, self._hashes(fields[self.schema.id]), entity)
        time = self._times(fields)
        return keys, np.where(times.is_time(time), time, NEVER)

    def _hashes(self, column: pa.Array) -> Array:
        return self.schema.hasher(as_key(column))

    def _checked_ids(self, column: pa.Array, name: str, rejects: Rejects) -> tuple[pa.StringArray, Array]:
        ids = as_text(column)
        hashes = self._hashes(column)
        rejects.add(hashes == BLANK, "missing_field", name)
        rejects.add(np.diff(buffers(ids).starts) > limits.ID_BYTES, "bad_id", name)
        return ids, hashes

    def _zones(self, fields: WithBlanks, *columns: str) -> pa.StringArray | None:
        """Each row's zone for the times in these columns that have none, or None if that is UTC.

        A zone in a column's name comes before the `time_zone` setting.
        """
        zone = next(filter(None, (zone_in_name(name).sure_zone for name in columns)), None)
        if self.zone_column and not zone:
            return as_key(fields[self.zone_column])
        zone = zone or self.settings.time_zone or "UTC"
        return None if zone.upper() in ("UTC", "GMT") else pa.repeat(zone, fields.rows)

    def _times(self, fields: WithBlanks) -> Array:
        columns = [fields[name] for name in self.schema.time]
        return times.read_times(columns, self.settings.time_format, self._zones(fields, *self.schema.time))

    def _other_times(self, fields: WithBlanks, name: str) -> Array:
        zones = self._zones(fields, name)
        if zones is not None:  # a label need not have the zone's column
            zones = pc.if_else(is_blank(zones), "UTC", zones)
        return times.read_other_times(fields[name], self.settings.time_format, zones)

    def _label_times(self, fields: WithBlanks, rejects: Rejects) -> Array:
        name = self.settings.label_time
        if not name:
            return np.full(fields.rows, NEVER)
        time = self._other_times(fields, name)
        rejects.add(time == times.UNREADABLE, "bad_time", name)
        return np.where(times.is_time(time), time, NEVER)

    def _own_labels(self, fields: WithBlanks, rejects: Rejects) -> Array:
        name = self.schema.label
        if name not in fields:
            return np.full(fields.rows, Label.NONE, np.int8)
        label = labels.read_label_column(fields[name], self.settings)
        rejects.add(label == labels.UNREADABLE, "bad_label", name)
        return label

    def _numbers(self, fields: WithBlanks, time: Array) -> Array:
        """The numeric features, with NaN for any that is blank, unreadable or too large."""
        columns = np.empty((len(self.schema.numbers), fields.rows), np.float32)
        with np.errstate(over="ignore"):
            for column, name in zip(columns, self.schema.numbers, strict=True):
                if name in self.schema.ages:
                    since = self._other_times(fields, name)
                    column[:] = np.where(times.is_time(since), (time - since) / DAY, np.nan)
                else:
                    column[:] = read_numbers(fields[name], self.settings.decimal)
        columns[np.isinf(columns)] = np.nan
        return side_by_side([columns.T])

    def _marks(self, fields: WithBlanks) -> Array:
        """What the user's other systems did with each payment."""
        settings = self.settings
        marks = np.zeros(fields.rows, np.uint16)
        if settings.blocked:
            is_blocked = read_blocked(fields[settings.blocked], settings.decimal) == 1
            marks[is_blocked] |= Mark.BLOCKED
        if settings.incumbent:
            values = read_flags(fields[settings.incumbent], settings.decimal)
            alerts_at_low = settings.incumbent_alerts_at == "low"
            if settings.incumbent_threshold is None:
                is_judged = is_yes_or_no(values)
                is_alert = values == (0 if alerts_at_low else 1)
            else:
                is_judged = ~np.isinf(values)
                is_beyond = np.less_equal if alerts_at_low else np.greater_equal
                is_alert = is_beyond(values, settings.incumbent_threshold)
            marks[is_judged] |= Mark.INCUMBENT
            actions = self._incumbents_alerts(fields[settings.incumbent])
            marks |= INCUMBENT_MARKS.of(actions * (is_judged & is_alert))
        return marks

    def _incumbents_alerts(self, column: pa.Array) -> Array:
        """The action that each verdict names. Where it names none, or its costs are not set, a review."""
        actions = read_named_alerts(column)
        for action in (Action.STEP_UP, Action.DECLINE):
            if self.settings.costs_lacking(action.word):
                actions[actions == action] = Action.REVIEW
        return actions

    def _side_values(self, fields: Fields) -> pa.ListArray:
        if not self.schema.side_fields:
            return pa.nulls(fields.rows, SIDE_VALUES)
        hashes = _hash_matrix(
            [self.schema.hasher(fields.key(name)) for name in self.schema.side_fields], fields.rows
        )
        starts = np.arange(fields.rows + 1, dtype=np.int32) * hashes.shape[1]
        return pa.ListArray.from_arrays(starts, hashes.ravel(), SIDE_VALUES)

    def _source(self, fields: WithBlanks) -> pa.Array:
        if not self.raw_fields:
            return pa.nulls(fields.rows)
        return pa.StructArray.from_arrays([fields[name] for name in self.raw_fields], self.raw_fields)


def _with_spare_ids(ids: pa.Array, spare_ids: pa.Array) -> pa.Array:
    lacks_id = ids.is_null(nan_is_null=True)
    if lacks_id.true_count == len(ids):
        return spare_ids
    if lacks_id.true_count:
        return pc.if_else(lacks_id, as_text(spare_ids), as_text(ids))
    return ids


def _hash_matrix(columns: list[Array], rows: int) -> Array:
    return np.column_stack(columns) if columns else np.empty((rows, 0), np.uint64)
