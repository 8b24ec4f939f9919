"""The queue: the open cases, and taking the next one."""

from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Response
from pydantic import BeforeValidator
from sqlalchemy import Connection

from streamcs.columns.units import MINUTE

from ...timing import wall_time
from ..storage import queue
from ..storage.index_progress import PROGRESS
from ..storage.keys import rule_key
from ..storage.queue import Filters, Queue
from ..storage.readings import PUBLISHED
from ..storage.review_cases import BACKLOG
from .visit import ByAnalyst, ByViewer, Count, Hash, Visit
from .wording import in_url

router = APIRouter()
CASES_ON_A_PAGE = 25
_MOST_PASSED_OVER = 30
_SKIPPED_FOR = 5 * MINUTE
Limit = Annotated[float, BeforeValidator(lambda text: text or 0), Query(ge=0, le=1e9)]  # blank is none


@router.get("/")
def show(
    visit: ByViewer,
    order: Literal["risk", "oldest", "newest"] = "risk",
    least_risk: Limit = 0,
    within_hours: Limit = 0,
    raised_by: Annotated[str, Query(max_length=100)] = "",
    show: Literal["all", "free", "mine"] = "all",
    skip: Count = 0,
) -> Response:
    filters = Filters(order, least_risk, within_hours, raised_by, show)
    if not visit.request.query_params.keys() & vars(filters).keys():
        filters = Filters(**visit.request.session.get("filters", {}))
    elif not visit.is_from_htmx:
        visit.request.session["filters"] = asdict(filters)  # the next case is taken from the same ones
    with visit.database.reading() as connection:
        chosen = _queue(visit, connection, filters)
        cases = chosen.cases(CASES_ON_A_PAGE + 1, skip)
        count = chosen.count() if filters.are_set else BACKLOG.get(connection).cases
        rules = PUBLISHED.get(connection).rules
    return visit.page(
        "queue.html",
        cases=cases[:CASES_ON_A_PAGE],
        has_more=len(cases) > CASES_ON_A_PAGE,
        count=count,
        is_count_cut=filters.are_set and count > queue.MOST_COUNTED,
        filters=filters,
        rules=rules,
        skip=skip,
        page_size=CASES_ON_A_PAGE,
    )


@router.post("/queue/next")
def take_next(visit: ByAnalyst, passing_over: Annotated[Hash | None, Form()] = None) -> Response:
    if passing_over is not None:
        skipped = [*_skipped(visit), (passing_over, wall_time())]
        visit.request.session["skipped"] = skipped[-_MOST_PASSED_OVER:]
    path = path_of_next_case(visit)
    return visit.go_to(path) if path else visit.go_to("/", "There is no case to take.")


@router.post("/queue/give-back")
def give_back(visit: ByAnalyst) -> Response:
    with visit.database.writing() as connection:
        queue.give_back(connection, visit.person.name)
    return visit.go_to("/")


def path_of_next_case(visit: Visit) -> str | None:
    """Reserve the next case for this person, and return its page."""
    session = visit.request.session
    filters = Filters(**session.get("filters", {}) | {"show": "all"})
    with visit.database.writing() as connection:
        chosen = _queue(visit, connection, filters)
        case = chosen.take_next([key for key, _ in _skipped(visit)])
    return f"/payments/{in_url(case.id_hash)}" if case else None


def _queue(visit: Visit, connection: Connection, filters: Filters) -> Queue:
    its_key = rule_key(visit.source.schema, filters.raised_by)
    return Queue(connection, visit.person.name, filters, PROGRESS.get(connection).now, its_key)


def _skipped(visit: Visit) -> list[tuple[int, int]]:
    """The cases that this person has lately passed over, and when."""
    return [
        (key, at) for key, at in visit.request.session.get("skipped", []) if at > wall_time() - _SKIPPED_FOR
    ]
