"""One partition's filed cases.

Each time the memory fills, its cases become a segment in the state topic, which is never changed, and is
deleted when they have all closed. The local files are those segments merged, so that a look-up reads few.
"""

import os
import tempfile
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

from ..errors import Damaged, Failure
from ..kafka.blobs import Blob, Blobs
from ..settings import WorkerSettings
from .sorted_file import SortedFile, merged, write

SEGMENT = Format("case segment", 1, str)  # the head is its name
_LARGEST_SEGMENT = 250_000
_RATIO = 8  # a file is merged with the newer ones when it is less than this many times their size


class Segment(msgspec.Struct, frozen=True, array_like=True):
    number: int
    name: str  # never used again, so it stands for all the segments up to this one
    blob: Blob
    closes: int  # the last minute of any of its cases
    head: int  # their decisions are before this place in the log


class _Run(NamedTuple):
    """A file, and the first and last of the segments in it."""

    first: int
    last: int
    name: str
    file: SortedFile


class Archive:
    def __init__(self, cases: Cases, blobs: Blobs, settings: WorkerSettings, partition: int) -> None:
        self._cases, self._blobs, self._partition = cases, blobs, partition
        self._home = Path(settings.state_dir or Path(tempfile.gettempdir(), f"streamcs-{os.getuid()}"))
        self._folder = self._home / settings.prefix / f"cases-{partition}"
        self._segments, self._runs = list[Segment](), list[_Run]()  # oldest first
        self._merging: Iterator[None] | None = None
        cases.filed = self._find

    def load(self, arrays: Mapping[str, Array]) -> None:
        if "segments" in arrays:
            self._segments = msgspec.json.decode(arrays["segments"].tobytes(), type=list[Segment])

    def arrays(self) -> dict[str, Array]:
        return {"segments": np.frombuffer(msgspec.json.encode(self._segments), np.uint8)}

    def open(self) -> int:
        """Use the files that fit, delete the others, and fetch what is missing. Returns how many segments."""
        with self._on_disk():
            self._home.mkdir(0o700, parents=True, exist_ok=True)
            found, plan, left = list(self._sound_files()), list[_Run | Segment](), list(self._segments)
            while left:
                runs = (run for run in found if run.name == left[-1].name)
                plan.append(run := min(runs, key=lambda run: run.first, default=left[-1]))
                del left[max(0, run.first - left[0].number) if isinstance(run, _Run) else -1 :]
            for path in set(self._folder.glob("*")) - {
                run.file.path for run in plan if isinstance(run, _Run)
            }:
                path.unlink(missing_ok=True)
        for item in reversed(plan):
            if isinstance(item, _Run):
                self._runs.append(item)
                continue
            arrays = SEGMENT.unpack(self._blobs.get(item.blob))[1]
            self._keep(item.number, item.name, arrays["ids"], arrays["cases"].view(CASE))
            self.merge(np.inf)
        return sum(isinstance(item, Segment) for item in plan)

    def add(self, ids: Array, cases: Array, head: int) -> None:
        """They count once a snapshot that lists them has been committed."""
        for start in range(0, len(ids), _LARGEST_SEGMENT):
            rows, name = slice(start, start + _LARGEST_SEGMENT), uuid.uuid4().hex[:16]
            number = self._segments[-1].number + 1 if self._segments else 0
            self._keep(number, name, ids[rows], cases[rows])  # first, so that a full disk leaves no blob
            packed = SEGMENT.pack(name, {"ids": ids[rows], "cases": cases[rows].view(np.uint8)})
            blob = self._blobs.put(f"labeller/{self._partition}/cases", packed)
            self._segments.append(Segment(number, name, blob, int(cases["closes"][rows].max()), head))

    def expire(self) -> list[Blob]:
        """Drop the oldest segments, if all of their cases have closed. The caller deletes their blobs."""
        cases, segments, dropped = self._cases, self._segments, []
        while (
            segments
            and segments[0].closes < cases.closed_before
            and segments[0].head <= cases.reached[Stage.MATURED]
        ):
            dropped.append(segments.pop(0).blob)
        while self._runs and (not segments or self._runs[0].last < segments[0].number):
            self._merging = None
            with self._on_disk():
                self._runs.pop(0).file.path.unlink(missing_ok=True)
        return dropped

    def merge(self, seconds: float) -> None:
        """Work on a merge for about this long. It drops closed cases, so all must have been committed."""
        deadline = time.monotonic() + seconds
        self._merging = self._merging or self._merge()
        with self._on_disk():
            for _ in self._merging:
                self._blobs.beat()
                if time.monotonic() > deadline:
                    return
        self._merging = None

    def _merge(self) -> Iterator[None]:
        sizes, cases = [run.file.blocks for run in self._runs], self._cases
        start = next((at for at, size in enumerate(sizes) if size < _RATIO * sum(sizes[at + 1 :])), None)
        if start is None:
            return
        runs = self._runs[start:]
        first, last, name = runs[0].first, runs[-1].last, runs[-1].name
        slices = merged(
            [run.file for run in runs[::-1]], lambda some: cases.is_closed(some, cases.closed_before)
        )
        yield from write(path := self._path(first, last, name), slices)
        self._runs[start : start + len(runs)] = [_Run(first, last, name, SortedFile(path))]
        for run in runs:
            run.file.path.unlink(missing_ok=True)

    def _find(self, ids: Array) -> Array:
        cases = np.zeros(len(ids), CASE)
        if not self._runs:
            return cases
        ids, which = np.unique(ids, return_inverse=True)
        is_missing = np.ones(len(ids), bool)
        for run in reversed(self._runs):
            run.file.find(ids, cases, is_missing)
        return cases.take(which)

    def _keep(self, number: int, name: str, ids: Array, cases: Array) -> None:
        with self._on_disk():
            list(write(path := self._path(number, number, name), iter([(ids, cases)])))
            self._runs.append(_Run(number, number, name, SortedFile(path)))

    def _sound_files(self) -> Iterator[_Run]:
        for path in self._folder.glob("*.cases"):
            with suppress(ValueError, Damaged, FileNotFoundError):
                first, last, name = path.stem.split("-")
                yield _Run(int(first), int(last), name, SortedFile(path))

    def _path(self, first: int, last: int, name: str) -> Path:
        return self._folder / f"{first}-{last}-{name}.cases"

    @contextmanager
    def _on_disk(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise Damaged(f"a file in {self._folder} was deleted while it was being written") from None
        except OSError as error:
            raise Failure(
                f"Cannot write to {self._folder}: {error.strerror}. Nothing is lost. "
                "Make room, or set state_dir, and start the labeller again."
            ) from None
