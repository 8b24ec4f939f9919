"""The commands that set one ensemble against another."""

import json
from typing import Annotated

import typer

from ..errors import Failure
from ..settings import WorkerSettings
from .flags import AsJson, connected, with_settings
from .terminal import say, warn

app = typer.Typer()


@app.command()
@with_settings("Kafka")
def challenge(
    settings: WorkerSettings,
    challenger: Annotated[
        str | None, typer.Argument(help="Its trainer's site. With none, the challenge ends.")
    ] = None,
) -> None:
    """Have scorers judge every transaction with a second ensemble too. It raises no alert."""
    from ..models.catalog import Challenge
    from ..models.store import Store
    from ..operations.challenges import line_up

    with connected(settings) as cluster:
        (store := Store(cluster)).refresh()
        line_up(
            cluster, store, Challenge(leader := store.catalog.challenge(settings.site).champion, challenger)
        )
    say(f"Alerts come from {leader!r}, and {repr(challenger) if challenger else 'nothing'} is in shadow.")


@app.command()
@with_settings("Kafka")
def compare(settings: WorkerSettings, as_json: AsJson = False) -> None:
    """Show the ledger's figures beside the incumbent's and each challenger's."""
    from ..operations.challenges import comparisons
    from .summary import show_comparison

    with connected(settings) as cluster:
        found = comparisons(cluster)
    if as_json or not found:
        print(json.dumps(found) if as_json else "No transaction that a rival judged is mature yet.")
        return
    for name, figures in found.items():
        rival, _, ours = name.partition(" against ")
        show_comparison(figures, ours or "streamcs", rival if ours else "the incumbent")
        if unknown := figures["unknown_rival_alerts"]:
            warn(f"It gets no credit for {unknown:,} alerts that were blocked or have no label.")


@app.command()
@with_settings("Kafka")
def promote(settings: WorkerSettings) -> None:
    """Alert from the challenger, and put the other in shadow. Promoting again goes back."""
    from streamcs.ledger.comparison import in_a_sentence

    from ..models.catalog import Challenge
    from ..models.store import Store
    from ..operations.challenges import comparisons, line_up

    with connected(settings) as cluster:
        (store := Store(cluster)).refresh()
        if not (was := store.catalog.challenge(settings.site)).challenger:
            raise Failure("There is no challenger. Name one: streamcs models challenge SITE")
        figures = comparisons(cluster).get(was.title)
        line_up(cluster, store, Challenge(was.challenger, was.champion))
    say(
        f"Alerts now come from {was.challenger!r}, and {was.champion!r} is in shadow. To undo, promote again."
    )
    if not figures:
        say("The evidence is not enough yet: no transaction that both judged is mature.")
        return
    low, high = figures["interval"]
    verdict = "is enough" if high < 0 else "is against this change" if low > 0 else "is not enough yet"
    lead = in_a_sentence(figures, repr(was.champion), repr(was.challenger))
    say(f"The evidence {verdict}. Over {figures['transactions']:,} matured transactions, {lead}")
