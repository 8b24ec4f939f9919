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
# The loops are given this, since Numba's cache would not notice if a case changed its size.
WORDS = BLOCK.itemsize // 8
_BLOCKS_PER_READ = 64  # when every block is wanted
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


class Index(NamedTuple):
    """An open file, and what is held in memory to search it."""

    descriptor: int
    seed: int  # of its checksums
    words: int  # of a block
    blocks: int
    stride: int
    fences: Array  # the first id of every `stride`th block, and of the last
    filter: Array  # a Bloom filter with one bit for each id


def checksums(blocks: Array, seed: int, first: int) -> Array:
    """The checksum of each of these blocks, of which the first is block number `first` of its file."""
    words = blocks.view(np.uint64).reshape(len(blocks), WORDS)
    words.flags.writeable = False  # one array type, and so one compilation
    return _checksum_all(words, seed, first)


def compile_loops() -> None:
    """Run each loop once, with no file and nothing to look for."""
    no_ids = np.empty(0, np.uint64)
    index = Index(
        descriptor=-1, seed=0, words=WORDS, blocks=0, stride=1, fences=no_ids, filter=np.empty(0, np.uint8)
    )
    checksums(np.empty(0, BLOCK), 0, 0)
    fill_index(index, np.arange(0))
    find_cases(index, no_ids, np.empty((0, CASE_BYTES), np.uint8), np.empty(0, bool))


@compiled
def fill_index(index: Index, numbers: Array) -> None:
    """Fill in the fences and the filter from these blocks. It stops at a block that is not sound."""
    loaded = np.empty((_BLOCKS_PER_READ if index.stride == 1 else 1, index.words), np.uint64)
    for fence, number in enumerate(numbers):
        if fence % len(loaded) == 0 and not _read(index, number, loaded[: len(numbers) - fence]):
            return
        block = loaded[fence % len(loaded)]
        index.fences[fence] = block[0]
        for id in block[:ROWS]:
            byte, bit = _filter_bit(id, len(index.filter))
            index.filter[byte] |= bit


@compiled
def find_cases(index: Index, ids: Array, cases: Array, is_missing: Array) -> bool:
    """Copy the bytes of each missing case that the file has into `cases`. False if a block is not sound."""
    fences = index.fences
    one_block = np.empty((1, index.words), np.uint64)
    block = one_block[0]
    cases_in_block = block[ROWS:].view(np.uint8)
    case_bytes = cases.shape[1]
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
            if number != loaded and not _read(index, number, one_block):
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
                        for place in range(case_bytes):
                            cases[row, place] = cases_in_block[at * case_bytes + place]
                        is_missing[row] = False
                break
    return True


@compiled
def _checksum_all(words: Array, seed: int, first: int) -> Array:
    checks = np.empty(len(words), np.uint64)
    for at in range(len(checks)):
        checks[at] = _checksum(words[at], seed, first + at)
    return checks


@compiled
def _checksum(block: Array, seed: int, number: int) -> np.uint64:
    """A sum of the block's words, each with a weight of its own. The last word is the stored checksum."""
    total = np.uint64(seed) + (np.uint64(number + 1) << np.uint64(32))
    for at in range(len(block) - 1):
        folded = block[at] ^ (block[at] >> np.uint64(32))
        weight = np.uint64(0x9E3779B97F4A7C15) + np.uint64(2 * at)
        total += folded * weight
    return total


@compiled
def _read(index: Index, first: int, blocks: Array) -> bool:
    """Read from block number `first` on into `blocks`, and say whether they are all sound."""
    address = np.uintp(blocks.ctypes.data)
    size = _pread(np.intc(index.descriptor), address, np.uintp(8 * blocks.size), 8 * index.words * first)
    is_sound = bool(size == 8 * blocks.size)
    for at in range(len(blocks)):
        is_sound &= blocks[at, -1] == _checksum(blocks[at], index.seed, first + at)
    return is_sound


@compiled
def _filter_bit(id: np.uint64, size: int) -> tuple[np.uint64, np.uint8]:
    """An id's byte and bit in a filter of this size, from its high and its low bits."""
    byte = ((id >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32)
    bit = np.uint8(1 << (int(id) & 7))
    return byte, bit
