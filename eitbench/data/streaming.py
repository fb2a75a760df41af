"""`eitbench.dataset`: a torch dataset that simulates a task's samples on demand."""

import operator
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from eitbench.data.measured.storage import MeasuredPart, NamedArrays, load_measured_part
from eitbench.data.samples import Samples, SimulatedSamples, make_samples, observe_samples
from eitbench.data.shards import get_shard_size
from eitbench.data.user_data.functions import attach_function_caches
from eitbench.errors import UsageError
from eitbench.io.files import resolve_workspace
from eitbench.runtime.devices import resolve_device
from eitbench.tasks.catalog import TaskLike, load_task
from eitbench.tasks.specs import Split, Task

CPU_PREFETCH_SIZE = 32  # samples; the solver is faster on a batch
Item = dict[str, Tensor]


class SampleIndexError(UsageError, IndexError):
    """An index is out of range. As an `IndexError`, it also ends iteration over a dataset."""


def dataset(
    task: TaskLike,
    split: Split = "train",
    size: int | None = None,
    workspace: str | Path | None = None,
    *,
    device: torch.device | str = "cpu",
) -> "SampleStream":
    """Create a torch `Dataset` that simulates a task's samples when they are requested.

    An item depends only on its index, so shuffling and `DataLoader` workers do not change it. No
    sample is stored. An item is a dictionary of CPU tensors, with the names that `export` uses:

    - `conductivity`: the phantom on the mesh, (elements,), float32.
    - `image`: the rasterised phantom, (128, 128), float32.
    - `clean`: the complete, noise-free readings, (receivers, sources), float32.
    - `observed`: the noisy readings, zero where unobserved, (receivers, sources), float32.
    - `mask`: true where a reading is observed, (receivers, sources).

    A measured test sample has `observed`, `mask` and its ground truth only.

    Args:
        task: A task, its name or the path of its file.
        split: "train", "validation" or "test".
        size: The number of samples. It defaults to the split's size. Samples beyond that are
            further draws from the same distribution.
        workspace: The directory with measured data and cached meshes. It defaults to
            `$EITBENCH_WORKSPACE` or `.eitbench`.
        device: Where readings and images are computed, such as "cuda". Items equal those of the
            CPU to rounding. With a GPU, use a `DataLoader` without worker processes.

    Returns:
        A map-style dataset of `size` items.

    Raises:
        UsageError: The task, split or device is invalid, `size` is below 1, or `size` exceeds a
            split that comes from a file.

    Example:
        >>> samples = eitbench.dataset("disks-submatrix-1pct", size=1_000_000)
        >>> item = samples[123_456]
        >>> tuple(item["image"].shape), int(item["mask"].sum())
        ((128, 128), 144)
    """
    task, device, workspace = load_task(task), resolve_device(device), resolve_workspace(workspace)
    split_size = len(task.dataset.get_indices(split))
    if size is not None and size < 1:
        raise UsageError(f"the size must be at least 1, not {size}")
    if size and size > split_size and task.dataset.is_split_finite(split):
        raise UsageError(
            f"the size is {size}, but the {split} split of {task.name} comes from a file and has "
            f"only {split_size} samples"
        )
    measured_part = load_measured_part(task.dataset.measured, workspace)
    task.dataset.setup.build_domain(workspace)
    task = attach_function_caches(task)
    return SampleStream(task, split, int(size or split_size), measured_part, device)


def get_sample_arrays(task: Task, samples: Samples) -> NamedArrays:
    """Return the arrays that `export` writes for `samples`, each with one row a sample."""
    observed, mask = observe_samples(task, samples.split, samples)
    arrays = {"observed": observed.numpy(), "mask": mask.numpy(), **samples.truth}
    if isinstance(samples, SimulatedSamples):
        arrays |= {"conductivity": samples.conductivity.astype(float), "clean": samples.values}
    return arrays


class SampleStream(torch.utils.data.Dataset[Item]):
    """The dataset that `dataset` returns. Under sequential access it simulates ahead in batches."""

    def __init__(
        self,
        task: Task,
        split: Split,
        size: int,
        measured_part: MeasuredPart | None,
        device: torch.device,
    ) -> None:
        self._task, self._split, self._size = task, split, size
        self._measured_part, self._device = measured_part, device
        self._prefetch_size = get_shard_size(task.dataset, device, CPU_PREFETCH_SIZE)
        self._prefetched: dict[int, Item] = {}
        self._next_sequential_index: int | None = None

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, requested_indices: Sequence[int]) -> list[Item]:
        """Return a batch of items. A `DataLoader` calls this in place of `__getitem__`."""
        indices = [self._normalise_index(index) for index in requested_indices]
        items = {
            index: self._prefetched.pop(index) for index in set(indices) & self._prefetched.keys()
        }
        missing_indices = [index for index in dict.fromkeys(indices) if index not in items]
        if missing_indices:
            is_sequential = indices[0] == self._next_sequential_index
            extra_count = max(0, self._prefetch_size - len(missing_indices)) if is_sequential else 0
            extra_indices = range(max(indices) + 1, self._size)[:extra_count]
            items |= self._simulate_items([*missing_indices, *extra_indices])
            self._prefetched = {index: items[index] for index in extra_indices}
        self._next_sequential_index = indices[-1] + 1
        return [items[index] for index in indices]

    def _normalise_index(self, index: int) -> int:
        if not -self._size <= operator.index(index) < self._size:
            raise SampleIndexError(
                f"there is no sample {index}: the indices run from 0 to {self._size - 1}"
            )
        return operator.index(index) % self._size

    def _simulate_items(self, indices: list[int]) -> dict[int, Item]:
        samples = make_samples(
            self._task.dataset, self._split, indices, self._measured_part, self._device
        )
        arrays = {
            name: array.astype(np.float32) if array.dtype == np.float64 else array
            for name, array in get_sample_arrays(self._task, samples).items()
        }
        return {
            index: {name: torch.from_numpy(array[row]) for name, array in arrays.items()}
            for row, index in enumerate(indices)
        }
