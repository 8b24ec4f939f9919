"""Prices a draft of the rules on the latest decisions, as `streamcs rules try` does on them all."""

from functools import partial

import numpy as np

from streamcs.backtesting.draft_price import DraftPrice, PartitionBatch, price_draft
from streamcs.columns.compiled import Array
from streamcs.errors import InputError
from streamcs.rules.rulebook import Rulebook

from ..storage import verdicts
from ..storage.keys import signed
from ..storage.payments import Payments
from .visit import Visit

PAYMENTS_PRICED = 100_000


def price_on_recent_traffic(visit: Visit, draft: Rulebook) -> DraftPrice:
    source = visit.source
    with visit.database.reading() as connection:
        index = Payments(connection)
        log_offsets = index.latest_log_offsets(PAYMENTS_PRICED)
    batches = source.latest_decisions(PAYMENTS_PRICED, log_offsets)
    # Seeded history has no labels in the topic.
    live = [PartitionBatch(batch.partition, batch.decisions) for batch in batches if batch.is_live.all()]
    if not live:
        raise InputError("There are no decisions to price it on yet.")
    live.sort(key=lambda message: message.decisions.scored_at[0])
    labels_of = partial(_labels, visit)
    return price_draft(
        draft, source.settings, live, labels_of, partitions=source.partitions, now=index.progress.now
    )


def _labels(visit: Visit, id_hashes: Array) -> Array:
    ids = signed(id_hashes).tolist()
    with visit.database.reading() as connection:
        standings = verdicts.standings(connection, ids)
    return np.array([standings[id_hash].label for id_hash in ids], np.int8)
