"""Checks a deployment against its broker and its live records, and says what to fix."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamcs.errors import FormatError, InputError
from streamcs.learning.ensemble import check_fits
from streamcs.schema import Schema
from workers.intake import Intake
from workers.kafka.cluster import Cluster
from workers.kafka.provisioning import topic_problems
from workers.keying import KeyWatch
from workers.models.store import Store
from workers.sampling import give_up, latest_records


class Finding(NamedTuple):
    level: str  # ok, note or fix
    text: str


def examine(cluster: Cluster) -> Iterator[Finding]:
    settings, schema = cluster.settings, Schema.of(cluster.settings)
    existing = set(cluster.admin.list_topics())
    yield Finding("ok", f"Kafka answers at {', '.join(settings.brokers)}.")
    problems = list(topic_problems(cluster))
    yield from (Finding("fix", problem) for problem in problems)
    if not problems:
        yield Finding("ok", "The topics exist, with the right settings.")
    if not schema.numbers and not schema.categories:
        yield Finding(
            "note", "No numbers or categories are set, so other fields are not used. Run: streamcs init"
        )
    if cluster.topics.models in existing:
        yield from _members(cluster, schema)
    if cluster.topics.transactions in existing:
        try:
            yield from _records(cluster, schema)
        except InputError as error:
            yield Finding("fix", str(error))


def _members(cluster: Cluster, schema: Schema) -> Iterator[Finding]:
    store = Store(cluster)
    store.refresh()
    for site in dict.fromkeys([cluster.settings.site, *cluster.settings.trusted_sites]):
        manifest = store.catalog.pins.get(site) or store.catalog.latest(site)
        if not manifest or not manifest.members:
            yield Finding(
                "note", f"The site {site!r} has no member yet. Start a trainer, or run: streamcs seed FILE"
            )
            continue
        try:
            for member in store.members(manifest).values():
                check_fits(member, schema.layout)
            yield Finding("ok", f"The ensemble {manifest.version} loads, and fits these settings.")
        except FormatError as error:
            yield Finding("fix", f"The ensemble {manifest.version} would be refused: {error}.")
        if site in store.catalog.pins:
            yield Finding(
                "note", f"{manifest.version} is pinned. To follow the trainer again: streamcs models resume"
            )


def _records(cluster: Cluster, schema: Schema) -> Iterator[Finding]:
    topic, intake = cluster.topics.transactions, Intake(schema, cluster.settings, give_up)
    if not (records := latest_records(cluster)):
        yield Finding("note", f"{topic} is empty, so no record was checked.")
        return
    transactions, dead_letters = intake.transactions(records)
    for detail, count in Counter(reject.detail for reject in dead_letters.rejects).most_common(5):
        level = "fix" if count > 0.01 * len(records) else "note"
        yield Finding(level, f"In {count:,} of the last {len(records):,} records of {topic}, {detail}.")
    if not len(transactions):
        return
    yield Finding(
        "ok", f"{len(transactions):,} of the last {len(records):,} records of {topic} can be scored."
    )
    blank = np.hstack(
        [np.isnan(transactions.numbers), transactions.categories == 0, transactions.entities == 0]
    )
    names = (*schema.numbers, *schema.categories, *map("+".join, schema.entities))
    if absent := dict.fromkeys(name for name, is_blank in zip(names, blank.T, strict=True) if is_blank.all()):
        yield Finding(
            "fix", f"None of them has a readable {', '.join(absent)}. Check the names in the settings."
        )
    if schema.entities and cluster.partitions(topic) > 1:
        entity = cluster.settings.entity[0]
        if KeyWatch().miskeyed(transactions, records):
            yield Finding(
                "fix", f"{topic} is not keyed by {entity}, so its velocity features would be wrong."
            )
