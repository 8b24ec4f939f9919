"""How a process that handles large batches manages its memory."""

import ctypes
import gc
import platform

# The options of glibc's mallopt.
_TRIM_THRESHOLD = -1
_TOP_PAD = -2
_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """glibc hands each batch's buffers back to the kernel, and faulting them in again is slow."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 256 << 20)
        mallopt(_TOP_PAD, 64 << 20)


def collect_garbage_rarely() -> None:
    """Imports and polls make many objects and little garbage. A worker collects by the clock instead."""
    gc.set_threshold(200_000, 20, 20)
