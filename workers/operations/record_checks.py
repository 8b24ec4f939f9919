"""Checks the settings against the latest records of the user's topic."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from streamcs.errors import InputError
from streamcs.records.transactions import Mark, Transactions
from streamcs.schema import Schema

from ..errors import Failure
from ..kafka.cluster import Cluster
from ..kafka.records import Records
from ..messages.intake import TopicIntake
from ..monitoring.key_watch import KeyWatch
from .findings import Finding, fix, note, ok
from .latest_records import give_up, latest_records

_MOST_KINDS_OF_FAULT = 5
_TOLERABLE_SHARE = 0.01


def check_records(cluster: Cluster) -> Iterator[Finding]:
    topic = cluster.topics.incoming
    schema = Schema.of(cluster.settings)
    intake = TopicIntake(schema, cluster.settings, give_up)
    records = latest_records(cluster)
    if not len(records):
        yield note(f"{topic} is empty, so no record was checked.")
        return
    transactions, dead_letters = intake.transactions(records)
    of_the_last = f"of the last {len(records):,} records"

    faults = Counter(reject.detail for reject in dead_letters.faults)
    for detail, count in faults.most_common(_MOST_KINDS_OF_FAULT):
        text = f"In {count:,} {of_the_last} of {topic}, {detail}."
        yield fix(text) if count > _TOLERABLE_SHARE * len(records) else note(text)
    skipped = len(dead_letters.rejects) - len(dead_letters.faults)
    if skipped:
        text = f"{skipped:,} {of_the_last} are changes, or do not meet where."
        yield note(text) if len(transactions) else fix(text)
    if not len(transactions):
        return

    yield ok(f"{len(transactions):,} {of_the_last} of {topic} can be scored.")
    absent = _always_blank(transactions, schema)
    if absent:
        yield fix(f"None of them has a readable {', '.join(absent)}. Check the names in the settings.")
    incumbent = cluster.settings.incumbent
    if incumbent and not (transactions.marks & Mark.INCUMBENT).all():
        yield fix(f"{incumbent} is not always a yes or a no. For a score, set incumbent_threshold.")
    yield from map(fix, _keying_problems(cluster, transactions, dead_letters.others))


def keying_advice(cluster: Cluster) -> Iterator[str]:
    """For `topics create`, which may be run before the settings can read a record."""
    with suppress(InputError, Failure):
        intake = TopicIntake(Schema.of(cluster.settings), cluster.settings, give_up)
        records = latest_records(cluster)
        if len(records):
            transactions, dead_letters = intake.transactions(records)
            yield from _keying_problems(cluster, transactions, dead_letters.others)


def _always_blank(transactions: Transactions, schema: Schema) -> list[str]:
    """The features and entities that none of these transactions has."""
    names = (*schema.numbers, *schema.categories, *schema.titles)
    blanks = [np.isnan(transactions.numbers), transactions.categories == 0, transactions.entities == 0]
    is_absent = np.asarray(np.hstack(blanks).all(axis=0))
    return list(dict.fromkeys(name for name, absent in zip(names, is_absent, strict=True) if absent))


def _keying_problems(cluster: Cluster, transactions: Transactions, records: Records) -> Iterator[str]:
    topic = cluster.topics.transactions
    can_matter = transactions.entities.size and not cluster.topics.source and cluster.partitions(topic) > 1
    if can_matter and KeyWatch().miskeyed(transactions, records):
        yield (
            f"{topic} is not keyed by {cluster.settings.entity[0]}, so its velocity features would be wrong. "
            "To take it as it is, name it in source_topic instead of transactions_topic, and "
            "`streamcs run` will start a rekeyer. If scorers have run already, choose a new prefix too."
        )
