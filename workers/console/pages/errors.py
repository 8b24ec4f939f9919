"""What a person sees when a request cannot be served."""

from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.exceptions import HTTPException

from streamcs.errors import FormatError, InputError

from ...errors import Failure
from .visit import SignInNeeded, Visit

_ADVICE = {
    "For that: streamcs rules rollback 0": "For that, use Turn all rules off.",
    "Make it with `streamcs lists add`, or give it with --list.": "Make it first, under Lists.",
    "See: streamcs rules history": "See the history.",
    "Try the draft on a file.": "Publish it in shadow, and it is priced as it hits.",
}


def handle_errors(app: FastAPI) -> None:
    app.add_exception_handler(SignInNeeded, _send_to_sign_in)
    for kind in (InputError, Failure, FormatError):
        app.add_exception_handler(kind, _explain)
    app.add_exception_handler(HTTPException, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    for trouble in (OperationalError, InterfaceError, PoolTimeout):
        app.add_exception_handler(trouble, _do_without_the_database)


def _send_to_sign_in(request: Request, _: Exception) -> Response:
    """Afterwards the person comes back to the same page, where the browser has kept what was typed.

    A page that only asked in the background stays, and says so itself.
    """
    visit = Visit(request)
    if visit.is_from_htmx:
        return Response(status_code=401)
    is_for_a_page = request.method == "GET"
    then = f"{request.url.path}?{request.url.query}".removesuffix("?") if is_for_a_page else visit.came_from
    path = "/sign-in" if then == "/" else f"/sign-in?{urlencode({'then': then})}"
    notice = "" if is_for_a_page else "Your session has lapsed, so that was not done. What you typed is kept."
    return visit.go_to(path, notice, is_error=True)


def _explain(request: Request, error: Exception) -> Response:
    """A form's error is shown on the page that the form is on."""
    visit = Visit(request)
    message = in_the_consoles_words(str(error))
    if request.method == "POST" and not visit.is_from_htmx:
        return visit.go_to(visit.came_from, message, is_error=True)
    return _show(visit, 400 if isinstance(error, InputError) else 503, message)


def in_the_consoles_words(message: str) -> str:
    for of_the_terminal, of_a_page in _ADVICE.items():
        message = message.replace(of_the_terminal, of_a_page)
    return message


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
