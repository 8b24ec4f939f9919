"""A DataFrame or a list of dicts, on its way through the intake."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from streamcs.intake.intake import Checked, Intake
from streamcs.progress import Progress
from streamcs.reading.files.sheet import Sheet
from streamcs.reading.files.source import FRAME, Spellings
from streamcs.reading.files.tables import batch_of_dicts, flat_fields, table_of
from streamcs.reading.inference.column_roles import FileColumns
from streamcs.reading.inference.complete_settings import complete_settings
from streamcs.reading.inference.sample import Sample, chosen, take_sample
from streamcs.reading.values.text import as_text
from streamcs.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

_DICTS = "the payments"


class Frame:
    """The fields of one transaction or more. `index` has the name by which the caller knows each row."""

    def __init__(self, batch: pa.RecordBatch, index: "range | pd.Index", name: str) -> None:
        self.index = index
        self._name = name
        self._sheet = Sheet(name, flat_fields(batch), np.arange(len(index)))

    @classmethod
    def of_dataframe(cls, frame: "pd.DataFrame") -> Self:
        (batch,) = table_of(frame).combine_chunks().to_batches()
        return cls(batch, frame.index, FRAME)

    @classmethod
    def of_dicts(cls, payments: Sequence[Mapping[str, Any]]) -> Self:
        """As in JSON, a field that is left out is blank."""
        return cls(batch_of_dicts(payments), range(len(payments)), _DICTS)

    def __len__(self) -> int:
        return len(self.index)

    def sample(self, settings: Settings) -> Sample:
        return take_sample(chosen([self._sheet], settings))

    def completed_settings(self, given: Settings, progress: Progress) -> Settings:
        """The settings for this frame and all that follow it, with what was left open detected from it."""
        sheets = chosen([self._sheet], given)
        findings = complete_settings(self.sample(given), given, needs_label=False, sheets=sheets)
        findings.tell(progress)
        return findings.settings

    def checked(self, intake: Intake, rows_before: int) -> Checked:
        """The frame's transactions and rejects.

        Its rows are numbered from `rows_before + 1`. They are labelled if the settings have a label.
        """
        fields = Spellings([*intake.fields, intake.schema.label]).respell(self._sheet.fields)
        intake.check_columns({self._name: FileColumns(set(fields), is_sparse=self._name == _DICTS)})
        if not intake.settings.id:
            fields.pop(intake.schema.id, None)
        row_numbers = rows_before + 1 + np.arange(len(self._sheet))
        return intake.transactions(fields, row_numbers, labelled=intake.settings.label is not None)

    def ids(self, intake: Intake, rows: list[int]) -> list[str | None]:
        """The ids that these rows were given, if there is an id column."""
        fields = Spellings([intake.schema.id]).respell(self._sheet.fields)
        if not intake.settings.id:
            return [None] * len(rows)
        return list(as_text(fields[intake.schema.id].take(rows)).to_pylist())
