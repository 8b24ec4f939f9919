"""What the processors have reported: the card networks' ratios, and the events that match no payment."""

from collections import Counter

from fastapi import APIRouter, Response

from streamcs.columns.units import DAY

from ...processors.events import EventKind
from ...timing import wall_time
from ..ratios import Month, ratios_in
from ..storage import disputes
from .periods import date_of
from .visit import ByViewer

router = APIRouter()
_UNMATCHED_SHOWN = 50
_KINDS = {
    EventKind.FRAUD_REPORT: "Issuer's fraud report",
    EventKind.FRAUD_DISPUTE: "Fraud dispute",
    EventKind.FRAUD_INQUIRY: "Inquiry into fraud",
    EventKind.FRAUD_REFUND: "Refund for fraud",
    EventKind.OTHER_DISPUTE: "Other dispute",
}


@router.get("/disputes")
def show(visit: ByViewer) -> Response:
    with visit.database.reading() as connection:
        reports = disputes.reports(connection)
        paid = disputes.PAYMENTS_BY_DAY.get(connection)
    now = wall_time()
    this_month = Month.of(now // DAY)
    limits = visit.console.settings.ratio_limits
    recent = [one for one in reports if one.event.at // DAY >= this_month.before.first]
    return visit.page(
        "disputes.html",
        months={
            date_of(month.first): ratios_in(month, now, reports, paid, limits)
            for month in (this_month, this_month.before)
        },
        kinds=_KINDS,
        fates=Counter((one.event.kind, one.fate) for one in recent),
        has_any=bool(reports),
        unmatched=[one.event for one in reports if one.paid_at is None][:_UNMATCHED_SHOWN],
    )
