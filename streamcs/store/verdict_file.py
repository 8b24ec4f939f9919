"""The file beside a state in which the console leaves its verdicts, for whoever loads that state next.

It has the latest verdict on each id, and a load applies those that the state's cases lack. So each counts
once, however often the state is loaded, and also after `streamcs undo` or a new backtest.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from streamcs.columns.container import Format
from streamcs.errors import FormatError, InputError
from streamcs.output import create
from streamcs.records.standing_label import Verdict

VERDICTS = Format("file of verdicts", 1, type(None))


class VerdictFile:
    def __init__(self, state: Path) -> None:
        real_path = state.resolve()
        self.path = real_path.with_name(f"{real_path.name}.verdicts")

    def read(self) -> dict[int, int]:
        """Each `Verdict`, by the hash of its id."""
        try:
            _, arrays = VERDICTS.unpack(self.path.read_bytes())
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        except FormatError as error:
            raise InputError(f"Cannot use {self.path}: {error}.") from None
        return dict(zip(arrays["id_hash"].tolist(), arrays["verdict"].tolist(), strict=True))

    def update(self, verdicts: Mapping[int, Verdict]) -> None:
        """The file is replaced whole or not at all."""
        latest = self.read() | dict(verdicts)
        arrays = {
            "id_hash": np.fromiter(latest, np.uint64),
            "verdict": np.fromiter(latest.values(), np.int8),
        }
        with create(self.path, "wb") as file:
            file.write(VERDICTS.pack(None, arrays))
