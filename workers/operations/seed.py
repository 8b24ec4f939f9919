"""Starts a deployment from a file of past transactions: members, warm entities, and no alert for the past."""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.backtesting.driver import Driver
from streamcs.columns.batches import Decisions, Verdict
from streamcs.columns.units import NEVER
from streamcs.errors import InputError
from streamcs.features.featuriser import layout_of
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.reading.history import History
from streamcs.reading.label_file import LabelFile
from streamcs.schema import Schema
from streamcs.settings import DEFAULT_MATURITY
from workers.errors import Failure
from workers.kafka.blobs import Blobs
from workers.kafka.cluster import Cluster
from workers.kafka.group import Bookmarks, Position
from workers.kafka.reader import Reader
from workers.messages.alerts import encode
from workers.messages.stored_batches import DECISIONS, Stamp
from workers.models.catalog import Manifest
from workers.models.store import Store
from workers.operations.replay import label_value
from workers.services.checkpoints import SNAPSHOT
from workers.services.scorer import ScorerCheckpoint
from workers.services.trainer import publish_trainer
from workers.timing import wall_time

_ROWS_PER_MESSAGE = 500  # a message matures with its last row, so it should not span long


class Seeded(NamedTuple):
    transactions: int
    members: int
    pending: int


def seed(
    cluster: Cluster, data: Data, labels: "Data | None", after_group: str | None, progress: Progress
) -> Seeded:
    settings, topics, store = cluster.settings, cluster.topics, Store(cluster)
    schema, log = Schema.of(settings), Reader(cluster, topics.decisions)
    store.refresh()
    if store.catalog.latest(settings.site) or any(log.ends()):
        raise Failure(
            f"The prefix {settings.prefix!r} is already in use. Seed a new one, before its workers start."
        )
    starts = _starts(cluster, after_group)
    maturity = DEFAULT_MATURITY if settings.maturity is None else settings.maturity

    with History(data, settings, progress, labelled=labels is None) as history:
        if layout_of(history.schema) != layout_of(schema):
            raise InputError(
                "The file's features are not those in the settings. Write them with `streamcs init`."
            )
        label_file = None if labels is None else LabelFile(labels, history, settings, progress)
        # No alert is raised, and each label comes at maturity, so what is still pending has left no trace.
        quiet = replace(
            history.settings, maturity=maturity, label_delay=maturity, feedback_delay=None, cost=1e9
        )
        driver, done = Driver(schema, quiet), 0
        reported: dict[int, tuple[str, str | None]] = {}
        for batch in history.load():
            batch = (label_file.applied_to(batch) if label_file else batch).having(
                label_time=np.full(len(batch), NEVER)
            )
            for rows, _ in driver.run(batch):
                rows = rows[np.isin(rows.verdict, (Verdict.FRAUD, Verdict.UNKNOWN))]
                for origin, id, verdict in zip(
                    rows.origin.tolist(), rows.id.to_pylist(), rows.verdict, strict=True
                ):
                    reported[origin] = id, label_value(verdict, settings)
            progress.advance("Learning", done := done + len(batch), len(history))
    if not driver.trainer.members:
        raise InputError(
            f"Too few of the file's transactions are older than maturity ({maturity}) to train a member."
        )

    # The labeller matures the rest when their time comes, and can take their chargebacks until then.
    pending, fingerprint = Decisions.concat(driver.pending), layout_of(schema).fingerprint
    known = (reported[origin] for origin in pending.origin.tolist() if origin in reported)
    cluster.send(
        (topics.labels, encode({schema.id: id, schema.label: said}), id.encode()) for id, said in known
    )
    stamp = Stamp(fingerprint, "history", is_history=True)
    pending = pending.having(
        outcome=np.zeros_like(pending.outcome), scored_at=np.minimum(pending.scored_at, wall_time())
    )
    messages = (
        message for piece in pending.pieces(_ROWS_PER_MESSAGE) for message in DECISIONS.pack(piece, stamp)
    )
    cluster.send((topics.decisions, message, None, None, 0) for message in messages)

    # Every partition starts with all the entities, and forgets those that it never sees.
    state = Blobs(cluster, topics.state)
    velocity = state.put("seed/scorer", SNAPSHOT.pack(fingerprint, driver.scorer.arrays()))
    risk = state.put("seed/risk", SNAPSHOT.pack(fingerprint, driver.risk.arrays()))
    positions, shared = [], ScorerCheckpoint(fingerprint=fingerprint, snapshot=velocity, risk=risk)
    for offset, end in zip(starts, log.ends(), strict=True):
        checkpoint = msgspec.structs.replace(shared, replay_from=end, log_end=end, replay_origin=offset)
        positions.append(Position(offset, checkpoint.text()))
    Bookmarks(cluster, f"{settings.prefix}.scorer", topics.transactions).set(positions)
    first = Manifest(site=settings.site, fingerprint=fingerprint, epoch=store.claim(settings.site))
    cursors = [(end, 0) for end in Reader(cluster, topics.labelled).ends()]
    publish_trainer(driver.trainer, first, store, state, cursors, 0)
    return Seeded(done, len(driver.trainer.members), len(pending))


def _starts(cluster: Cluster, after_group: str | None) -> list[int]:
    """Scoring starts with the next transaction to arrive, or where another group stopped."""
    topic = cluster.topics.transactions
    ends = Reader(cluster, topic).ends()
    if after_group is None:
        return ends
    offsets = Bookmarks(cluster, after_group, topic).get()
    if None in offsets:
        raise InputError(f"The group {after_group!r} has no offset for some partition of {topic}.")
    return [offset or 0 for offset in offsets]
