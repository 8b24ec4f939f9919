"""Cases in order of their ids' hashes, in blocks that each carry a checksum.

Hashes are uniform, so a block is found by interpolation. It is read with `pread`, not mapped: the pages
then stay the kernel's, and a file that is cut short is an error rather than a crash.
"""

import os
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from crc32c import crc32c
from numba import types

from streamcs.columns.compiled import Array, compiled
from streamcs.labelling.cases import CASE

from ..errors import Damaged

VERSION = 1
_ROWS = 16
_BLOCK = np.dtype([("ids", "<u8", _ROWS), ("cases", CASE, _ROWS), ("check", "<u8")])
_WORDS, _CASE_BYTES = _BLOCK.itemsize // 8, CASE.itemsize
_PADDING = np.uint64(2**64 - 1)
_MOST_FENCES = 1 << 16
_BLOCKS_AT_ONCE = 1024
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))

Slice = tuple[Array, Array]  # some sorted ids, and their cases


class SortedFile:
    def __init__(self, path: Path) -> None:
        self.path, self._seed = path, _seed(path)
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        # The last block has only padding, and so shows that the file is whole.
        self.blocks = os.fstat(self._file).st_size // _BLOCK.itemsize
        self._stride = self.blocks // _MOST_FENCES + 1
        firsts = np.append(np.arange(0, self.blocks - 1, self._stride), self.blocks - 1)
        self._fences = np.zeros(len(firsts), np.uint64)
        # Most ids are not in a small file, and a bit for each tells that without a read.
        self._marks = (
            np.zeros(self.blocks * _ROWS, np.uint8) if self._stride == 1 else np.full(1, 255, np.uint8)
        )
        _survey(self._file, self._seed, firsts, self._fences, self._marks)
        self._check(self._fences[-1] == _PADDING)

    def find(self, ids: Array, cases: Array, is_missing: Array) -> None:
        """Fill in the missing cases that this file has. Sorted ids share their reads."""
        rows = cases.view(np.uint8).reshape(len(cases), _CASE_BYTES)
        self._check(
            _find(
                self._file,
                self._seed,
                self._fences,
                self._marks,
                self._stride,
                self.blocks,
                ids,
                rows,
                is_missing,
            )
        )

    def slices(self) -> Iterator[Slice]:
        for first in range(0, self.blocks, _BLOCKS_AT_ONCE):
            size = min(_BLOCKS_AT_ONCE, self.blocks - first) * _BLOCK.itemsize
            data = os.pread(self._file, size, first * _BLOCK.itemsize)
            self._check(len(data) == size)
            blocks = np.frombuffer(data, _BLOCK)
            self._check(bool((blocks["check"] == _checksums(blocks, self._seed, first)).all()))
            ids, cases = blocks["ids"].ravel(), blocks["cases"].view(np.uint8).ravel().view(CASE)
            if used := np.count_nonzero(ids != _PADDING):
                yield ids[:used], cases[:used]

    def _check(self, is_sound: bool) -> None:
        if not is_sound:
            self.path.unlink(missing_ok=True)
            raise Damaged(f"{self.path} is corrupt")


def write(path: Path, slices: Iterator[Slice]) -> Iterator[None]:
    """It yields after each slice, so that other work can go on. The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, seed, written = path.with_name(f"{uuid.uuid4().hex}.partial"), _seed(path), 0
    ids, cases = np.empty(0, np.uint64), np.empty(0, CASE)
    try:
        with partial.open("wb") as file:
            for more in chain(slices, [None]):
                padding = -len(ids) % _ROWS + _ROWS
                added = more or (np.full(padding, _PADDING), np.zeros(padding, CASE))
                ids, cases = np.append(ids, added[0]), _joined([cases, added[1]])
                blocks = np.empty(len(ids) // _ROWS, _BLOCK)
                whole = len(blocks) * _ROWS
                blocks["ids"] = ids[:whole].reshape(-1, _ROWS)
                blocks["cases"].view(np.uint8)[:] = (
                    cases[:whole].view(np.uint8).reshape(-1, _ROWS * _CASE_BYTES)
                )
                blocks["check"] = _checksums(blocks, seed, written)
                file.write(blocks.data)
                ids, cases, written = ids[whole:], cases[whole:], written + len(blocks)
                yield
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def merged(files: Sequence[SortedFile], is_closed: Callable[[Array], Array]) -> Iterator[Slice]:
    """Of an id that several have, the first file's case stands."""
    readers = [file.slices() for file in files]
    heads = {at: some for at, reader in enumerate(readers) if (some := next(reader, None))}
    while heads:
        reached, taken = min(ids[-1] for ids, _ in heads.values()), []
        for at, (ids, cases) in list(heads.items()):
            count = ids.searchsorted(reached, "right")
            taken.append((ids[:count], cases[:count]))
            if rest := (ids[count:], cases[count:]) if count < len(ids) else next(readers[at], None):
                heads[at] = rest
            else:
                del heads[at]
        ids, first = np.unique(np.concatenate([ids for ids, _ in taken]), return_index=True)
        cases = _joined([cases for _, cases in taken]).take(first)
        is_open = ~is_closed(cases)
        yield ids[is_open], cases.compress(is_open)


def compile_loops() -> None:
    """With no file, and nothing to look for."""
    ids, marks, is_missing = np.empty(0, np.uint64), np.empty(0, np.uint8), np.empty(0, bool)
    _checksums(np.empty(0, _BLOCK), 0, 0)
    _survey(-1, 0, np.arange(0), ids, marks)
    _find(-1, 0, ids, marks, 1, 0, ids, marks.reshape(0, _CASE_BYTES), is_missing)


def _joined(parts: list[Array]) -> Array:
    return np.concatenate([cases.view(np.uint8) for cases in parts]).view(CASE)


def _seed(path: Path) -> int:
    """So that a block is sound only in its own place, of its own file, in this version."""
    return int(crc32c(f"{VERSION}/{path.name}".encode()))


def _checksums(blocks: Array, seed: int, first: int) -> Array:
    words = blocks.view(np.uint64)
    words.flags.writeable = False  # one array type, and so one compilation
    return _checksum_all(words, seed, first)


@compiled
def _checksum_all(words: Array, seed: int, first: int) -> Array:
    checks = np.empty(len(words) // _WORDS, np.uint64)
    for at in range(len(checks)):
        checks[at] = _checksum(words[at * _WORDS : (at + 1) * _WORDS], seed, first + at)
    return checks


@compiled
def _checksum(block: Array, seed: int, number: int) -> np.uint64:
    total = np.uint64(seed) + (np.uint64(number + 1) << np.uint64(32))
    for at in range(_WORDS - 1):
        total += (block[at] ^ (block[at] >> np.uint64(32))) * (
            np.uint64(0x9E3779B97F4A7C15) + np.uint64(2 * at)
        )
    return total


@compiled
def _read(file: int, seed: int, number: int, block: Array) -> bool:
    size = _pread(np.intc(file), np.uintp(block.ctypes.data), np.uintp(8 * _WORDS), 8 * _WORDS * number)
    return bool(size == 8 * _WORDS and block[-1] == _checksum(block, seed, number))


@compiled
def _survey(file: int, seed: int, numbers: Array, fences: Array, marks: Array) -> None:
    block = np.empty(_WORDS, np.uint64)
    for at, number in enumerate(numbers):
        if not _read(file, seed, number, block):
            return
        fences[at] = block[0]
        for id in block[:_ROWS]:
            byte, bit = _mark(id, len(marks))
            marks[byte] |= bit


@compiled
def _mark(id: np.uint64, size: int) -> tuple[np.uint64, np.uint8]:
    return ((id >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32), np.uint8(1 << (int(id) & 7))


@compiled
def _find(
    file: int,
    seed: int,
    fences: Array,
    marks: Array,
    stride: int,
    blocks: int,
    ids: Array,
    rows: Array,
    is_missing: Array,
) -> bool:
    block, held = np.empty(_WORDS, np.uint64), -1
    cases = block[_ROWS:].view(np.uint8)
    for row, id in enumerate(ids):
        byte, bit = _mark(id, len(marks))
        if not is_missing[row] or not marks[byte] & bit or not fences[0] <= id < _PADDING:
            continue
        fence = np.searchsorted(fences, id, "right") - 1
        low, high = fence * stride, min(fence * stride + stride, blocks - 1)
        number = low + int((high - low) * ((id - fences[fence]) / (fences[fence + 1] - fences[fence] + 1.0)))
        number = min(number, high - 1)
        while low <= number < high:
            if number != held and not _read(file, seed, number, block):
                return False
            held = number
            if id < block[0]:
                high, number = number, number - 1
            elif id > block[_ROWS - 1]:
                low = number = number + 1
            else:
                for at in range(_ROWS):
                    if block[at] == id:
                        rows[row], is_missing[row] = cases[at * _CASE_BYTES : (at + 1) * _CASE_BYTES], False
                break
    return True
