"""Turns named columns into transactions or labels, and says why each other row was rejected."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.columns.hashing import buffers, combine
from streamcs.columns.units import DAY, NEVER
from streamcs.errors import InputError
from streamcs.reading.conditions.where import Where
from streamcs.reading.files.sheet import SKIPS, Reject
from streamcs.reading.values import labels, times
from streamcs.reading.values.currencies import DECIMALS
from streamcs.reading.values.derived import WithBlanks
from streamcs.reading.values.flags import is_verdict, read_flags
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key, as_text, map_distinct
from streamcs.records.labels import Label, Labels
from streamcs.records.transactions import Mark, Transactions
from streamcs.schema import Schema, source_of
from streamcs.settings import Settings

Fields = Mapping[str, pa.Array]
REASONS = {
    "missing_field": "is missing or blank",
    "bad_id": f"is longer than {limits.ID_BYTES} bytes",
    "bad_time": "is not a time (see the time_format setting)",
    "bad_amount": (
        "is not an amount (see the decimal setting or, for base64, Debezium's decimal.handling.mode)"
    ),
    "bad_label": "is not a label (see the fraud_value setting)",
    "unknown_currency": "is a currency that has no rate or minor unit (see the rates setting)",
}


class Faults:
    """The first thing that is wrong with each row."""

    def __init__(self, rows: int) -> None:
        self.good = np.ones(rows, bool)
        self.rejects: list[Reject] = []

    def check(self, is_bad: Array, reason: str, field: str) -> None:
        if is_bad.any():
            detail = f"{field} {REASONS.get(reason) or SKIPS[reason]}"
            rows = np.flatnonzero(is_bad & self.good).tolist()
            self.rejects += [Reject(row, reason, detail) for row in rows]
            self.good &= ~is_bad


class Parser:
    def __init__(self, schema: Schema, settings: Settings, *, raw_fields: tuple[str, ...] = ()) -> None:
        """`shown` names the fields to keep as they came."""
        self._schema, self._settings, self._raw_fields = schema, settings, raw_fields
        self._where = Where(settings.where, settings.decimal) if settings.where else None
        if settings.minor_units == "currency" and not settings.currency:
            raise InputError(
                "minor_units is 'currency', but there is no such column. Name it with --currency."
            )
        self._keyed = tuple(dict.fromkeys([*schema.categories, *sum(schema.entities, ())]))

    @property
    def fields(self) -> tuple[str, ...]:
        """All that `transactions` reads, but for the label."""
        schema, settings = self._schema, self._settings
        optional = filter(None, (settings.currency, settings.incumbent, settings.blocked))
        names = [schema.id, *schema.time, schema.amount, *optional, *schema.numbers]
        chosen_by = self._where.fields if self._where else ()
        sources = (source_of(name)[0] for name in (*sum(schema.entities, ()), *self._raw_fields))
        return tuple(dict.fromkeys([*names, *schema.categories, *sources, *chosen_by]))

    @property
    def required(self) -> tuple[str, ...]:
        """Those that a file must have. Without an id column, a row's number is its id."""
        return tuple(name for name in self.fields if self._settings.id or name != self._schema.id)

    def transactions(
        self, fields: Fields, offset: Array, *, labelled: bool
    ) -> tuple[Transactions, list[Reject]]:
        """A feature that cannot be read is missing: the transaction still deserves a decision."""
        schema, rows = self._schema, len(offset)
        faults, fields = Faults(rows), WithBlanks(fields, rows)
        if self._where:
            faults.check(~self._where.holds(fields, rows), "where", "the record")
        id, id_hash = self._ids(schema.id, fields, faults)
        time = times.read_times([fields[name] for name in schema.time], self._settings.time_format)
        faults.check(time == times.UNREADABLE, "bad_time", "+".join(schema.time))
        faults.check(time == times.BLANK, "missing_field", "+".join(schema.time))
        amount = self._amounts(fields, faults)
        numbers = np.empty((len(schema.numbers), rows), np.float32)
        with np.errstate(over="ignore"):
            for at, name in enumerate(schema.numbers):
                column, decimal = fields[name], self._settings.decimal
                numbers[at] = (
                    self._days(column, time) if name in schema.ages else read_numbers(column, decimal)
                )
        numbers[np.isinf(numbers)] = np.nan
        hashes = {name: schema.hasher(as_key(fields[name])) for name in self._keyed}
        entities = [combine([hashes[name] for name in entity]) for entity in schema.entities]
        raw_fields = [fields[name] for name in self._raw_fields]
        marks = self._marks(fields, rows)
        verdict = self._verdicts(fields, faults) if labelled else np.zeros(rows, np.int8)
        # An export says "not fraud" of a payment that never had the chance.
        verdict[((marks & Mark.BLOCKED) != 0) & (verdict != Label.FRAUD)] = Label.UNKNOWN
        transactions = Transactions(
            numbers=np.ascontiguousarray(numbers.T),
            categories=_side_by_side([hashes[name] for name in schema.categories], rows),
            id=id,
            id_hash=id_hash,
            offset=offset,
            time=time,
            amount=amount,
            entities=_side_by_side(entities, rows),
            label=verdict,
            marks=marks,
            label_time=self._label_times(fields, faults) if labelled else np.full(rows, NEVER),
            source=pa.StructArray.from_arrays(raw_fields, self._raw_fields) if raw_fields else pa.nulls(rows),
        )
        return transactions[faults.good] if faults.rejects else transactions, faults.rejects

    def labels(self, fields: Fields, at: Array | None, rows: int) -> tuple[Labels, list[Reject]]:
        """Without `at`, each label arrives at its label time. With it, that time need not be readable."""
        faults, fields = Faults(rows), WithBlanks(fields, rows)
        id_hash = self._ids(self._settings.label_id or self._schema.id, fields, faults)[1]
        verdict = self._verdicts(fields, faults)
        time = self._label_times(fields, faults if at is None else Faults(rows))
        return Labels(id_hash, verdict, time if at is None else at, time)[faults.good], faults.rejects

    def keys_and_times(self, fields: Fields, rows: int) -> tuple[Array, Array]:
        """The hash of the first entity, or of the id where that is blank. A time that is not one is NEVER."""
        schema, fields = self._schema, WithBlanks(fields, rows)
        key = combine([schema.hasher(as_key(fields[name])) for name in schema.entities[0]])
        time = times.read_times([fields[name] for name in schema.time], self._settings.time_format)
        id_hash = schema.hasher(as_key(fields[schema.id]))
        return np.where(key, key, id_hash), np.where(time <= times.UNREADABLE, NEVER, time)

    def _ids(self, name: str, fields: Fields, faults: Faults) -> tuple[pa.StringArray, Array]:
        id, id_hash = as_text(fields[name]), self._schema.hasher(as_key(fields[name]))
        faults.check(id_hash == 0, "missing_field", name)
        faults.check(np.diff(buffers(id)[0]) > limits.ID_BYTES, "bad_id", name)
        return id, id_hash

    def _marks(self, fields: Fields, rows: int) -> Array:
        settings, marks = self._settings, np.zeros(rows, np.uint8)
        if settings.blocked:
            marks[read_flags(fields[settings.blocked], settings.decimal, reviewed=0) == 1] |= Mark.BLOCKED
        if settings.incumbent:
            values, threshold = (
                read_flags(fields[settings.incumbent], settings.decimal),
                settings.incumbent_threshold,
            )
            is_read = is_verdict(values) if threshold is None else ~np.isinf(values)
            marks[is_read] |= Mark.INCUMBENT
            marks[is_read & (values >= (1 if threshold is None else threshold))] |= Mark.INCUMBENT_ALERT
        return marks

    def _label_times(self, fields: Fields, faults: Faults) -> Array:
        if not self._settings.label_time:
            return np.full(len(faults.good), NEVER)
        time = times.read_other_times(fields[self._settings.label_time], self._settings.time_format)
        faults.check(time == times.UNREADABLE, "bad_time", self._settings.label_time)
        return np.where(time <= times.UNREADABLE, NEVER, time)

    def _days(self, column: pa.Array, until: Array) -> Array:
        since = times.read_other_times(column, self._settings.time_format)
        return np.where(since > times.UNREADABLE, (until - since) / DAY, np.nan)

    def _amounts(self, fields: Fields, faults: Faults) -> Array:
        name, settings = self._schema.amount, self._settings
        amount = read_numbers(fields[name], settings.decimal, is_money=True)
        if isinstance(settings.minor_units, int):
            amount = amount / 10**settings.minor_units
        else:
            amount = amount / 10 ** self._by_currency(DECIMALS, fields, faults)
        if settings.payment_sign == "negative":
            amount = 0.0 - amount  # which keeps a zero positive
        faults.check(np.isnan(amount), "missing_field", name)
        faults.check(np.abs(amount) >= limits.AMOUNT, "bad_amount", name)
        if settings.currency and settings.rates:
            rate = self._by_currency(settings.rates, fields, faults)
            amount = np.where(faults.good, amount, 0) * rate
            faults.check(np.abs(amount) >= limits.AMOUNT, "bad_amount", name)
        return amount

    def _by_currency(self, table: Mapping[str, float], fields: Fields, faults: Faults) -> Array:
        name = self._settings.currency or ""
        values = map_distinct(as_key(fields[name]), lambda code: table.get(code.upper(), np.nan), np.float64)
        faults.check(np.isnan(values), "unknown_currency", name)
        return values

    def _verdicts(self, fields: Fields, faults: Faults) -> Array:
        name = self._schema.label
        if name not in fields:
            return np.full(len(faults.good), Label.NONE, np.int8)
        verdict = labels.read_verdicts(fields[name], self._settings)
        faults.check(verdict == labels.UNREADABLE, "bad_label", name)
        return verdict


def _side_by_side(hashes: list[Array], rows: int) -> Array:
    return np.column_stack(hashes) if hashes else np.empty((rows, 0), np.uint64)
