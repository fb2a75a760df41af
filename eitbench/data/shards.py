"""Splits samples into shards, so that intermediate arrays exist for one shard at a time."""

from collections.abc import Iterable
from math import prod

import numpy as np
import torch

from eitbench.tasks.specs import Dataset

CPU_SHARD_SIZE = 50  # samples; the allocator can reuse temporary arrays of this size
MAX_GPU_SHARD_SIZE = 2048  # samples
MAX_GPU_SHARD_READINGS = 2**25  # 256 MiB in float64


def get_shard_size(dataset: Dataset, device: torch.device, cpu_size: int = CPU_SHARD_SIZE) -> int:
    """Return how many samples to simulate at once: `cpu_size` on the CPU, and more on a GPU."""
    if device.type == "cpu":
        return cpu_size
    return min(MAX_GPU_SHARD_SIZE, MAX_GPU_SHARD_READINGS // prod(dataset.setup.shape))


def split_into_shards(indices: range, size: int) -> list[range]:
    """Split `indices` into consecutive ranges of at most `size` indices."""
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def concatenate_shards(
    shards: Iterable[dict[str, np.ndarray]], row_count: int
) -> dict[str, np.ndarray]:
    """Concatenate the shards' arrays by name, consuming one shard at a time.

    `row_count` is the total number of rows, for which the result is allocated in advance.
    """
    arrays: dict[str, np.ndarray] = {}
    start = 0
    for shard in shards:
        for name, array in shard.items():
            if name not in arrays:
                arrays[name] = np.empty((row_count, *array.shape[1:]), array.dtype)
            arrays[name][start : start + len(array)] = array
        start += len(array)
    return arrays
