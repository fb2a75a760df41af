"""Tuning of glibc's allocator, so that each training step reuses the memory of the last."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
MAX_MMAP_THRESHOLD_BYTES = 32 << 20  # glibc's limit; larger blocks are always mapped separately
THREAD_HEAP_BYTES = 64 << 20  # with this much padding, a thread's empty heaps are retained too
MAX_RETAINED_BYTES = 1 << 30
DEFAULT_TOP_PAD_BYTES = 128 << 10
DEFAULT_RETAINED_BYTES = 2 * MAX_MMAP_THRESHOLD_BYTES


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Make glibc retain freed memory within the context, and release it before and after.

    By default glibc returns a step's activations to the system, and the page faults of
    allocating them again take up to a fifth of the next step.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc_trim(0)
    libc.mallopt(M_MMAP_THRESHOLD, MAX_MMAP_THRESHOLD_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, MAX_RETAINED_BYTES)
    libc.mallopt(M_TOP_PAD, THREAD_HEAP_BYTES)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, DEFAULT_RETAINED_BYTES)
        libc.mallopt(M_TOP_PAD, DEFAULT_TOP_PAD_BYTES)
        libc.malloc_trim(0)
