"""What a worker stores so that another can carry on from it."""

import time
from typing import TypeVar

import msgspec

from streamcs.columns.container import Format
from streamcs.features.featuriser import layout_of
from streamcs.schema import Schema
from workers.errors import Failure
from workers.kafka.blobs import Blob
from workers.kafka.group import Position
from workers.kafka.reader import report_gap
from workers.settings import WorkerSettings

CHECKPOINT_VERSION = 1
SNAPSHOT = Format("snapshot", 2, str)  # the head is the features' fingerprint


class Checkpoint(msgspec.Struct, kw_only=True):
    """Stored with a partition's committed offset. State is its snapshot plus a replay of what came after."""

    version: int = CHECKPOINT_VERSION
    fingerprint: str
    snapshot: Blob | None = None
    snapshot_at: float = msgspec.field(default_factory=time.time)
    backlog: int = 0  # the work of that replay, in rows

    def text(self) -> str:
        return msgspec.json.encode(self).decode()


Saved = TypeVar("Saved", bound=Checkpoint)


def read_checkpoint(committed: Position | None, kind: type[Saved], settings: WorkerSettings) -> Saved | None:
    if committed is None:
        return None
    try:
        general = msgspec.json.decode(committed.metadata, type=Checkpoint)
        if general.version > CHECKPOINT_VERSION:
            raise Failure("The saved state is from a newer release. Upgrade streamcs.")
        if general.fingerprint != layout_of(Schema.of(settings)).fingerprint:
            raise Failure(
                f"The state under the prefix {settings.prefix!r} was built with other features, "
                "entities or another hash_key. Restore those settings, "
                "or start a new prefix with `streamcs seed`."
            )
        return msgspec.json.decode(committed.metadata, type=kind)
    except msgspec.MsgspecError:
        report_gap(settings, "The offsets were set by something else, so the state is lost")
        return None
