"""The command that lists surges and broken feeds."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcs.errors import InputError

from ..settings import WorkerSettings
from .flags import AsJson, OfState, connected, with_settings
from .operations import PANEL
from .terminal import say, say_json

if TYPE_CHECKING:
    from streamcs.records.incidents import Incident

app = typer.Typer()


@app.command(rich_help_panel=PANEL)
@with_settings("Kafka", as_given=True)
def incidents(
    given: dict[str, Any],
    state: OfState = None,
    expected: Annotated[
        int | None,
        typer.Option(metavar="ID", help="Close this one as expected, and warn of its like no more."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the segments that surged and the feeds that broke, the open ones last."""
    from streamcs.watching import wording

    found = _in_state(state, given, expected) if state else _on_kafka(WorkerSettings.of(given), expected)
    if as_json:
        say_json(list(map(wording.as_json, found)))
    elif expected is not None:
        say(f"Incident {expected} is taken as expected.")
    elif not found:
        say("There has been no incident.")
    else:
        for incident in sorted(found, key=lambda one: one.is_open):
            _show(incident)


def _in_state(path: Path, given: dict[str, Any], expected: int | None) -> list["Incident"]:
    from streamcs.store import loading
    from streamcs.store.inbox import Inbox
    from streamcs.store.state_file import StateFile

    file = StateFile(path)
    with closing(file.open(to_write=expected is not None)) as database:

        def read() -> list["Incident"]:
            with database.reading():
                return loading.current_run(database).standing().incidents

        if expected is not None:
            _check_id(expected, read())
            Inbox(database).say_is_expected(expected)
            file.take_up_if_idle({"hash_key": given.get("hash_key")})
        return read()


def _on_kafka(settings: WorkerSettings, expected: int | None) -> list["Incident"]:
    from ..messages.findings import send_expected
    from ..messages.incidents import IncidentReader

    with connected(settings) as cluster:
        found = IncidentReader(cluster).read_all()
        if expected is not None:
            _check_id(expected, found)
            send_expected(cluster, expected)
    return found


def _check_id(id: int, known: list["Incident"]) -> None:
    if id not in [incident.id for incident in known]:
        raise InputError(f"There is no incident {id}.")


def _show(incident: "Incident") -> None:
    from streamcs.watching import wording

    say(f"Incident {incident.id}, {wording.status_of(incident)}: {wording.summary_of(incident)}")
    if incident.reaction:
        say(f"  P is at least {incident.reaction.probability:.2f}, since {incident.reaction.reason}.")
    if incident.segment and incident.is_open:
        say(f"  Drafted rule: {wording.condition_of(incident.segment)}")
        say(f"  {wording.what_the_rule_would_have_hit(incident)}")
