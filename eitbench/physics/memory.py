"""Allocation of large results with few page faults."""

import math

import numpy as np
import torch
from torch import Tensor

MIN_MAPPED_BYTES = 32 << 20  # glibc maps new pages for every block of at least this size


def allocate_result(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return an uninitialised tensor on the device and in the dtype of `like`.

    NumPy requests huge pages for a large array and torch does not, so that a large tensor causes
    a page fault for every 4 kB that is written.
    """
    byte_count = math.prod(shape) * like.element_size()
    if not like.is_cpu or byte_count < MIN_MAPPED_BYTES:
        return like.new_empty(shape)
    return torch.from_numpy(np.empty(shape, like.new_empty(0).numpy().dtype))
