"""Keeping the memory of freed tensors and pictures, as a sweep's workers do through their environment."""

import ctypes
import platform

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc would hand each large block back, and fault it in again. It lasts as long as the process."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        # Older versions refuse a threshold above 32 MiB.
        if library.mallopt(_MMAP_THRESHOLD, 2**28) or library.mallopt(_MMAP_THRESHOLD, 2**25):
            library.mallopt(_TRIM_THRESHOLD, 2**30)
