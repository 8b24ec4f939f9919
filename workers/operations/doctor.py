"""Checks a deployment against its broker and its live records, and says what to fix."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import numpy as np

from streamcs.ensemble.ensemble import check_fits
from streamcs.errors import FormatError, InputError
from streamcs.features.featuriser import layout_of
from streamcs.schema import Schema
from workers.kafka.cluster import Cluster
from workers.kafka.provisioning import durability_problems, topic_problems
from workers.messages.intake import Intake
from workers.models.store import Store
from workers.monitoring.key_watch import KeyWatch
from workers.operations.latest_records import give_up, latest_records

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
    if cluster.topics.models in existing:
        yield from _members(cluster, schema)
    if cluster.topics.transactions in existing:
        try:
            yield from _records(cluster, schema)
        except InputError as error:
            yield "fix", str(error)


def _members(cluster: Cluster, schema: Schema) -> Iterator[Finding]:
    store = Store(cluster)
    store.refresh()
    for site in dict.fromkeys([cluster.settings.site, *cluster.settings.trusted_sites]):
        manifest = store.catalog.pins.get(site) or store.catalog.latest(site)
        if not manifest or not manifest.members:
            yield "note", f"The site {site!r} has no member yet. Start a trainer, or run: streamcs seed FILE"
            continue
        try:
            for member in store.members(manifest).values():
                check_fits(member, layout_of(schema))
            yield "ok", f"The ensemble {manifest.version} loads, and fits these settings."
        except FormatError as error:
            yield "fix", f"The ensemble {manifest.version} would be refused: {error}."
        if site in store.catalog.pins:
            yield "note", f"{manifest.version} is pinned. To follow the trainer again: streamcs models resume"


def _records(cluster: Cluster, schema: Schema) -> Iterator[Finding]:
    topic, intake = cluster.topics.transactions, Intake(schema, cluster.settings, give_up)
    if not (records := latest_records(cluster)):
        yield "note", f"{topic} is empty, so no record was checked."
        return
    transactions, dead_letters = intake.transactions(records)
    for detail, count in Counter(reject.detail for reject in dead_letters.rejects).most_common(5):
        text = f"In {count:,} of the last {len(records):,} records of {topic}, {detail}."
        yield "fix" if count > 0.01 * len(records) else "note", text
    if not len(transactions):
        return
    yield "ok", f"{len(transactions):,} of the last {len(records):,} records of {topic} can be scored."
    blank = np.hstack(
        [np.isnan(transactions.numbers), transactions.categories == 0, transactions.entities == 0]
    )
    names = (*schema.numbers, *schema.categories, *map("+".join, schema.entities))
    if absent := dict.fromkeys(name for name, is_blank in zip(names, blank.T, strict=True) if is_blank.all()):
        yield "fix", f"None of them has a readable {', '.join(absent)}. Check the names in the settings."
    if schema.entities and cluster.partitions(topic) > 1:
        entity = cluster.settings.entity[0]
        if KeyWatch().miskeyed(transactions, dead_letters.others):
            yield "fix", f"{topic} is not keyed by {entity}, so its velocity features would be wrong."
