"""The blocks of a file of cases, and the compiled loops that check and search them.

Hashes are uniform, so a block is found by interpolation. It is read with `pread`, not mapped: the pages
then stay the kernel's, and a file that is cut short is an error rather than a crash.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from streamcs.columns.compiled import Array, compiled
from streamcs.labelling.cases import CASE

ROWS = 16
BLOCK = np.dtype([("ids", "<u8", ROWS), ("cases", CASE, ROWS), ("check", "<u8")])
CASE_BYTES = CASE.itemsize
PADDING = np.uint64(2**64 - 1)  # the id of an unused row
_BLOCK_BYTES = BLOCK.itemsize
_WORDS = _BLOCK_BYTES // 8
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


class Index(NamedTuple):
    """An open file, and what is held in memory to search it."""

    descriptor: int
    seed: int  # of its checksums
    blocks: int
    stride: int
    fences: Array  # the first id of every `stride`th block, and of the last
    filter: Array  # a Bloom filter with one bit for each id


def checksums(blocks: Array, seed: int, first: int) -> Array:
    """The checksum of each of these blocks, of which the first is block number `first` of its file."""
    words = blocks.view(np.uint64)
    words.flags.writeable = False  # one array type, and so one compilation
    return _checksum_all(words, seed, first)


def compile_loops() -> None:
    """Run each loop once, with no file and nothing to look for."""
    no_ids = np.empty(0, np.uint64)
    index = Index(descriptor=-1, seed=0, blocks=0, stride=1, fences=no_ids, filter=np.empty(0, np.uint8))
    checksums(np.empty(0, BLOCK), 0, 0)
    fill_index(index, np.arange(0))
    find_cases(index, no_ids, np.empty((0, CASE_BYTES), np.uint8), np.empty(0, bool))


@compiled
def fill_index(index: Index, numbers: Array) -> None:
    """Fill in the fences and the filter from these blocks. It stops at a block that is not sound."""
    block = np.empty(_WORDS, np.uint64)
    for fence, number in enumerate(numbers):
        if not _read(index, number, block):
            return
        index.fences[fence] = block[0]
        for id in block[:ROWS]:
            byte, bit = _filter_bit(id, len(index.filter))
            index.filter[byte] |= bit


@compiled
def find_cases(index: Index, ids: Array, cases: Array, is_missing: Array) -> bool:
    """Copy the bytes of each missing case that the file has into `cases`. False if a block is not sound."""
    fences = index.fences
    block = np.empty(_WORDS, np.uint64)
    cases_in_block = block[ROWS:].view(np.uint8)
    loaded = -1  # the number of the block that was last read
    for row, id in enumerate(ids):
        byte, bit = _filter_bit(id, len(index.filter))
        if not is_missing[row] or not index.filter[byte] & bit or not fences[0] <= id < PADDING:
            continue

        # Guess the block from how far the id lies between two fences.
        fence = np.searchsorted(fences, id, "right") - 1
        low = fence * index.stride
        high = min(low + index.stride, index.blocks - 1)
        share = (id - fences[fence]) / (fences[fence + 1] - fences[fence] + 1.0)
        number = min(low + int((high - low) * share), high - 1)

        # Then walk from there towards it.
        while low <= number < high:
            if number != loaded and not _read(index, number, block):
                return False
            loaded = number
            if id < block[0]:
                high = number
                number -= 1
            elif id > block[ROWS - 1]:
                number += 1
                low = number
            else:
                for at in range(ROWS):
                    if block[at] == id:
                        cases[row] = cases_in_block[at * CASE_BYTES : (at + 1) * CASE_BYTES]
                        is_missing[row] = False
                break
    return True


@compiled
def _checksum_all(words: Array, seed: int, first: int) -> Array:
    checks = np.empty(len(words) // _WORDS, np.uint64)
    for at in range(len(checks)):
        checks[at] = _checksum(words[at * _WORDS : (at + 1) * _WORDS], seed, first + at)
    return checks


@compiled
def _checksum(block: Array, seed: int, number: int) -> np.uint64:
    """A sum of the block's words, each with a weight of its own. The last word is the stored checksum."""
    total = np.uint64(seed) + (np.uint64(number + 1) << np.uint64(32))
    for at in range(_WORDS - 1):
        folded = block[at] ^ (block[at] >> np.uint64(32))
        weight = np.uint64(0x9E3779B97F4A7C15) + np.uint64(2 * at)
        total += folded * weight
    return total


@compiled
def _read(index: Index, number: int, block: Array) -> bool:
    """Read a block of the file into `block`, and say whether it is sound."""
    address = np.uintp(block.ctypes.data)
    size = _pread(np.intc(index.descriptor), address, np.uintp(_BLOCK_BYTES), _BLOCK_BYTES * number)
    return bool(size == _BLOCK_BYTES and block[-1] == _checksum(block, index.seed, number))


@compiled
def _filter_bit(id: np.uint64, size: int) -> tuple[np.uint64, np.uint8]:
    """An id's byte and bit in a filter of this size, from its high and its low bits."""
    byte = ((id >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32)
    bit = np.uint8(1 << (int(id) & 7))
    return byte, bit
