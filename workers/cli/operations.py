"""The commands for whoever is on call."""

from collections import Counter
from contextlib import ExitStack
from typing import Annotated

import typer

from ..settings import WorkerSettings
from .flags import OfState, connected, with_settings
from .terminal import complain, say, show_table, warn

PANEL = "Look after it"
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
    only_print: Annotated[
        bool, typer.Option("--print", help="Only print Kafka's own commands for them. Needs no broker.")
    ] = False,
) -> None:
    """Create the missing topics, and report existing ones whose settings are wrong."""
    from ..kafka.provisioning import as_command, create_topics, definitions
    from ..kafka.topic_checks import durability_problems, topic_problems
    from ..operations.record_checks import keying_advice

    if only_print:
        for name, definition in definitions(settings, partitions, replicas).items():
            print(as_command(name, definition))
        return
    with connected(settings) as cluster:
        created = create_topics(cluster, partitions, replicas)
        say(f"Created {', '.join(created)}." if created else "Every topic exists.")
        problems = list(topic_problems(cluster))
        risks = [*durability_problems(cluster), *keying_advice(cluster)]
    for risk in risks:
        warn(risk)
    for problem in problems:
        complain(problem)
    raise typer.Exit(bool(problems))


@app.command(rich_help_panel=PANEL)
@with_settings("Kafka", "Security")
def doctor(settings: WorkerSettings, state: OfState = None) -> None:
    """Check the broker, the topics, the workers and some live records, or a state, and say what to fix."""
    from ..operations.doctor import examine
    from ..operations.state_doctor import examine_state

    levels = set()
    with ExitStack() as stack:
        if state:
            findings = examine_state(state, settings.hash_key)
        else:
            findings = examine(stack.enter_context(connected(settings)))
        for level, text in findings:
            say(f"{level.upper():<5}{text}")
            levels.add(level)
    raise typer.Exit("fix" in levels)


@dead_letters.command("list")
@with_settings("Kafka")
def list_dead_letters(
    settings: WorkerSettings,
    reason: Annotated[str | None, typer.Option(help="List each record with this reason.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each dead letter, bytes included.")] = False,
) -> None:
    """Count the dead letters by reason, or list those of one reason."""
    from ..operations.dead_letters import read_dead_letters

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
    from ..operations.dead_letters import resend

    with connected(settings) as cluster:
        sent, skipped = resend(cluster, reason)
    left = f" Left {skipped:,} that are empty, cut short or from another topic." if skipped else ""
    say(f"Sent {sent:,} again.{left}")
