"""What a worker stores so that another can carry on from it."""

import time
from typing import TypeVar

import msgspec

from streamcs.columns.container import Format
from streamcs.store import upgrades

from ...errors import Failure
from ...feature_sets import FeatureSets
from ...kafka.blobs import Blob
from ...kafka.group import Position
from ...kafka.reader import report_gap
from ...settings import WorkerSettings

CHECKPOINT_VERSION = 1
SNAPSHOT = Format("snapshot", 5, str, upgrades.SNAPSHOT)  # the head is the features' fingerprint


class Checkpoint(msgspec.Struct, kw_only=True):
    """Stored with a partition's committed offset. State is its snapshot plus a replay of what came after."""

    version: int = CHECKPOINT_VERSION
    fingerprint: str
    snapshot: Blob | None = None
    snapshot_at: float = msgspec.field(default_factory=time.time)
    backlog: int = 0  # the work of that replay, in rows

    def text(self) -> str:
        return msgspec.json.encode(self).decode()


AnyCheckpoint = TypeVar("AnyCheckpoint", bound=Checkpoint)


def read_checkpoint(
    committed: Position | None, kind: type[AnyCheckpoint], features: FeatureSets, settings: WorkerSettings
) -> AnyCheckpoint | None:
    """The checkpoint in a committed position, if there is one."""
    if committed is None:
        return None
    try:
        shared_part = msgspec.json.decode(committed.metadata, type=Checkpoint)
        if shared_part.version > CHECKPOINT_VERSION:
            raise Failure("The saved state is from a newer release. Upgrade streamcs.")
        features.require(shared_part.fingerprint)
        checkpoint = msgspec.json.decode(committed.metadata, type=kind)
    except msgspec.MsgspecError:
        report_gap(settings, "The offsets were set by something else, so the state is lost")
        return None
    checkpoint.fingerprint = features.fingerprint
    return checkpoint
