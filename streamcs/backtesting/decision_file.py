"""The CSV file with a row for every decision."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamcs.columns.batches import Decisions, Outcome, Transactions
from streamcs.ensemble.ensemble import Ensemble
from streamcs.output import FORMULA, create, inert
from streamcs.reading.values.text import MASK
from streamcs.rules.hits import deciding_rules
from streamcs.schema import is_masked
from streamcs.settings import Settings

_OUTCOMES = pa.array([outcome.name.lower() for outcome in Outcome])
_OWN = ("id", "time", "amount", "probability", "risk", "threshold", "alert", "outcome", "ensemble")


class DecisionFile:
    def __init__(self, path: Path, settings: Settings, has_rules: bool) -> None:
        create(path).close()
        self._file, self._settings = path.open("wb"), settings
        self._has_rules = has_rules
        own = [*_OWN, *["rule", "rules_hit"] * has_rules, *["chance"] * bool(settings.hold_out)]
        passed = (f"fields.{name}" if name in own else inert(name) for name in settings.pass_through)
        self._names = [*own, *passed]

    def write(self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble) -> None:
        rows = len(decisions)
        passed = [
            pa.repeat(MASK, rows)
            if is_masked(name, self._settings)
            else _inert(transactions.source.field(name))
            for name in self._settings.pass_through
        ]
        columns = [
            _inert(decisions.id),
            pa.array(decisions.time, pa.timestamp("us")),
            decisions.amount,
            decisions.probability,
            decisions.risk,
            decisions.threshold,
            decisions.alert.astype("i1"),
            _OUTCOMES.take(decisions.outcome),
            pa.repeat(ensemble.version, rows),
        ]
        if self._has_rules:
            hit = pa.ListArray.from_arrays(decisions.hits.offsets, decisions.hits.values.field("rule"))
            columns += [
                _inert(pa.array(deciding_rules(decisions), pa.string())),
                _inert(pc.binary_join(hit, "; ")),
            ]
        columns += [decisions.chance] * bool(self._settings.hold_out)
        options = pyarrow.csv.WriteOptions(include_header=not self._file.tell())
        pyarrow.csv.write_csv(pa.table([*columns, *passed], self._names), self._file, options)

    def close(self) -> None:
        self._file.close()


def _inert(texts: pa.StringArray) -> pa.StringArray:
    return pc.replace_substring_regex(texts, f"(?s){FORMULA}", r"'\0")
