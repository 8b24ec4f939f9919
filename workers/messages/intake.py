"""Decodes Kafka records and takes them through the library's intake. Its rejects become dead letters."""

import logging
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, NEVER
from streamcs.errors import InputError
from streamcs.intake.intake import Intake
from streamcs.intake.label_fields import PROCESSOR_FRAUD_AT, STEP_UP_RESULT
from streamcs.reading.canonical.parts import WithBlanks
from streamcs.reading.files.envelopes import INSERT_OR_UPDATE
from streamcs.reading.files.json_records import Decoded, RecordDecoder, UnusableRecord
from streamcs.reading.files.schemaless import Schemaless
from streamcs.reading.files.sheet import Reject
from streamcs.reading.values.currencies import misfits
from streamcs.reading.values.text import as_text
from streamcs.records.labels import Labels
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema

from ..kafka.records import Records
from ..settings import WorkerSettings
from ..timing import wall_time
from .dead_letters import DeadLetters
from .schema_registry import Registry

_log = logging.getLogger(__name__)
_UPDATES_ARE_UNMARKED = (
    "Debezium's events are flattened with no __op, so an update is scored as a payment. "
    "Set add.fields=op on ExtractNewRecordState."
)


class TopicIntake:
    """The intake of a topic, whose records are JSON or are in the Schema Registry's wire format."""

    def __init__(
        self,
        schema: Schema,
        settings: WorkerSettings,
        pause: Callable[[float], None],
        raw_fields: tuple[str, ...] = (),
    ) -> None:
        """Prepare the decoders and the checks.

        `pause` waits while the registry is down. `raw_fields` are also kept as they came.
        """
        if settings.currency and not settings.rates:
            raise InputError(
                f"With a currency column, {settings.currency!r}, set rates: one for each currency."
            )
        for warning in misfits(settings.rates or (), settings.minor_units):
            _log.warning("%s", warning)
        self._registry = Registry(settings, pause) if settings.registry_url else None
        self._has_warned_of_updates = False
        self._use(Intake(schema, settings, raw_fields))

        zone = [self._checks.zone_column] if self._checks.zone_column else []
        first_entity = schema.entities[0] if schema.entities else ()
        self._key_decoder = RecordDecoder([schema.id, *schema.time, *zone, *first_entity])
        names = self._checks.label_fields
        answers = (*names.answers, STEP_UP_RESULT, PROCESSOR_FRAUD_AT)
        self.label_fields = (*names.ids, *answers, *names.times, *zone)
        self._label_decoder = RecordDecoder(self.label_fields, required=answers, takes_updates=True)

    @property
    def transaction_fields(self) -> tuple[str, ...]:
        return self._checks.fields

    def show(self, fields: tuple[str, ...]) -> None:
        """From now on, keep these fields as they came."""
        if tuple(dict.fromkeys(fields)) != self._checks.raw_fields:
            self._use(Intake(self._checks.schema, self._checks.settings, fields))

    def transactions(self, records: Records, *, labelled: bool = False) -> tuple[Transactions, DeadLetters]:
        decoder = self._labelled_decoder if labelled else self._decoder
        decoded = decode_records(records, decoder, self._registry)
        self._warn_of_unmarked_updates(decoder)
        transactions, rejects = self._checks.transactions(
            decoded.fields,
            records.offset[decoded.rows],
            labelled=labelled,
            spare_ids=None if self._checks.settings.id else _partitions_and_offsets(records, decoded.rows),
        )
        return transactions, _dead_letters(records, decoded, rejects)

    def keys_and_times(self, records: Records) -> tuple[Array, Array]:
        """Each record's key and time.

        They are read whatever else is wrong with it, and are zero and NEVER where they cannot be.
        """
        keys = np.zeros(len(records), np.uint64)
        times = np.full(len(records), NEVER)
        fields, rows, _ = decode_records(records, self._key_decoder, self._registry)
        keys[rows], times[rows] = self._checks.keys_and_times(fields, len(rows))
        return keys, times

    def labels(self, records: Records) -> tuple[Labels, DeadLetters]:
        """Check a batch of labels.

        A label arrives at its record's timestamp, or tomorrow if that is later still.
        """
        decoded = decode_records(records, self._label_decoder, self._registry)
        tomorrow = (wall_time() + DAY) // 1000
        arrived_at = records.timestamp[decoded.rows].clip(0, tomorrow) * 1000
        checked = self._checks.labels(decoded.fields, arrived_at, len(decoded.rows))
        return checked.labels, _dead_letters(records, decoded, checked.rejects)

    def label_ids(self, records: Records) -> list[str]:
        """The transaction's id in each of these labels, none of which `labels` rejects."""
        fields, rows, _ = decode_records(records, self._label_decoder, self._registry)
        return list(as_text(self._checks.label_fields.read_ids(WithBlanks(fields, len(rows)))).to_pylist())

    def _warn_of_unmarked_updates(self, decoder: RecordDecoder) -> None:
        if INSERT_OR_UPDATE in decoder.changes_seen and not self._has_warned_of_updates:
            self._has_warned_of_updates = True
            _log.warning(_UPDATES_ARE_UNMARKED)

    def _use(self, checks: Intake) -> None:
        label = checks.schema.label
        self._checks = checks
        schemaless = Schemaless(checks.settings, has_registry=self._registry is not None)
        self._decoder = RecordDecoder(checks.fields, schemaless=schemaless)
        self._labelled_decoder = RecordDecoder(
            (*checks.fields, label), required=[label], schemaless=schemaless
        )


def decode_records(records: Records, decoder: RecordDecoder, registry: Registry | None) -> Decoded:
    if not registry:
        return decoder.decode(records.value)
    values: list[bytes | None] = []
    refused = {}
    for row, record in enumerate(records):
        try:
            values.append(registry.as_json(record))
        except UnusableRecord as unusable:
            values.append(None)
            refused[row] = unusable.of_row(row)
    # The decoder rejects each None as empty, and the registry's reason replaces that one.
    decoded = decoder.decode(pa.array(values, pa.binary()))
    return decoded._replace(rejects=[refused.get(reject.row, reject) for reject in decoded.rejects])


def _partitions_and_offsets(records: Records, rows: Array) -> pa.StringArray:
    partitions = pa.array(records.partition[rows]).cast(pa.string())
    offsets = pa.array(records.offset[rows]).cast(pa.string())
    return pc.binary_join_element_wise(partitions, offsets, ":")


def _dead_letters(records: Records, decoded: Decoded, rejects: list[Reject]) -> DeadLetters:
    """The records that the decoder or the intake rejected.

    The `rejects` are numbered among the decoded rows.
    """
    renumbered = [reject._replace(row=int(decoded.rows[reject.row])) for reject in rejects]
    return DeadLetters(records, decoded.rejects + renumbered)
