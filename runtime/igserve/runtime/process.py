"""Settings of the whole process, for one that does nothing but serve. The service itself sets none."""

import asyncio
import ctypes
import gc
import os
import platform
import signal
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
_MIB = 2**20


@contextmanager
def tuned_for_serving() -> Iterator[None]:
    """Load the models inside it."""
    # Each new number of rows makes new oneDNN kernels, and keeping the usual 1,024 of them costs over a gigabyte and
    # saves no time. A pass uses up to three dozen.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "48")  # Torch's
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "96")
    yield
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
        # Each pass frees what the next one needs again, and getting it back from the kernel costs a fifth of a pass.
        for setting, size in (_MMAP_THRESHOLD, 32 * _MIB), (_TRIM_THRESHOLD, 512 * _MIB), (_TOP_PAD, 64 * _MIB):
            ctypes.CDLL(None).mallopt(setting, size)
    gc.freeze()  # or each full collection walks all of Torch's objects, and stalls every call


def stop_signals() -> asyncio.Event:
    """It is set at each SIGINT or SIGTERM."""
    signalled = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    return signalled
