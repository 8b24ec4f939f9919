"""From Kafka records to batches. What cannot be read becomes a dead letter."""

import logging
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, NEVER
from streamcs.errors import InputError
from streamcs.intake.parser import Parser
from streamcs.reading.files.json_records import Decoded, RecordDecoder, Refusal
from streamcs.reading.files.sheet import Reject
from streamcs.reading.values.currencies import misfits
from streamcs.reading.values.text import as_text
from streamcs.records.labels import Labels
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema, source_of

from ..kafka.records import Records
from ..settings import WorkerSettings
from ..timing import wall_time
from .dead_letters import DeadLetters
from .schema_registry import Registry

_log = logging.getLogger(__name__)


class Intake:
    def __init__(
        self,
        schema: Schema,
        settings: WorkerSettings,
        pause: Callable[[float], None],
        raw_fields: tuple[str, ...] = (),
    ) -> None:
        if settings.currency and not settings.rates:
            raise InputError(
                f"With a currency column, {settings.currency!r}, set rates: one for each currency."
            )
        for warning in misfits(settings.rates or (), settings.minor_units):
            _log.warning("%s", warning)
        keyed = {source_of(name)[0] for entity in schema.entities for name in entity}
        if (exposed := keyed & set(settings.sensitive)) and not settings.hash_key:
            raise InputError(
                f"{min(exposed)!r} is a sensitive entity, so its hash needs a secret: set STREAMCS_HASH_KEY."
            )
        self._schema, self._has_id = schema, settings.id is not None
        self._settings = settings
        self._raw_fields: tuple[str, ...] | None = None
        self.show(raw_fields)
        self._registry = Registry(settings, pause) if settings.registry_url else None
        self._keys = RecordDecoder([*dict.fromkeys([schema.id, *schema.time, *sum(schema.entities[:1], ())])])
        self._labels = RecordDecoder(
            (settings.label_id or schema.id, schema.label, *filter(None, [settings.label_time])),
            required=schema.label,
            takes_updates=True,
        )

    def show(self, fields: tuple[str, ...]) -> None:
        """From now on, keep these fields as they came."""
        if fields != self._raw_fields:
            self._raw_fields, label = fields, self._schema.label
            self._parser = Parser(self._schema, self._settings, raw_fields=tuple(dict.fromkeys(fields)))
            self._unlabelled = RecordDecoder(self._parser.fields)
            self._labelled = RecordDecoder((*self._parser.fields, label), required=label)

    def transactions(self, records: Records, *, labelled: bool = False) -> tuple[Transactions, DeadLetters]:
        decoder = self._labelled if labelled else self._unlabelled
        fields, rows, rejects = decode_records(records, decoder, self._registry)
        id = self._schema.id
        if not self._has_id and len(rows) and (lacks_id := fields[id].is_null(nan_is_null=True)).true_count:
            places = (
                pa.array(column[rows]).cast(pa.string()) for column in (records.partition, records.offset)
            )
            fields[id] = pc.if_else(lacks_id, pc.binary_join_element_wise(*places, ":"), as_text(fields[id]))
        transactions, faults = self._parser.transactions(fields, records.offset[rows], labelled=labelled)
        return transactions, DeadLetters(records, rejects + _renumbered(faults, rows))

    def keys_and_times(self, records: Records) -> tuple[Array, Array]:
        """Of every record, whatever else is wrong with it: zero and NEVER where they cannot be read."""
        keys, times = np.zeros(len(records), np.uint64), np.full(len(records), NEVER)
        fields, rows, _ = decode_records(records, self._keys, self._registry)
        keys[rows], times[rows] = self._parser.keys_and_times(fields, len(rows))
        return keys, times

    def labels(self, records: Records) -> tuple[Labels, DeadLetters]:
        fields, rows, rejects = decode_records(records, self._labels, self._registry)
        at = records.timestamp[rows].clip(0, (wall_time() + DAY) // 1000) * 1000
        labels, faults = self._parser.labels(fields, at, len(rows))
        return labels, DeadLetters(records, rejects + _renumbered(faults, rows))


def decode_records(records: Records, decoder: RecordDecoder, registry: Registry | None) -> Decoded:
    if not registry:
        return decoder.decode(records.value)
    values, refused = [], {}
    for row, record in enumerate(records):
        try:
            values.append(registry.plain(record))
        except Refusal as refusal:
            values.append(None)
            refused[row] = Reject(row, *refusal.args)
    decoded = decoder.decode(pa.array(values, pa.binary()))
    return decoded._replace(rejects=[refused.get(reject.row, reject) for reject in decoded.rejects])


def _renumbered(faults: list[Reject], rows: np.ndarray) -> list[Reject]:
    return [fault._replace(row=int(rows[fault.row])) for fault in faults]
