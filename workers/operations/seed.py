"""Starts a deployment from a file of past transactions: members, warm entities, and no alert for the past."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.engine.engine import Engine
from streamcs.engine.state import State
from streamcs.errors import InputError
from streamcs.features.featuriser import layout_of
from streamcs.intake.history import History
from streamcs.intake.label_file import LabelFile
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings

from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.blobs import Blobs
from ..kafka.cluster import Cluster
from ..kafka.group import GroupOffsets, Position
from ..kafka.position_copies import PositionCopies
from ..kafka.reader import Reader
from ..messages.stored_batches import DECISIONS, Stamp
from ..models.catalog import Manifest
from ..models.store import Store
from ..services.checkpoints import SNAPSHOT
from ..services.labeller_partition import Cursors, LabellerCheckpoint
from ..services.scorer import ScorerCheckpoint
from ..services.trainer import publish_trainer
from ..timing import wall_time

_ROWS_PER_MESSAGE = 500  # a message matures with its last row, so it should not span long


class Seeded(NamedTuple):
    transactions: int
    members: int
    pending: int


def seed(
    cluster: Cluster,
    learn: Callable[[Schema], tuple[Engine, int]],
    after_group: str | None,
    progress: Progress,
) -> Seeded:
    """Each worker takes over its stage, as a backtest or a saved state left it."""
    settings, topics, store = cluster.settings, cluster.topics, Store(cluster)
    log = Reader(cluster, topics.decisions)
    store.refresh()
    if store.catalog.latest(settings.site) or any(log.ends()):
        raise Failure(
            f"The prefix {settings.prefix!r} is already in use. Seed a new one, before its workers start."
        )
    starts, state = _starts(cluster, after_group), Blobs(cluster, topics.state)
    fingerprint = (features := FeatureSets(cluster)).fingerprint
    engine, transactions = learn(features.schema)
    _finish(engine, settings, progress)
    features.register()
    if topics.source:
        _commit(cluster, "rekeyer", topics.source, [*map(Position, starts)])
        starts = Reader(cluster, topics.transactions).ends()

    tail = _write_log(cluster, engine, fingerprint)
    ends, label_starts = log.ends(), Reader(cluster, topics.labels).starts()
    cases = state.put("labeller/0", SNAPSHOT.pack(fingerprint, engine.labeller.arrays()))
    positions = []
    for partition, end in enumerate(ends):
        cursors, snapshot = Cursors(end, 0 if partition else tail, label_starts), None if partition else cases
        labeller = LabellerCheckpoint(
            fingerprint=fingerprint, snapshot=snapshot, replay_from=cursors, cursors=cursors
        )
        positions.append(Position(end, labeller.text()))
    _commit(cluster, "labeller", topics.decisions, positions)

    # Every partition starts with all the entities, and forgets those that it never sees.
    scorer = Scorer(features.schema, settings)  # the past's alerts spend no budget
    scorer.featuriser.velocity = engine.scorer.featuriser.velocity
    velocity = state.put("seed/scorer", SNAPSHOT.pack(fingerprint, scorer.arrays()))
    risk = state.put(
        "seed/risk",
        SNAPSHOT.pack(fingerprint, engine.entity_risk.arrays() | engine.scorer.featuriser.activity.arrays()),
    )
    positions, shared = [], ScorerCheckpoint(fingerprint=fingerprint, snapshot=velocity, risk=risk)
    for offset, end in zip(starts, ends, strict=True):
        checkpoint = msgspec.structs.replace(shared, replay_from=end, log_end=end, replay_origin=offset)
        positions.append(Position(offset, checkpoint.text()))
    _commit(cluster, "scorer", topics.transactions, positions)

    first = Manifest(site=settings.site, fingerprint=fingerprint, epoch=store.start_epoch(settings.site))
    read = [(end, 0) for end in Reader(cluster, topics.labelled).ends()]
    publish_trainer(engine.trainer, first, store, state, read, 0)
    return Seeded(transactions, len(engine.trainer.members), len(engine.pending))


def _commit(cluster: Cluster, role: str, topic: str, positions: list[Position]) -> None:
    GroupOffsets(cluster, f"{cluster.settings.prefix}.{role}", topic).set(positions)
    cluster.send(PositionCopies(cluster, role, topic).messages(dict(enumerate(positions))))


def learned_from_files(
    settings: Settings, data: Data, labels: "Data | None", progress: Progress, schema: Schema
) -> tuple[Engine, int]:
    with History(data, settings, progress, labelled=labels is None) as history:
        if layout_of(history.schema).first_release != layout_of(schema).first_release:
            raise InputError(
                "The file's features are not those in the settings. Write them with `streamcs init`."
            )
        history.load()
        label_file = None if labels is None else LabelFile.beside(history, labels, settings, progress)
        live = replace(history.settings, maturity=settings.time_to_mature, hold_out=0)
        engine, done = Engine(live, schema=schema), 0
        limit = engine.clock.limit(history.times())
        for batch in history:
            for rows, _, _ in engine.run(label_file.applied_to(batch) if label_file else batch, limit):
                progress.advance("Learning", done := done + len(rows), len(history))
    return engine, done


def learned_in_state(settings: Settings, path: Path, schema: Schema) -> tuple[Engine, int]:
    state = State.load(path, {"hash_key": settings.hash_key})
    if layout_of(state.schema) != layout_of(schema) or state.settings.maturity != settings.time_to_mature:
        raise InputError(
            "The state's features or maturity are not those in the settings. Write them with `streamcs "
            "init --state`."
        )
    return state.engine, state.rows


def _finish(engine: Engine, settings: Settings, progress: Progress) -> None:
    if not engine.trainer.members:
        raise InputError(
            "Too few of the file's labels had arrived by its last transaction to train a member."
        )
    engine.finish()
    if not settings.label_time:
        engine.trainer.delays = engine.trainer.delays.started_again(engine.clock.now + 1)
        progress.note(
            "With no label_time, the file's labels count as final, and the delay curve starts afresh."
        )


def _write_log(cluster: Cluster, engine: Engine, fingerprint: str) -> int:
    """Log the decisions that a label can still reach. Returns the offset of the first that is not mature."""
    stamp, now, pieces = Stamp(fingerprint, "history", is_history=True), wall_time(), list[Decisions]()
    for rows in (
        engine.log.batches if cluster.settings.recipe.learns_before_maturity else engine.pending.batches
    ):
        rows = rows.approved().having(scored_at=np.minimum(rows.scored_at, now))
        pieces += (piece for some in rows.pieces(_ROWS_PER_MESSAGE) for piece in DECISIONS.pieces(some))
    messages = (message for piece in pieces for message in DECISIONS.pack(piece, stamp))
    offsets = cluster.send((cluster.topics.decisions, message, None, None, 0) for message in messages)
    ids = np.concatenate([piece.id_hash for piece in pieces])
    engine.labeller.cases.relocate(ids, np.repeat(offsets, list(map(len, pieces))))
    matured = sum(map(len, pieces)) - len(engine.pending)
    return offsets[np.searchsorted(np.cumsum([*map(len, pieces)]), matured, "right")]


def _starts(cluster: Cluster, after_group: str | None) -> list[int]:
    """Scoring starts with the next transaction to arrive, or where another group stopped."""
    topic = cluster.topics.incoming
    ends = Reader(cluster, topic).ends()
    if after_group is None:
        return ends
    offsets = GroupOffsets(cluster, after_group, topic).get()
    if None in offsets:
        raise InputError(f"The group {after_group!r} has no offset for some partition of {topic}.")
    return [offset or 0 for offset in offsets]
