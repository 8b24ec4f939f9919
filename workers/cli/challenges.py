"""The commands that set a challenger against the champion, the ensemble that raises the alerts."""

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
    """Have scorers score every transaction with a second ensemble too. It raises no alert."""
    from ..models.catalog import Challenge
    from ..models.store import Store
    from ..operations.challenges import set_challenge

    with connected(settings) as cluster:
        store = Store(cluster)
        store.refresh()
        champion = store.catalog.challenge(settings.site).champion
        set_challenge(cluster, store, Challenge(champion, challenger))
    in_shadow = repr(challenger) if challenger else "nothing"
    say(f"Alerts come from {champion!r}, and {in_shadow} is in shadow.")


@app.command()
@with_settings("Kafka")
def compare(settings: WorkerSettings, as_json: AsJson = False) -> None:
    """Show the ledger's figures beside the incumbent's and each challenger's."""
    from ..operations.challenges import comparisons
    from .summary import show_comparison

    with connected(settings) as cluster:
        found = comparisons(cluster)
    if as_json:
        print(json.dumps(found))
        return
    if not found:
        say("No transaction that a rival judged is mature yet.")
    for title, figures in found.items():
        challenger, _, champion = title.partition(" against ")
        if champion:
            show_comparison(figures, champion, challenger)
        else:
            show_comparison(figures, "streamcs", "the incumbent")
        unknown = figures["unknown_rival_alerts"]
        if unknown:
            warn(f"It gets no credit for {unknown:,} alerts that were blocked or have no label.")


@app.command()
@with_settings("Kafka")
def promote(settings: WorkerSettings) -> None:
    """Alert from the challenger, and put the champion in shadow. Promoting again goes back."""
    from streamcs.ledger.comparison import in_a_sentence

    from ..models.catalog import Challenge
    from ..models.store import Store
    from ..operations.challenges import comparisons, set_challenge

    with connected(settings) as cluster:
        store = Store(cluster)
        store.refresh()
        before = store.catalog.challenge(settings.site)
        if not before.challenger:
            raise Failure("There is no challenger. Name one: streamcs models challenge SITE")
        figures = comparisons(cluster).get(before.title)
        set_challenge(cluster, store, Challenge(champion=before.challenger, challenger=before.champion))
    promoted = repr(before.challenger)
    demoted = repr(before.champion)
    say(f"Alerts now come from {promoted}, and {demoted} is in shadow. To undo, promote again.")
    if not figures:
        say("The evidence is not enough yet: no transaction that both judged is mature.")
        return
    lowest_lead, highest_lead = figures["interval"]  # of the former champion
    if highest_lead < 0:
        conclusion = "is enough"
    elif lowest_lead > 0:
        conclusion = "is against this change"
    else:
        conclusion = "is not enough yet"
    lead = in_a_sentence(figures, demoted, promoted)
    say(f"The evidence {conclusion}. Over {figures['transactions']:,} matured transactions, {lead}")
