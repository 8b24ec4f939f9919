"""One partition's filed cases.

Each time the memory fills, its cases become a segment in the state topic, which is never changed, and is
deleted when they have all closed. The local files are those segments merged, so that a look-up reads few.
"""

import math
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import Format
from streamcs.labelling.cases import CASE, Cases, Stage
from streamcs.store import upgrades

from ..errors import Damaged, Failure
from ..kafka.blobs import Blob, Blobs
from ..settings import WorkerSettings
from .sorted_file import Slice, SortedFile, merged, write

SEGMENT = Format("case segment", 2, str, upgrades.CASE_SEGMENT)  # the head is its name
_LARGEST_SEGMENT = 250_000
_MERGE_RATIO = 8  # a file is merged with the newer ones when it is less than this many times their size


class Segment(msgspec.Struct, frozen=True, array_like=True):
    """Some cases in the state topic, as a snapshot lists them."""

    number: int
    name: str  # never used again, so it stands for all the segments up to this one
    blob: Blob
    closes: int  # the minute in which the last of its cases closes
    log_end: int  # their decisions are before this offset in the decision log


class _LocalFile(NamedTuple):
    """A file that holds the segments from `first` to `last`. It has the name of the last."""

    first: int
    last: int
    name: str
    file: SortedFile


def state_folder(settings: WorkerSettings) -> Path:
    """`state_dir`, or else the user's own folder for what programs keep between restarts."""
    if settings.state_dir:
        return Path(settings.state_dir)
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(home, "streamcs")


def read_segment(packed: bytes) -> Slice:
    _, arrays = SEGMENT.unpack(packed)
    return Slice(arrays["ids"], arrays["cases"].view(CASE))


def find_filed(
    id_hash: int, snapshot: Mapping[str, Array], blobs: Blobs, settings: WorkerSettings, partition: int
) -> Array:
    """One id's filed case, or a blank, for a reader that must not touch the labeller's files.

    It reads those files if they are on this machine. Otherwise it fetches segments, the newest first.
    """
    archive = Archive(Cases(), blobs, settings, partition)
    archive.load(snapshot)
    ids = np.array([id_hash], np.uint64)
    case = np.zeros(1, CASE)
    is_missing = np.ones(1, bool)
    for source in reversed(archive.sources()):
        if isinstance(source, _LocalFile):
            source.file.find(ids, case, is_missing)
        else:
            segment = read_segment(blobs.get(source.blob))
            is_found = segment.ids == id_hash
            if is_found.any():
                return np.asarray(segment.cases[is_found])
        if not is_missing.item():
            break
    return case


class Archive:
    """Takes the cases that no longer fit in `cases`, and finds them again when it asks."""

    def __init__(self, cases: Cases, blobs: Blobs, settings: WorkerSettings, partition: int) -> None:
        self._cases = cases
        self._blobs = blobs
        self._partition = partition
        self._home = state_folder(settings)
        self._folder = self._home / settings.prefix / f"cases-{partition}"
        self._segments: list[Segment] = []  # both oldest first
        self._files: list[_LocalFile] = []
        self._merge_in_progress: Iterator[None] | None = None
        cases.filed = self._find

    def load(self, arrays: Mapping[str, Array]) -> None:
        if "segments" in arrays:
            self._segments = msgspec.json.decode(arrays["segments"].tobytes(), type=list[Segment])

    def arrays(self) -> dict[str, Array]:
        return {"segments": np.frombuffer(msgspec.json.encode(self._segments), np.uint8)}

    def open(self) -> int:
        """Use the local files that fit, delete the others, and fetch the segments that no file holds.

        Returns how many segments were fetched.
        """
        with self._on_disk():
            self._home.mkdir(0o700, parents=True, exist_ok=True)
            sources = self.sources()
            in_use = {source.file.path for source in sources if isinstance(source, _LocalFile)}
            for path in set(self._folder.glob("*")) - in_use:
                path.unlink(missing_ok=True)
        for source in sources:
            if isinstance(source, _LocalFile):
                self._files.append(source)
            else:
                self._write_file(source.number, source.name, read_segment(self._blobs.get(source.blob)))
                self.merge(math.inf)
        return sum(isinstance(source, Segment) for source in sources)

    def add(self, ids: Array, cases: Array, log_end: int) -> None:
        """File these cases, sorted by id. They count once a snapshot that lists them is committed."""
        for start in range(0, len(ids), _LARGEST_SEGMENT):
            rows = slice(start, start + _LARGEST_SEGMENT)
            content = Slice(ids[rows], cases[rows])
            name = uuid.uuid4().hex[:16]
            number = self._segments[-1].number + 1 if self._segments else 0
            self._write_file(number, name, content)  # first, so that a full disk leaves no blob behind
            packed = SEGMENT.pack(name, {"ids": content.ids, "cases": content.cases.view(np.uint8)})
            blob = self._blobs.put(f"labeller/{self._partition}/cases", packed)
            self._segments.append(Segment(number, name, blob, int(content.cases["closes"].max()), log_end))

    def expire(self) -> list[Blob]:
        """Drop the oldest segments whose cases have all closed. The caller deletes their blobs."""
        dropped = []
        while self._segments and self._has_closed(self._segments[0]):
            dropped.append(self._segments.pop(0).blob)
        oldest_kept = self._segments[0].number if self._segments else math.inf
        while self._files and self._files[0].last < oldest_kept:
            self._merge_in_progress = None
            with self._on_disk():
                self._files.pop(0).file.path.unlink(missing_ok=True)
        return dropped

    def merge(self, seconds: float) -> None:
        """Work on a merge for about this long. It drops closed cases, so all must have been committed."""
        deadline = time.monotonic() + seconds
        if self._merge_in_progress is None:
            self._merge_in_progress = self._merge_steps()
        with self._on_disk():
            for _ in self._merge_in_progress:
                self._blobs.beat()
                if time.monotonic() > deadline:
                    return
        self._merge_in_progress = None

    def _has_closed(self, segment: Segment) -> bool:
        is_mature = segment.log_end <= self._cases.reached[Stage.MATURED]
        return is_mature and segment.closes < self._cases.closed_before

    def sources(self) -> list[_LocalFile | Segment]:
        """Where the cases will come from, oldest first: the largest sound files, and else the topic."""
        on_disk = list(self._sound_files())
        uncovered = list(self._segments)
        sources: list[_LocalFile | Segment] = []
        while uncovered:
            newest = uncovered.pop()
            ending_with_it = [local for local in on_disk if local.name == newest.name]
            if ending_with_it:
                largest = min(ending_with_it, key=lambda local: local.first)
                uncovered = [segment for segment in uncovered if segment.number < largest.first]
                sources.append(largest)
            else:
                sources.append(newest)
        return sources[::-1]

    def _merge_steps(self) -> Iterator[None]:
        """Merge the newest files into one, if that is due. It yields after each slice."""
        sizes = [local.file.blocks for local in self._files]
        too_small = (at for at, size in enumerate(sizes) if size < _MERGE_RATIO * sum(sizes[at + 1 :]))
        start = next(too_small, None)
        if start is None:
            return
        inputs = self._files[start:]
        oldest = inputs[0]
        newest = inputs[-1]
        path = self._path(oldest.first, newest.last, newest.name)
        yield from write(path, merged([local.file for local in reversed(inputs)], self._is_closed))
        result = _LocalFile(oldest.first, newest.last, newest.name, SortedFile(path))
        self._files[start : start + len(inputs)] = [result]
        for local in inputs:
            local.file.path.unlink(missing_ok=True)

    def _is_closed(self, cases: Array) -> Array:
        return self._cases.is_closed(cases, self._cases.closed_before)

    def _find(self, ids: Array) -> Array:
        """The newest filed case of each id, or zeros where there is none."""
        cases = np.zeros(len(ids), CASE)
        if not self._files:
            return cases
        sorted_ids, rows = np.unique(ids, return_inverse=True)
        is_missing = np.ones(len(sorted_ids), bool)
        for local in reversed(self._files):
            local.file.find(sorted_ids, cases, is_missing)
        return cases.take(rows)

    def _write_file(self, number: int, name: str, content: Slice) -> None:
        """Keep one segment as a local file."""
        path = self._path(number, number, name)
        with self._on_disk():
            list(write(path, [content]))
            self._files.append(_LocalFile(number, number, name, SortedFile(path)))

    def _sound_files(self) -> Iterator[_LocalFile]:
        for path in self._folder.glob("*.cases"):
            with suppress(ValueError, Damaged, FileNotFoundError):
                first, last, name = path.stem.split("-")
                yield _LocalFile(int(first), int(last), name, SortedFile(path))

    def _path(self, first: int, last: int, name: str) -> Path:
        return self._folder / f"{first}-{last}-{name}.cases"

    @contextmanager
    def _on_disk(self) -> Iterator[None]:
        """Turns the disk's errors into a recovery or a plain message."""
        try:
            yield
        except FileNotFoundError:
            raise Damaged(f"a file in {self._folder} was deleted while it was being written") from None
        except OSError as error:
            raise Failure(
                f"Cannot write to {self._folder}: {error.strerror}. Nothing is lost. "
                "Make room, or set state_dir, and start the labeller again."
            ) from None
