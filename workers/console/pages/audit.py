"""The audit trail, as a page and as a CSV file."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from streamcs.columns.units import iso

from ..storage import audit
from ..storage.database import Database
from .spreadsheets import as_a_cell, as_csv
from .visit import ByAuditor, Count

router = APIRouter()
_ON_A_PAGE = 50
_EXPORTED_AT_ONCE = 5_000
Person = Annotated[str, Query(max_length=200)]


@router.get("/audit")
def show(visit: ByAuditor, person: Person = "", before: Count | None = None) -> Response:
    with visit.database.reading() as connection:
        entries = audit.latest(connection, _ON_A_PAGE + 1, before, person)
    return visit.page(
        "audit.html", entries=entries[:_ON_A_PAGE], has_more=len(entries) > _ON_A_PAGE, person=person
    )


@router.get("/audit.csv")
def export(visit: ByAuditor, person: Person = "") -> Response:
    with visit.database.writing() as connection:
        audit.record(connection, visit.person.name, "audit trail exported", person)
    headers = {"Content-Disposition": 'attachment; filename="audit-trail.csv"'}
    return StreamingResponse(_pieces(visit.database, person), media_type="text/csv", headers=headers)


def _pieces(database: Database, person: str) -> Iterator[str]:
    """The newest first. The byte order mark tells a spreadsheet that this is UTF-8."""
    yield "\N{BYTE ORDER MARK}" + as_csv([audit.Entry._fields])
    before = None
    while True:
        with database.reading() as connection:
            entries = audit.latest(connection, _EXPORTED_AT_ONCE, before, person)
        if not entries:
            return
        yield as_csv(map(_as_row, entries))
        before = entries[-1].number


def _as_row(entry: audit.Entry) -> list[str]:
    texts = (entry.person, entry.event, entry.subject, entry.detail)
    return [str(entry.number), iso(entry.at), *map(as_a_cell, texts)]
