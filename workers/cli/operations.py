"""The commands for whoever is on call."""

from collections import Counter
from typing import Annotated

import typer

from streamcs.errors import listed
from workers.cli.flags import AsJson, connected, with_settings
from workers.cli.terminal import complain, say, show_table, warn
from workers.errors import Failure
from workers.settings import WorkerSettings

PANEL = "Look after it"
_DECISION = (
    "{id} at {time}: {outcome}. P {probability:.4f} × {amount:,.2f} gives a risk of {risk:,.2f}.\n"
    "Scored at {scored_at} by {ensemble}, against a threshold of {threshold:,.2f}."
)
app = typer.Typer()
topics = typer.Typer(help="Create and check the topics.", no_args_is_help=True)
dead_letters = typer.Typer(
    help="List the records that could not be used, and send them again.", no_args_is_help=True
)


@topics.command()
@with_settings("Kafka", "Security")
def create(
    settings: WorkerSettings,
    partitions: Annotated[int, typer.Option(min=1, help="Of a new transactions topic.")] = 6,
    replicas: Annotated[
        int | None, typer.Option(min=1, help="Default: 3, or every broker if there are fewer.")
    ] = None,
) -> None:
    """Create the missing topics, and report existing ones whose settings are wrong."""
    from workers.kafka.provisioning import create_topics, durability_problems, topic_problems
    from workers.operations.doctor import keying_advice

    with connected(settings) as cluster:
        created = create_topics(cluster, partitions, replicas)
        say(f"Created {', '.join(created)}." if created else "Every topic exists.")
        problems, risks = (
            list(topic_problems(cluster)),
            [*durability_problems(cluster), *keying_advice(cluster)],
        )
    for risk in risks:
        warn(risk)
    for problem in problems:
        complain(problem)
    raise typer.Exit(bool(problems))


@app.command(rich_help_panel=PANEL)
@with_settings("Kafka", "Security")
def doctor(settings: WorkerSettings) -> None:
    """Check the broker, the topics, the settings and some live records, and say what to fix."""
    from workers.operations.doctor import examine

    levels = set()
    with connected(settings) as cluster:
        for level, text in examine(cluster):
            say(f"{level.upper():<5}{text}")
            levels.add(level)
    raise typer.Exit("fix" in levels)


@app.command(rich_help_panel=PANEL)
@with_settings("Kafka")
def explain(
    settings: WorkerSettings,
    transaction: Annotated[str, typer.Argument(metavar="ID", help="The transaction's id.")],
    as_json: AsJson = False,
) -> None:
    """Show a past decision, its reasons and the members that made it."""
    from workers.messages.alerts import encode
    from workers.operations.explain import decisions_of

    with connected(settings) as cluster:
        decisions = list(decisions_of(cluster, transaction))
    if not decisions:
        raise Failure(f"{cluster.topics.decisions} holds no decision with that id.")
    for decision in decisions:
        if as_json:
            print(encode(decision).decode())
            continue
        say(_DECISION.format_map(decision))
        if decision["rules_hit"]:
            version, hit = decision["rules_version"], listed(decision["rules_hit"])
            by = f"the rule {decision['rule']!r}" if "rule" in decision else "the model"
            say(f"Decided by {by}. Of version {version}, it hit {hit}.")
        if decision["members"]:
            show_table(("Member", "P"), ((name, f"{p:.4f}") for name, p in decision["members"].items()))
            shares = [("baseline", decision["baseline"])]
            shares += [(reason["text"], reason["contribution"]) for reason in decision["reasons"]]
            shares += [("everything else", decision["remainder"])]
            show_table(("Reason", "Share of P"), ((text, f"{share:+.4f}") for text, share in shares))


@dead_letters.command("list")
@with_settings("Kafka")
def list_dead_letters(
    settings: WorkerSettings,
    reason: Annotated[str | None, typer.Option(help="List each record with this reason.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each dead letter, bytes included.")] = False,
) -> None:
    """Count the dead letters by reason, or list those of one reason."""
    from workers.operations.dead_letters import read_dead_letters

    counts = Counter[tuple[str, str]]()
    with connected(settings) as cluster:
        for record, letter in read_dead_letters(cluster, reason):
            counts[letter.reason, letter.detail] += 1
            if as_json:
                print((record.value or b"").decode())
            elif reason:
                say(f"{letter.topic}[{letter.partition}] offset {letter.offset}: {letter.detail}")
    if not as_json and not counts:
        say("There are no dead letters.")
    elif not as_json and not reason:
        rows = [(*key, f"{count:,}") for key, count in counts.most_common()]
        show_table(("Reason", "Detail", "Records"), rows, left=2)


@dead_letters.command()
@with_settings("Kafka")
def resend(
    settings: WorkerSettings, reason: Annotated[str, typer.Option(help="Which ones to send.")]
) -> None:
    """After a fix, send dead letters back to their topic. Each is sent once."""
    from workers.operations.dead_letters import resend

    with connected(settings) as cluster:
        sent, skipped = resend(cluster, reason)
    left = f" Left {skipped:,} that are empty, cut short or from another topic." if skipped else ""
    say(f"Sent {sent:,} again.{left}")
