"""Prices a draft of the rules on the latest decisions, as `streamcs rules try` does on them all."""

from typing import Any, NamedTuple

import numpy as np

from streamcs.backtesting.rule_prices import PartitionBatch, RulePrices, in_turns
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, micros
from streamcs.errors import InputError
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.rules.rulebook import Rulebook

from ...operations.try_rules import without_hidden
from ..storage import verdicts
from ..storage.keys import signed
from ..storage.payments import Payments
from .visit import Visit

PAYMENTS_PRICED = 100_000


class Priced(NamedTuple):
    payments: int
    immature: int
    unknown: int
    since: int
    benefit: float
    benefit_without_rules: float
    rules: dict[str, dict[str, Any]]


def price_on_recent_traffic(visit: Visit, rulebook: Rulebook) -> Priced:
    source = visit.source
    with visit.database.reading() as connection:
        index = Payments(connection)
        log_offsets = index.latest_log_offsets(PAYMENTS_PRICED)
    mature_until = index.progress.now - micros(source.settings.time_to_mature)

    prices = RulePrices(rulebook, source.settings, partitions=source.partitions)
    payments = 0
    immature = 0
    unknown = 0
    since = NEVER
    batches = source.latest_decisions(PAYMENTS_PRICED, log_offsets)
    # Seeded history has no labels in the topic.
    live = [PartitionBatch(batch.partition, batch.decisions) for batch in batches if batch.is_live.all()]
    live.sort(key=lambda message: message.decisions.scored_at[0])
    for partition, decisions in in_turns(live, source.settings):
        label = without_hidden(_labels(visit, decisions), decisions, source.settings)
        prices.add(decisions, None, label, partition)
        unknown += int((label == Label.UNKNOWN).sum())
        payments += len(decisions)
        immature += int((decisions.scored_at > mature_until).sum())
        since = min(since, int(decisions.scored_at.min()))
    if not payments:
        raise InputError("There are no decisions to price it on yet.")
    without_rules, with_rules, *_ = prices.benefits
    return Priced(payments, immature, unknown, since, with_rules, without_rules, prices.summary())


def _labels(visit: Visit, decisions: Decisions) -> Array:
    ids = signed(decisions.id_hash).tolist()
    with visit.database.reading() as connection:
        standings = verdicts.standings(connection, ids)
    return np.array([standings[id_hash].label for id_hash in ids], np.int8)
