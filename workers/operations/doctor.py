"""Checks a deployment's topics, workers, models, rules and live records, and says what to fix."""

import time
from collections.abc import Iterator

from streamcs.errors import FormatError, InputError
from streamcs.intake.masks import Masks
from streamcs.records.incidents import Incident
from streamcs.rules.rule_file import RuleFile
from streamcs.schema import Schema
from streamcs.watching.wording import summary_of

from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.group import count_members
from ..kafka.position_copies import PositionCopies
from ..kafka.reader import Reader
from ..kafka.topic_checks import durability_problems, topic_problems
from ..messages.heartbeats import SILENT_AFTER_SECONDS, HeartbeatWatch
from ..messages.incidents import IncidentReader
from ..models.store import Store
from ..rules.change_log import ChangeLog
from ..rules.editor import Editor
from .findings import Finding, fix, note, ok
from .record_checks import check_records


def examine(cluster: Cluster) -> Iterator[Finding]:
    """Each finding as soon as it is made. A check that cannot be made is itself something to fix."""
    topics = cluster.topics
    existing = set(cluster.admin.list_topics())
    yield ok(f"Kafka answers at {', '.join(cluster.settings.brokers)}.")
    problems = [*topic_problems(cluster), *durability_problems(cluster)]
    yield from map(fix, problems)
    if not problems:
        yield ok("The topics exist, with the right settings.")
    schema = Schema.of(cluster.settings)
    if not schema.numbers and not schema.categories:
        yield note("No numbers or categories are set, so other fields are not used. Run: streamcs init")

    checks = []
    if {topics.checkpoints, topics.models, topics.rules, topics.answers} <= existing:
        checks += [_check_what_is_stored(cluster), _check_workers(cluster)]
    if topics.incidents in existing:
        checks.append(_check_incidents_on_topic(cluster))
    if topics.incoming in existing:
        checks.append(check_records(cluster))
    for check in checks:
        try:
            yield from check
        except (Failure, InputError) as error:
            yield fix(str(error))


def _check_what_is_stored(cluster: Cluster) -> Iterator[Finding]:
    features = FeatureSets(cluster)
    yield from _check_hash_key(cluster, features.schema)
    yield from _check_members(cluster, features)
    yield from check_rules(Editor(cluster))


def _check_hash_key(cluster: Cluster, schema: Schema) -> Iterator[Finding]:
    """A deployment has no key only if it, or what it began from, was made by an earlier release."""
    if cluster.settings.hash_key:
        return
    remedy = "A new deployment gets a key: seed a new prefix, or run `streamcs seed --start-over`."
    for entity in schema.entities:
        for name in entity:
            if Masks(cluster.settings).is_sensitive(name):
                yield fix(f"{name!r} is sensitive, but its hashes have no key and can be guessed. {remedy}")
                return
    yield note(f"The hashes have no key, so a hashed card number could be guessed. {remedy}")


def _check_members(cluster: Cluster, features: FeatureSets) -> Iterator[Finding]:
    store = Store(cluster)
    store.refresh()
    champion = store.catalog.challenge(cluster.settings.site).champion
    for site in dict.fromkeys([champion, *cluster.settings.trusted_sites]):
        manifest = store.catalog.in_use(site)
        if not manifest:
            yield note(f"The site {site!r} has no member yet. Start a trainer, or run: streamcs seed FILE")
            continue
        try:
            for member in store.members(manifest).values():
                features.fitted(member)
            yield ok(f"The ensemble {manifest.version} loads, and fits these settings.")
        except FormatError as error:
            yield fix(f"The ensemble {manifest.version} would be refused: {error}.")
        if site in store.catalog.pins:
            yield note(f"{manifest.version} is pinned. To follow the trainer again: streamcs models resume")


def check_rules(editor: ChangeLog) -> Iterator[Finding]:
    for version, change in enumerate(editor.history, 1):
        if isinstance(change, FormatError):
            yield note(f"Scorers skip the rules' version {version}: {change}.")
    if editor.published.text:
        mistakes: list[str] = []
        rulebook = editor.rulebook(RuleFile("the rules", editor.published.text), mistakes)
        for mistake in mistakes:
            yield fix(f"Scorers refuse the {mistake}")
        yield ok(f"{len(rulebook.rules)} published rules fit these settings.")


def _check_incidents_on_topic(cluster: Cluster) -> Iterator[Finding]:
    yield from check_incidents(IncidentReader(cluster).read_all())


def check_incidents(incidents: list[Incident]) -> Iterator[Finding]:
    """A surge may be a launch, so only a broken feed is something to fix."""
    still_open = [incident for incident in incidents if incident.is_open]
    for incident in still_open:
        text = f"Incident {incident.id} is open: {summary_of(incident)}"
        yield note(text) if incident.segment else fix(text)
    if not still_open:
        yield ok("No incident is open.")


def _check_workers(cluster: Cluster) -> Iterator[Finding]:
    """A worker that is down needs fixing if this deployment has ever used one, and is a note otherwise."""
    topics = cluster.topics
    site = cluster.settings.site
    store = Store(cluster)
    store.refresh()
    manifest = store.catalog.latest(site)
    has_been_used = {
        "scorer": bool(PositionCopies(cluster, "scorer", topics.transactions).read()),
        "watcher": bool(PositionCopies(cluster, "watcher", topics.decisions).read()),
        "trainer": bool(manifest and manifest.state),
    }
    if cluster.settings.needs_labeller:
        has_been_used["labeller"] = bool(PositionCopies(cluster, "labeller", topics.decisions).read())
    if topics.source:
        has_been_used["rekeyer"] = bool(PositionCopies(cluster, "rekeyer", topics.source).read())
    for role, is_needed in has_been_used.items():
        group = f"trainer.{site}" if role == "trainer" else role
        if not count_members(cluster, cluster.group_id(group)):
            text = f"No {role} is running. Start the workers with: streamcs run"
            yield fix(text) if is_needed else note(text)
        elif role == "scorer":
            yield _check_heartbeats(cluster)
        else:
            yield ok(f"A {role} is running.")


def _check_heartbeats(cluster: Cluster) -> Finding:
    """A scorer that was just killed, or is stuck, is still in its group. But it sends no heartbeat."""
    answers = Reader(cluster, cluster.topics.answers)
    answers.follow({0: answers.ends()[0]})
    watch = HeartbeatWatch(cluster.partitions(cluster.topics.transactions))
    deadline = time.monotonic() + 2 * SILENT_AFTER_SECONDS
    while silent := watch.silent_partitions():
        if time.monotonic() > deadline:
            return fix(f"No scorer answers for the partitions {silent}. It is dead, stuck or still starting.")
        for fetch in answers.poll(0.1).values():
            watch.hear(fetch.records)
    return ok("Every partition has a live scorer.")
