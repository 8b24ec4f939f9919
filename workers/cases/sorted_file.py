"""A file of cases in order of their ids' hashes: how it is written, searched and merged with others."""

import os
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from streamcs.columns.compiled import Array
from streamcs.labelling.cases import CASE

from ..errors import Damaged
from .blocks import BLOCK, CASE_BYTES, PADDING, ROWS, WORDS, Index, checksums, fill_index, find_cases

VERSION = 2
_MOST_FENCES = 1 << 16
_BLOCKS_AT_ONCE = 1024


class Slice(NamedTuple):
    """Some sorted ids, and their cases."""

    ids: Array
    cases: Array

    def split(self, count: int) -> tuple["Slice", "Slice"]:
        """The first `count` rows, and the rest."""
        return Slice(self.ids[:count], self.cases[:count]), Slice(self.ids[count:], self.cases[count:])


class SortedFile:
    """An open file. When it turns out to be corrupt, it deletes itself and raises `Damaged`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        self.blocks = os.fstat(descriptor).st_size // BLOCK.itemsize
        stride = self.blocks // _MOST_FENCES + 1
        fenced_blocks = np.append(np.arange(0, self.blocks - 1, stride), self.blocks - 1)
        fences = np.zeros(len(fenced_blocks), np.uint64)
        # Most ids are not in a small file, and the filter tells that without a read. Not every block of a
        # large file is read now, so its filter lets every id through.
        id_filter = np.zeros(self.blocks * ROWS, np.uint8) if stride == 1 else np.full(1, 255, np.uint8)
        self._index = Index(descriptor, _seed(path), WORDS, self.blocks, stride, fences, id_filter)
        fill_index(self._index, fenced_blocks)
        self._check(fences[-1] == PADDING)  # a whole file ends with a block of nothing but padding

    def find(self, ids: Array, cases: Array, is_missing: Array) -> None:
        """Fill in the missing cases that this file has. Sorted ids share their reads."""
        as_bytes = cases.view(np.uint8).reshape(len(cases), CASE_BYTES)
        self._check(find_cases(self._index, ids, as_bytes, is_missing))

    def slices(self) -> Iterator[Slice]:
        """The whole file, in order."""
        for first in range(0, self.blocks, _BLOCKS_AT_ONCE):
            size = min(_BLOCKS_AT_ONCE, self.blocks - first) * BLOCK.itemsize
            data = os.pread(self._index.descriptor, size, first * BLOCK.itemsize)
            self._check(len(data) == size)
            blocks = np.frombuffer(data, BLOCK)
            self._check(np.array_equal(blocks["check"], checksums(blocks, self._index.seed, first)))
            ids = blocks["ids"].ravel()
            cases = blocks["cases"].view(np.uint8).ravel().view(CASE)
            used = np.count_nonzero(ids != PADDING)
            if used:
                yield Slice(ids[:used], cases[:used])

    def _check(self, is_sound: bool) -> None:
        if not is_sound:
            self.path.unlink(missing_ok=True)
            raise Damaged(f"{self.path} is corrupt")


def write(path: Path, slices: Iterable[Slice]) -> Iterator[None]:
    """Write a file, which appears whole or not at all. It yields after each slice, so that other work can
    go on."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    written = 0
    try:
        with partial.open("wb") as file:
            for content in _in_whole_blocks(slices):
                blocks = np.empty(len(content.ids) // ROWS, BLOCK)
                blocks["ids"] = content.ids.reshape(-1, ROWS)
                case_bytes = content.cases.view(np.uint8)
                blocks["cases"].view(np.uint8)[:] = case_bytes.reshape(-1, ROWS * CASE_BYTES)
                blocks["check"] = checksums(blocks, _seed(path), written)
                file.write(blocks.data)
                written += len(blocks)
                yield
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def merged(files: Sequence[SortedFile], is_closed: Callable[[Array], Array]) -> Iterator[Slice]:
    """The files' open cases, in order. Of an id that several files have, the first file's case stands."""
    readers = [file.slices() for file in files]
    fronts = [next(reader, None) for reader in readers]
    while any(fronts):
        # No file can have a smaller id than this still to come.
        limit = min(front.ids[-1] for front in fronts if front)
        taken = []
        for at, front in enumerate(fronts):
            if front:
                part, rest = front.split(front.ids.searchsorted(limit, "right"))
                taken.append(part)
                fronts[at] = rest if len(rest.ids) else next(readers[at], None)
        together = _joined(taken)
        ids, first_rows = np.unique(together.ids, return_index=True)
        cases = together.cases.take(first_rows)
        is_open = ~is_closed(cases)
        yield Slice(ids[is_open], cases.compress(is_open))


def _in_whole_blocks(slices: Iterable[Slice]) -> Iterator[Slice]:
    """The same rows, cut at the ends of blocks, and padded so that the last block has nothing else."""
    rest = _padding(0)
    for more in slices:
        rows = _joined([rest, more])
        whole, rest = rows.split(len(rows.ids) // ROWS * ROWS)
        yield whole
    to_fill_a_block = -len(rest.ids) % ROWS
    yield _joined([rest, _padding(to_fill_a_block + ROWS)])


def _padding(rows: int) -> Slice:
    return Slice(np.full(rows, PADDING), np.zeros(rows, CASE))


def _joined(slices: list[Slice]) -> Slice:
    """Cases are joined as bytes, which is much faster than field by field."""
    ids = np.concatenate([ids for ids, _ in slices])
    as_bytes = np.concatenate([cases.view(np.uint8) for _, cases in slices])
    return Slice(ids, as_bytes.view(CASE))


def _seed(path: Path) -> int:
    """The seed of a file's checksums, so that a block is sound only in its own file and version."""
    return int(crc32c(f"{VERSION}/{path.name}".encode()))
