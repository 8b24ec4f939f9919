"""The second half of `streamcs seed`: each of an engine's stages is stored as its worker would store it."""

import msgspec
import numpy as np

from streamcs.engine.engine import Engine
from streamcs.records.decisions import Decisions
from streamcs.scoring.scorer import Scorer

from ..feature_sets import FeatureSets
from ..kafka.blobs import Blobs
from ..kafka.cluster import Cluster, Message
from ..kafka.group import GroupOffsets, Position
from ..kafka.position_copies import PositionCopies
from ..kafka.reader import Reader
from ..messages.incidents import message_for
from ..messages.stored_batches import DECISIONS, Stamp
from ..models.catalog import Manifest
from ..models.store import Store
from ..services.labeller.partition import Cursors, LabellerCheckpoint
from ..services.labeller.stored_days import StoredDays
from ..services.loop.checkpoints import SNAPSHOT
from ..services.scorer.partition import ScorerCheckpoint
from ..services.trainer.training import publish_trainer
from ..services.watcher.partition import WatcherCheckpoint
from ..timing import wall_time

_ROWS_PER_MESSAGE = 500  # a message matures with its last row, so it should not span long


class SeedWriter:
    """The past is logged in partition 0, whose labeller gets all its cases."""

    def __init__(self, cluster: Cluster, features: FeatureSets, engine: Engine) -> None:
        self._cluster = cluster
        self._topics = cluster.topics
        self._features = features
        self._fingerprint = features.fingerprint
        self._engine = engine
        self._state = Blobs(cluster, cluster.topics.state)

    def write(self, input_offsets: list[int], lists_offset: int | None) -> None:
        """Scoring will begin at these offsets of the user's topic. The manifest comes last."""
        self._features.register()
        if self._topics.source:
            self._commit("rekeyer", self._topics.source, [Position(offset) for offset in input_offsets])
            input_offsets = Reader(self._cluster, self._topics.transactions).ends()
        first_pending = self._write_log()
        log_ends = Reader(self._cluster, self._topics.decisions).ends()
        self._write_labeller(log_ends, first_pending)
        self._write_scorer(input_offsets, log_ends, lists_offset)
        self._write_watcher(log_ends)
        self._write_trainer()

    def _write_log(self) -> int:
        """Log the decisions that a label can still reach. Returns the offset of the first immature one."""
        engine = self._engine
        takes_corrections = self._cluster.settings.recipe.learns_before_maturity
        queue = engine.log if takes_corrections else engine.pending
        now = wall_time()
        pieces: list[Decisions] = []
        for batch in queue.batches:
            without_alerts = batch.approved().having(scored_at=np.minimum(batch.scored_at, now))
            for rows in without_alerts.pieces(_ROWS_PER_MESSAGE):
                pieces += DECISIONS.pieces(rows)
        stamp = Stamp(self._fingerprint, ensemble="history", is_history=True)
        offsets = self._cluster.send(
            Message(self._topics.decisions, DECISIONS.pack_whole(piece, stamp), partition=0)
            for piece in pieces
        )

        sizes = [len(piece) for piece in pieces]
        ids = np.concatenate([piece.id_hash for piece in pieces])
        engine.labeller.cases.relocate(ids, np.repeat(offsets, sizes))
        mature_rows = sum(sizes) - len(engine.pending)
        return offsets[np.searchsorted(np.cumsum(sizes), mature_rows, "right")]

    def _write_labeller(self, log_ends: list[int], first_pending: int) -> None:
        label_starts = Reader(self._cluster, self._topics.labels).starts()
        positions = []
        for partition, end in enumerate(log_ends):
            cursors = Cursors(recorded=end, matured=0, labels=label_starts)
            checkpoint = LabellerCheckpoint(
                fingerprint=self._fingerprint, replay_from=cursors, cursors=cursors
            )
            if partition == 0:
                cursors.matured = first_pending
                checkpoint.ledger = dict(self._engine.labeller.ledger.totals)
                checkpoint.first_day = self._engine.labeller.days.first_day
                self._cluster.send(StoredDays(self._cluster).messages(0, self._engine.labeller.days.totals()))
                snapshot = SNAPSHOT.pack(self._fingerprint, self._engine.labeller.arrays())
                checkpoint.snapshot = self._state.put("labeller/0", snapshot)
            positions.append(Position(end, checkpoint.text()))
        self._commit("labeller", self._topics.decisions, positions)

    def _write_scorer(self, input_offsets: list[int], log_ends: list[int], lists_offset: int | None) -> None:
        """Every partition starts with all the entities, and forgets those that it never sees."""
        learned = self._engine.scorer.featuriser
        scorer = Scorer(self._features.schema, self._cluster.settings)  # the past's alerts spend no budget
        scorer.featuriser.velocity = learned.velocity
        shared_history = self._engine.entity_risk.arrays() | learned.activity.arrays()
        common = ScorerCheckpoint(
            fingerprint=self._fingerprint,
            snapshot=self._state.put("seed/scorer", SNAPSHOT.pack(self._fingerprint, scorer.arrays())),
            shared_snapshot=self._state.put("seed/risk", SNAPSHOT.pack(self._fingerprint, shared_history)),
            lists_offset=lists_offset,
        )
        positions = []
        for offset, log_end in zip(input_offsets, log_ends, strict=True):
            checkpoint = msgspec.structs.replace(
                common, replay_from=log_end, log_end=log_end, input_offset_at_snapshot=offset
            )
            positions.append(Position(offset, checkpoint.text()))
        self._commit("scorer", self._topics.transactions, positions)

    def _write_watcher(self, log_ends: list[int]) -> None:
        """It knows the usual traffic at once."""
        watcher = self._engine.watcher
        topic = self._topics.incidents
        self._cluster.send(message_for(topic, incident.id, incident) for incident in watcher.incidents())
        checkpoint = WatcherCheckpoint(
            fingerprint=self._fingerprint,
            snapshot=self._state.put("watcher/all", SNAPSHOT.pack(self._fingerprint, watcher.arrays())),
        )
        self._commit(
            "watcher", self._topics.decisions, [Position(end, checkpoint.text()) for end in log_ends]
        )

    def _write_trainer(self) -> None:
        site = self._cluster.settings.site
        store = Store(self._cluster)
        labelled_ends = Reader(self._cluster, self._topics.labelled).ends()
        manifest = Manifest(
            site=site,
            fingerprint=self._fingerprint,
            epoch=store.start_epoch(site),
            offsets=[(end, 0) for end in labelled_ends],
        )
        publish_trainer(self._engine.trainer, manifest, store, self._state)

    def _commit(self, role: str, topic: str, positions: list[Position]) -> None:
        GroupOffsets(self._cluster, self._cluster.group_id(role), topic).set(positions)
        copies = PositionCopies(self._cluster, role, topic)
        self._cluster.send(copies.messages(dict(enumerate(positions))))
