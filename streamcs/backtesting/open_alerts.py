"""The alerts whose labels may still be on their way when a file of chargebacks ends.

The file is silent on them, and priced by that silence they would all be losses. So they are kept apart from
the confirmed benefit, and what they will earn is estimated from their P and the delay curve. P is first
corrected by how it has held for the recent alerts, since a young stream's can be half or twice the truth.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from streamcs.columns.compiled import Array
from streamcs.columns.units import HOUR, NEVER, iso, micros
from streamcs.learning.delay import Curve
from streamcs.learning.likelihood import log_odds
from streamcs.ledger.entries import Entries
from streamcs.ledger.statement import Lines
from streamcs.policy.prices import share_of
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.settings import Settings

_COMPLETE = 0.95  # once this share of reports would have come, silence is taken for an answer
_SHIFTS = np.linspace(-3, 3, 61)  # of P, in log odds
_USUAL_SHIFT = 0.7  # the standard deviation of its prior
# The range also allows for what no report can show yet.
_DRIFT = 0.3  # how far fraud may have changed since, as a share of what is still to come
_NEVER_REPORTED = 0.15  # the most, as a share of the frauds


class _Alerts(NamedTuple):
    time: Array
    label: Array
    probability: Array
    cost: Array  # if it is honest
    more_if_fraud: Array


class _Outlook(NamedTuple):
    """What the silent alerts will earn beyond their cost."""

    expected: Array  # for each alert, and 0 for those that are not open
    deviation: float  # the standard deviation of their sum


class OpenAlerts:
    """Keeps the alerts, and estimates what those with no label yet will earn."""

    def __init__(self, settings: Settings) -> None:
        self._label_delay = micros(settings.label_delay)
        self._alerts = Counter[tuple[float, ...]]()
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
        alerts = entries[entries.alert]
        cost = -alerts.prices.gain(alerts.action, np.zeros(len(alerts)), alerts.exposure)
        if_fraud = alerts.prices.gain(alerts.action, alerts.exposure, alerts.exposure)
        probability = share_of(alerts.exposure, alerts.risk)
        columns = _Alerts(time[entries.alert], alerts.label, probability, cost, if_fraud + cost)
        for alert in zip(*(column.tolist() for column in columns), strict=True):
            self._alerts[alert] += sign

    def summary(self, curve: Curve, by_month: dict[str, Lines]) -> dict[str, Any]:
        """Nothing if the labels are complete. Otherwise the totals, and the months with their own added."""
        complete_until = self._labels_end - curve.age_at(_COMPLETE)
        if not self._has_silence or complete_until >= self._last_transaction:
            return {}
        alerts = _Alerts(*np.array(list(self._alerts.elements())).reshape(-1, len(_Alerts._fields)).T)
        is_open = (alerts.label == Label.NONE) & (alerts.time > complete_until)
        outlook = self._outlook(alerts, is_open, curve)
        month_of_alert = np.datetime_as_string(alerts.time.astype("datetime64[us]"), "M")
        months = {}
        for month, lines in by_month.items():
            rows = is_open & (month_of_alert == month)
            # The month's benefit has charged each open alert its cost, and credited it with nothing.
            months[month] = lines | {
                "open_alerts": int(rows.sum()),
                "confirmed_benefit": round(lines["benefit"] + float(alerts.cost[rows].sum()), 2),
                "estimated_benefit": round(lines["benefit"] + float(outlook.expected[rows].sum()), 2),
            }
        totals = {
            name: round(sum(lines[name] for lines in months.values()), 2)
            for name in ("open_alerts", "confirmed_benefit", "estimated_benefit")
        }
        return totals | {
            "by_month": months,
            "labels_complete_until": iso(max(complete_until, 0)),
            "estimated_interval": _interval(totals["estimated_benefit"], alerts, outlook),
        }

    def _outlook(self, alerts: _Alerts, is_open: Array, curve: Curve) -> _Outlook:
        """Each shift of P is weighed by how well it explains the labels so far."""
        age = self._labels_end - alerts.time
        completeness = np.where(alerts.label == Label.NONE, curve(age), 1.0)
        weight = _say_in_the_shift(alerts, age, curve)
        scores = log_odds(alerts.probability)
        gain = alerts.more_if_fraud * is_open

        def fit(shift: float) -> float:
            reported = expit(scores + shift) * completeness
            likelihood = np.where(alerts.label == Label.FRAUD, reported, 1 - reported)
            return float(weight @ np.log(likelihood) - (shift / _USUAL_SHIFT) ** 2 / 2)

        expected = np.zeros(len(gain))
        mean_square = 0.0
        for shift, belief in zip(_SHIFTS, softmax([fit(shift) for shift in _SHIFTS]), strict=True):
            p = expit(scores + shift)
            if_silent = p * (1 - completeness) / (1 - p * completeness)
            expected += belief * if_silent * gain
            mean_square += belief * ((if_silent @ gain) ** 2 + (if_silent * (1 - if_silent)) @ gain**2)
        variance = mean_square - expected.sum() ** 2 + (_DRIFT * expected.sum()) ** 2
        return _Outlook(expected, float(np.sqrt(max(variance, 0))))


def _say_in_the_shift(alerts: _Alerts, age: Array, curve: Curve) -> Array:
    """Large and recent alerts count for more. Together, they count for no more than their number."""
    money = np.sqrt(alerts.more_if_fraud.clip(0))
    recency = 0.5 ** (age / max(curve.age_at(0.5), HOUR))
    return np.asarray(recency * money * money.sum() / max(money @ money, 1e-9))


def _interval(estimate: float, alerts: _Alerts, outlook: _Outlook) -> list[float]:
    """Two standard deviations each way, but not below what is known, and more for frauds never reported."""
    to_come = float(outlook.expected.sum())
    fraud_money = float(alerts.more_if_fraud[alerts.label == Label.FRAUD].sum()) + to_come
    never_reported = fraud_money * _NEVER_REPORTED / (1 - _NEVER_REPORTED)
    low = estimate - min(2 * outlook.deviation, to_come)
    high = estimate + float(np.hypot(2 * outlook.deviation, never_reported))
    return [round(low, 2), round(high, 2)]
