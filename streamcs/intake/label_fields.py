"""The fields of a label that arrives on its own. Disputes and analysts' verdicts are taken side by side.

A dispute has the fields that the settings name: `label_id`, and a `label` whose `fraud_value` is fraud.
A verdict has the transaction's own id field, and says yes or no under one of the usual names. The result
of a step-up has that id field too, and so has a fraud that a processor has reported.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.intake.rejects import Rejects
from streamcs.reading.canonical.parts import WithBlanks
from streamcs.reading.values import labels
from streamcs.reading.values.text import as_key, as_text, is_blank, map_distinct
from streamcs.records.labels import Label, StepUp
from streamcs.records.standing_label import VERDICT_FIELD, VERDICT_WORDS
from streamcs.schema import Schema
from streamcs.settings import Settings

VERDICT_NAMES = ("is_fraud", "fraud", "verdict", "label")
STEP_UP_RESULT = "step_up_result"
PROCESSOR_FRAUD_AT = "processor_fraud_at"  # it means fraud, at that time, whatever the settings


class LabelFields:
    """The names under which a label may have its id and its answer. The first that is filled in counts."""

    def __init__(self, schema: Schema, settings: Settings) -> None:
        self._settings = settings
        self.ids = tuple(dict.fromkeys([settings.label_id or schema.id, schema.id]))
        self.answers = tuple(dict.fromkeys([schema.label, *VERDICT_NAMES, VERDICT_FIELD]))
        self.times = (settings.label_time,) if settings.label_time else ()

    def read_ids(self, fields: WithBlanks) -> pa.Array:
        ids = fields[self.ids[0]]
        for name in self.ids[1:]:
            ids = pc.if_else(is_blank(as_key(ids)), as_text(fields[name]), as_text(ids))
        return ids

    def read_step_up_results(self, fields: WithBlanks, rejects: Rejects) -> Array:
        if STEP_UP_RESULT not in fields:
            return np.full(fields.rows, StepUp.NONE, np.int8)
        results = labels.read_step_up_results(fields[STEP_UP_RESULT])
        rejects.add(
            results == labels.UNREADABLE, "bad_label", STEP_UP_RESULT, "is not passed, failed or abandoned"
        )
        return results

    def read_labels(self, fields: WithBlanks, has_result: Array, rejects: Rejects) -> Array:
        """What each row says, which may be nothing if it has a step-up's result.

        Rows that have no field for either are a plain list of frauds.
        """
        if not any(name in fields for name in (*self.answers, STEP_UP_RESULT)):
            return np.full(fields.rows, Label.FRAUD, np.int8)
        own_name, *verdict_names, _ = self.answers
        own = fields[own_name]
        has_own = ~is_blank(as_key(own))
        if self._settings.fraud_value:
            label = labels.read_reasons(own, self._settings)
            if_silent = np.full(fields.rows, Label.NONE, np.int8)
        else:
            if_silent = labels.read_label_column(own, self._settings)  # by `blank_labels`, where it is blank
            label = np.where(has_own, if_silent, np.int8(Label.NONE))
        rejects.add(label == labels.UNREADABLE, "bad_label", own_name)

        for name in verdict_names:
            verdict = labels.read_verdicts(fields[name])
            # A dispute may have a field of this name for some other purpose.
            is_answer = (label == Label.NONE) & ~(has_own & (verdict == labels.UNREADABLE))
            rejects.add(is_answer & (verdict == labels.UNREADABLE), "bad_label", name)
            label = np.where(is_answer, verdict, label)

        label = np.where(is_blank(as_key(fields[PROCESSOR_FRAUD_AT])), label, np.int8(Label.FRAUD))
        label = np.where(label == Label.NONE, _read_console_verdicts(fields, rejects), label)
        label = np.where((label == Label.NONE) & ~has_result, if_silent, label)
        rejects.add((label == Label.NONE) & ~has_result, "other_reason", "the record")
        return label


def _read_console_verdicts(fields: WithBlanks, rejects: Rejects) -> Array:
    words = {"": Label.NONE, **VERDICT_WORDS}
    texts = as_key(fields[VERDICT_FIELD])
    verdicts = map_distinct(texts, lambda word: words.get(word, labels.UNREADABLE), np.int8)
    rejects.add(verdicts == labels.UNREADABLE, "bad_label", VERDICT_FIELD)
    return verdicts
