"""What a person sees when a request cannot be served."""

from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from streamcs.errors import FormatError, InputError

from ...errors import Failure
from .visit import SignInNeeded, Visit


def handle_errors(app: FastAPI) -> None:
    app.add_exception_handler(SignInNeeded, _send_to_sign_in)
    for kind in (InputError, Failure, FormatError):
        app.add_exception_handler(kind, _explain)
    app.add_exception_handler(HTTPException, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(OperationalError, _do_without_the_database)


def _send_to_sign_in(request: Request, _: Exception) -> Response:
    """Afterwards the person comes back to the same page, where the browser has kept what was typed."""
    visit = Visit(request)
    is_for_a_page = request.method == "GET" and not visit.is_from_htmx
    then = f"{request.url.path}?{request.url.query}".removesuffix("?") if is_for_a_page else visit.came_from
    path = "/sign-in" if then == "/" else f"/sign-in?{urlencode({'then': then})}"
    notice = "" if is_for_a_page else "Your session has lapsed, so that was not done. What you typed is kept."
    response = visit.go_to(path, notice)
    return Response(status_code=401, headers={"HX-Redirect": path}) if visit.is_from_htmx else response


def _explain(request: Request, error: Exception) -> Response:
    """A form's error is shown on the page that the form is on."""
    visit = Visit(request)
    if request.method == "POST" and not visit.is_from_htmx:
        return visit.go_to(visit.came_from, str(error), is_error=True)
    return _show(visit, 400 if isinstance(error, InputError) else 503, str(error))


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _show(Visit(request), error.status_code, error.detail)
    return _show(Visit(request), 400, "The address or the form has a value that cannot be used.")


def _show(visit: Visit, status: int, message: str) -> Response:
    if visit.is_from_htmx:
        return visit.fragment("parts/error.html", status, message=message)
    title = HTTPStatus(status).phrase
    message = "There is no such page." if message == "Not Found" else message
    return visit.page("error.html", status, title=title.capitalize(), message=message)


def _do_without_the_database(request: Request, _: Exception) -> Response:
    return PlainTextResponse("The console's database does not answer. Go back, and try again soon.", 503)
