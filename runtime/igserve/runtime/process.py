"""The C library's allocator, told how a server uses memory. Only glibc has these controls."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
_MIB = 2**20


def keep_between_passes() -> None:
    """Each pass frees what the next one needs again, and getting it back from the kernel costs a fifth of a pass."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in (_MMAP_THRESHOLD, 32 * _MIB), (_TRIM_THRESHOLD, 512 * _MIB), (_TOP_PAD, 64 * _MIB):
            ctypes.CDLL(None).mallopt(setting, size)


def return_free_pages() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
