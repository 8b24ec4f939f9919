"""The alerts whose labels may still be on their way when a file of chargebacks ends.

The file is silent on them, and priced by that silence they would all be losses. So they are kept apart from
the confirmed benefit, and what they will earn is estimated from their P and the delay curve.
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, iso, micros
from streamcs.learning.delay import Curve
from streamcs.ledger.entries import Entries
from streamcs.ledger.statement import Lines
from streamcs.policy.prices import share_of
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.settings import Settings

_COMPLETE = 0.95  # once this share of reports would have come, silence is taken for an answer


class _SilentAlert(NamedTuple):
    time: int
    probability: float
    cost: float  # if it is honest
    more_if_fraud: float


class OpenAlerts:
    """Keeps the alerts that have no label yet, and estimates what they will earn."""

    def __init__(self, settings: Settings) -> None:
        self._label_delay = micros(settings.label_delay)
        self._silent = Counter[_SilentAlert]()
        self._last_transaction = -NEVER
        self._labels_end = -NEVER  # the latest time that the file knows of
        self._has_silence = False

    def add(self, transactions: Transactions, scored_at: Array) -> None:
        self._last_transaction = int(scored_at[-1])
        is_labelled = transactions.label != Label.NONE
        label_times = transactions.having(time=scored_at).label_due(self._label_delay)[is_labelled]
        self._labels_end = max(self._labels_end, self._last_transaction, int(label_times.max(initial=-NEVER)))
        self._has_silence |= not is_labelled.all()

    def post(self, entries: Entries, time: Array, sign: int) -> None:
        is_silent = entries.alert & (entries.label == Label.NONE)
        silent = entries[is_silent]
        cost = -silent.gain_of(silent.action)
        if_fraud = silent.prices.gain(silent.action, silent.exposure, silent.exposure)
        columns = (time[is_silent], share_of(silent.exposure, silent.risk), cost, if_fraud + cost)
        for alert in map(_SilentAlert, *(column.tolist() for column in columns)):
            self._silent[alert] += sign

    def summary(self, curve: Curve, by_month: dict[str, Lines]) -> dict[str, Any]:
        """Nothing if the labels are complete. Otherwise the totals, and the months with their own added."""
        complete_until = self._labels_end - curve.age_at(_COMPLETE)
        if not self._has_silence or complete_until >= self._last_transaction:
            return {}
        open_alerts = defaultdict[str, list[_SilentAlert]](list)
        for alert in self._silent.elements():
            if alert.time > complete_until:
                open_alerts[iso(alert.time)[:7]].append(alert)
        months = dict(by_month)
        for month, lines in by_month.items():
            months[month] = lines | self._month(lines["benefit"], open_alerts[month], curve)
        totals = {
            name: round(sum(lines[name] for lines in months.values()), 2)
            for name in ("open_alerts", "confirmed_benefit", "estimated_benefit")
        }
        return totals | {"by_month": months, "labels_complete_until": iso(max(complete_until, 0))}

    def _month(self, benefit: float, alerts: list[_SilentAlert], curve: Curve) -> Lines:
        """`benefit` has charged each open alert its cost, and credited it with nothing."""
        return {
            "open_alerts": len(alerts),
            "confirmed_benefit": round(benefit + sum(alert.cost for alert in alerts), 2),
            "estimated_benefit": round(benefit + sum(self._expected(alert, curve) for alert in alerts), 2),
        }

    def _expected(self, alert: _SilentAlert, curve: Curve) -> float:
        """What to expect of it beyond its cost, given that there has been no report so far."""
        completeness = float(curve(np.array(self._labels_end - alert.time)))
        fraud_chance = (
            alert.probability * (1 - completeness) / max(1 - alert.probability * completeness, 1e-9)
        )
        return fraud_chance * alert.more_if_fraud
