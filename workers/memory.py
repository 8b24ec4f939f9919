"""How a process that handles large batches manages its memory."""

import ctypes
import gc
import platform
import time

# The options of glibc's mallopt.
_TRIM_THRESHOLD = -1
_TOP_PAD = -2
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8

_SECONDS_BETWEEN_COLLECTIONS = 0.25
_WORK_BETWEEN_COLLECTIONS = 0.05  # seconds of CPU
_SHARE_FOR_COLLECTING = 0.005


def keep_freed_memory() -> None:
    """glibc hands each batch's buffers back to the kernel, and faulting them in again is slow."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 256 << 20)
        mallopt(_TOP_PAD, 64 << 20)
    share_one_heap()


def give_back_freed_memory() -> None:
    """For a process that has gone quiet after some large work."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def share_one_heap() -> None:
    """Or each thread keeps a heap of its own, as large as it has ever needed."""
    import pyarrow as pa  # not at the top, or --help would wait for it

    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)
        pa.set_memory_pool(pa.system_memory_pool())  # and so does Arrow's own pool


def collect_garbage_rarely() -> None:
    """Imports and polls make many objects and little garbage. A worker collects by the clock instead."""
    gc.set_threshold(200_000, 20, 20)


class GarbageCollector:
    """Collects often, since the Kafka client's few reference cycles hold whole responses.

    A collection stops every thread, and takes longer the more objects there are, as in a gateway that has
    fallen behind. So collections get only a small share of the time, and a process that is idle makes few.
    """

    def __init__(self) -> None:
        self._due_at = 0.0
        self._due_at_work = 0.0

    def collect_if_due(self) -> None:
        if time.monotonic() < self._due_at or time.process_time() < self._due_at_work:
            return
        started = time.thread_time()
        gc.collect()
        cost = time.thread_time() - started
        self._due_at_work = time.process_time() + _WORK_BETWEEN_COLLECTIONS
        self._due_at = time.monotonic() + max(_SECONDS_BETWEEN_COLLECTIONS, cost / _SHARE_FOR_COLLECTING)
