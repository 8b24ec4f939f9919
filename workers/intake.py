"""From Kafka records to batches. What cannot be read becomes a dead letter."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.batches import Labels, Transactions
from streamcs.errors import InputError
from streamcs.reading.parser import Parser, Reject
from streamcs.reading.records import Decoded, RecordDecoder, Refusal
from streamcs.reading.text import as_text
from streamcs.schema import Schema
from workers.kafka.reader import Record
from workers.messages import dead_letter
from workers.metrics import Metrics
from workers.registry import Registry
from workers.settings import WorkerSettings
from workers.timing import Every

_log = logging.getLogger(__name__)
_time_to_log = Every(10)


class DeadLetters(NamedTuple):
    records: Sequence[Record]
    rejects: list[Reject]

    def messages(self) -> list[bytes]:
        return [dead_letter(self.records[reject.row], reject) for reject in sorted(self.rejects)]

    def report(self, metrics: Metrics) -> None:
        for reason, count in Counter(reject.reason for reject in self.rejects).items():
            metrics.dead_letters.labels(reason).inc(count)
        if self.rejects and _time_to_log():
            record, detail = self.records[self.rejects[0].row], self.rejects[0].detail
            _log.warning(
                "Dead letter from %s[%d] offset %d: %s.",
                record.topic,
                record.partition,
                record.offset,
                detail,
            )


class Intake:
    def __init__(
        self,
        schema: Schema,
        settings: WorkerSettings,
        pause: Callable[[float], None],
        shown: tuple[str, ...] = (),
    ) -> None:
        if settings.currency and not settings.rates:
            raise InputError(
                f"With a currency column, {settings.currency!r}, set rates: one for each currency."
            )
        keyed = {name for entity in schema.entities for name in entity}
        if (exposed := keyed & set(settings.sensitive)) and not settings.hash_key:
            raise InputError(
                f"{min(exposed)!r} is a sensitive entity, so its hash needs a secret: set STREAMCS_HASH_KEY."
            )
        self._schema, self._has_id = schema, settings.id is not None
        self._parser = Parser(schema, settings, shown=shown)
        self._registry = Registry(settings, pause) if settings.registry_url else None
        self._unlabelled = RecordDecoder(self._parser.fields)
        self._labelled = RecordDecoder((*self._parser.fields, schema.label), required=schema.label)
        self._labels = RecordDecoder((schema.id, schema.label), required=schema.label)

    def transactions(
        self, records: Sequence[Record], *, labelled: bool = False
    ) -> tuple[Transactions, DeadLetters]:
        """Each transaction's origin is its record's place in `records`."""
        fields, rows, rejects = decode_records(
            records, self._labelled if labelled else self._unlabelled, self._registry
        )
        id = self._schema.id
        if not self._has_id and len(rows) and fields[id].null_count:
            origins = pa.array([f"{records[row].partition}:{records[row].offset}" for row in rows.tolist()])
            fields[id] = pc.if_else(fields[id].is_null(), origins, as_text(fields[id]))
        transactions, faults = self._parser.transactions(fields, rows, labelled=labelled)
        return transactions, DeadLetters(records, rejects + _renumbered(faults, rows))

    def labels(self, records: Sequence[Record]) -> tuple[Labels, DeadLetters]:
        fields, rows, rejects = decode_records(records, self._labels, self._registry)
        at = np.array([record.timestamp for record in records], np.int64)[rows].clip(0, 2**50) * 1000
        labels, faults = self._parser.labels(fields, at, len(rows))
        return labels, DeadLetters(records, rejects + _renumbered(faults, rows))


def decode_records(records: Sequence[Record], decoder: RecordDecoder, registry: Registry | None) -> Decoded:
    if not registry:
        return decoder.decode([record.value for record in records])
    values, refused = [], {}
    for row, record in enumerate(records):
        try:
            values.append(registry.plain(record))
        except Refusal as refusal:
            values.append(None)
            refused[row] = Reject(row, *refusal.args)
    decoded = decoder.decode(values)
    return decoded._replace(rejects=[refused.get(reject.row, reject) for reject in decoded.rejects])


def _renumbered(faults: list[Reject], rows: np.ndarray) -> list[Reject]:
    return [fault._replace(row=int(rows[fault.row])) for fault in faults]
