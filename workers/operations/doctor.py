"""Checks a deployment against its broker and its live records, and says what to fix."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import numpy as np

from streamcs.errors import FormatError, InputError
from streamcs.reading.values.currencies import misfits
from streamcs.records.transactions import Mark, Transactions
from streamcs.rules.rule_file import RuleFile
from streamcs.schema import Schema

from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.records import Records
from ..kafka.topic_checks import durability_problems, topic_problems
from ..messages.intake import Intake
from ..models.store import Store
from ..monitoring.key_watch import KeyWatch
from ..rules.editor import Editor
from .latest_records import give_up, latest_records

Finding = tuple[Literal["ok", "note", "fix"], str]


def examine(cluster: Cluster) -> Iterator[Finding]:
    settings, schema = cluster.settings, Schema.of(cluster.settings)
    existing = set(cluster.admin.list_topics())
    yield "ok", f"Kafka answers at {', '.join(settings.brokers)}."
    problems = [*topic_problems(cluster), *durability_problems(cluster)]
    yield from (("fix", problem) for problem in problems)
    if not problems:
        yield "ok", "The topics exist, with the right settings."
    if not schema.numbers and not schema.categories:
        yield "note", "No numbers or categories are set, so other fields are not used. Run: streamcs init"
    yield from (("note", warning) for warning in misfits(settings.rates or (), settings.minor_units))
    if {cluster.topics.models, cluster.topics.checkpoints} <= existing:
        try:
            yield from _members(cluster, FeatureSets(cluster))
            yield from _rules(Editor(cluster)) if cluster.topics.rules in existing else ()
        except Failure as error:
            yield "fix", str(error)
    if cluster.topics.incoming in existing:
        try:
            yield from _records(cluster, schema)
        except InputError as error:
            yield "fix", str(error)


def _members(cluster: Cluster, features: FeatureSets) -> Iterator[Finding]:
    store = Store(cluster)
    store.refresh()
    for site in dict.fromkeys(
        [store.catalog.challenge(cluster.settings.site).champion, *cluster.settings.trusted_sites]
    ):
        manifest = store.catalog.pins.get(site) or store.catalog.latest(site)
        if not manifest or not manifest.members:
            yield "note", f"The site {site!r} has no member yet. Start a trainer, or run: streamcs seed FILE"
            continue
        try:
            for member in store.members(manifest).values():
                features.fitted(member)
            yield "ok", f"The ensemble {manifest.version} loads, and fits these settings."
        except FormatError as error:
            yield "fix", f"The ensemble {manifest.version} would be refused: {error}."
        if site in store.catalog.pins:
            yield "note", f"{manifest.version} is pinned. To follow the trainer again: streamcs models resume"


def _rules(editor: Editor) -> Iterator[Finding]:
    mistakes = [
        f"version {at}: {one}." for at, one in enumerate(editor.history, 1) if isinstance(one, FormatError)
    ]
    yield from (("note", f"Scorers skip the rules' {mistake}") for mistake in mistakes)
    if editor.published.text:
        rules = editor.rulebook(RuleFile("the rules", editor.published.text), mistakes := []).rules
        yield from (("fix", f"Scorers refuse the {mistake}") for mistake in mistakes)
        yield "ok", f"{len(rules)} published rules fit these settings."


def _records(cluster: Cluster, schema: Schema) -> Iterator[Finding]:
    topic, intake = cluster.topics.incoming, Intake(schema, cluster.settings, give_up)
    if not (records := latest_records(cluster)):
        yield "note", f"{topic} is empty, so no record was checked."
        return
    transactions, dead_letters = intake.transactions(records)
    for detail, count in Counter(reject.detail for reject in dead_letters.faults).most_common(5):
        text = f"In {count:,} of the last {len(records):,} records of {topic}, {detail}."
        yield "fix" if count > 0.01 * len(records) else "note", text
    if skipped := len(dead_letters.rejects) - len(dead_letters.faults):
        text = f"{skipped:,} of the last {len(records):,} records are changes, or do not meet where."
        yield "note" if len(transactions) else "fix", text
    if not len(transactions):
        return
    yield "ok", f"{len(transactions):,} of the last {len(records):,} records of {topic} can be scored."
    blank = np.hstack(
        [np.isnan(transactions.numbers), transactions.categories == 0, transactions.entities == 0]
    )
    names = (*schema.numbers, *schema.categories, *map("+".join, schema.entities))
    if absent := dict.fromkeys(name for name, is_blank in zip(names, blank.T, strict=True) if is_blank.all()):
        yield "fix", f"None of them has a readable {', '.join(absent)}. Check the names in the settings."
    if cluster.settings.incumbent and not (transactions.marks & Mark.INCUMBENT).all():
        yield (
            "fix",
            f"{cluster.settings.incumbent} is not always a verdict. For a score, set incumbent_threshold.",
        )
    yield from (("fix", advice) for advice in _keying(cluster, transactions, dead_letters.others))


def keying_advice(cluster: Cluster) -> Iterator[str]:
    """For `topics create`, which may be run before the settings can read a record."""
    with suppress(InputError, Failure):
        intake = Intake(Schema.of(cluster.settings), cluster.settings, give_up)
        if records := latest_records(cluster):
            transactions, dead_letters = intake.transactions(records)
            yield from _keying(cluster, transactions, dead_letters.others)


def _keying(cluster: Cluster, transactions: Transactions, records: Records) -> Iterator[str]:
    topic = cluster.topics.transactions
    can_matter = transactions.entities.size and not cluster.topics.source and cluster.partitions(topic) > 1
    if can_matter and KeyWatch().miskeyed(transactions, records):
        yield (
            f"{topic} is not keyed by {cluster.settings.entity[0]}, so its velocity features would be wrong. "
            "To take it as it is, name it in source_topic instead of transactions_topic, run "
            "`streamcs topics create`, and start `streamcs rekeyer`. "
            "If scorers have run already, choose a new prefix too."
        )
