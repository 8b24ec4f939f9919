"""Works out what people are told of a surge, from the samples."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, HOUR, MINUTE
from streamcs.records.incidents import Figures, Incident
from streamcs.records.labels import Label
from streamcs.watching.sample import Sample
from streamcs.watching.traits import Segment

_PERIODS = (MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY)
_MOST_PERIODS = 48
_WEEKS_BEFORE = 28 * DAY


def figures_of(
    incident: Incident, segment: Segment, sample: Sample, reports: Sample, reported: Array
) -> Figures:
    """`reported` are the rows of `reports` that are on the segment's payments since it began."""
    payments = sample.payments
    start = sample.row_of(incident.pace.first_row)
    end = sample.size if incident.closed is None else sample.row_at(incident.closed + 1)
    rows = sample.rows_in(segment)
    own = rows[(rows >= start) & (rows < end)]
    if not len(own):
        return incident.figures

    weight = payments.weight[own].astype(float)
    is_estimate = bool((weight > 1).any()) or len(own) < incident.payments
    money = payments.amount[own] * weight * (incident.payments / weight.sum() if is_estimate else 1)
    frauds = weight @ (payments.label[own] == Label.FRAUD)
    if len(reported):
        frauds = reports.payments.weight[reported] @ (
            reports.payments.time[reported] <= payments.time[own[-1]]
        )
    earliest = sample.row_at(incident.since - _WEEKS_BEFORE)
    earlier = rows[(rows >= earliest) & (rows < start)]
    earlier = earlier[payments.label[earlier] != Label.FRAUD]
    traffic = payments.number.item(end - 1) + 1 - incident.pace.first_row
    return Figures(
        usual=incident.pace.usual_share * max(0, traffic - incident.payments),
        amount=float(money.sum()),
        stopped_amount=float(money @ payments.is_alert[own]),
        frauds=round(float(frauds)),
        legitimate=round(weight @ (payments.label[own] == Label.LEGITIMATE)),
        earlier=round(float(payments.weight[earlier].sum())),
        earlier_amount=float(payments.weight[earlier] @ payments.amount[earlier]),
        earlier_days=round((incident.since - payments.at.item(earliest)) / DAY),
        is_estimate=is_estimate,
        chart=_chart(incident, sample, rows, until=payments.at.item(end - 1)),
    )


def _chart(
    incident: Incident, sample: Sample, rows: Array, until: int
) -> tuple[tuple[int, float, float], ...]:
    """The segment's payments in each period, from as long before the surge as it has lasted."""
    payments = sample.payments
    span = 2 * (until - incident.since)
    period = next((period for period in _PERIODS if span <= _MOST_PERIODS * period), DAY)
    periods = int(np.clip(span // period + 2, 12, _MOST_PERIODS))
    edges = (until // period + 1 - np.arange(periods, -1, -1)) * period
    first_rows = sample.rows_at(edges)
    numbers = np.append(payments.number[: sample.size], sample.given)
    traffic = np.diff(numbers[first_rows])
    its_own = np.diff(np.append(0, np.cumsum(payments.weight[rows]))[np.searchsorted(rows, first_rows)])
    usual = incident.pace.usual_share * np.maximum(traffic - its_own, 0)
    return tuple(zip(edges[:-1].tolist(), its_own.round().tolist(), usual.round(2).tolist(), strict=True))
