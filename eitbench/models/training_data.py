"""Builds the `TrainingSet` that a method's `fit` receives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch

from eitbench.data.samples import SimulatedSamples
from eitbench.data.shards import get_shard_size, split_into_shards
from eitbench.data.user_data.functions import attach_function_caches
from eitbench.interface.training_set import TrainingSet
from eitbench.physics.setup import Setup
from eitbench.runtime.devices import resolve_device
from eitbench.tasks.catalog import get_instrument, list_measured_parts
from eitbench.tasks.readings import get_observable_mask
from eitbench.tasks.setups import build_setup
from eitbench.tasks.specs import Split, Task

TRAINING_SHARD_SIZE = 250  # samples in one shard of a training or validation split


def build_training_set(
    task: Task,
    device: torch.device | str = "cpu",
    shards: Callable[[Split], Iterable[SimulatedSamples]] | None = None,
    all_parts: bool = False,
) -> TrainingSet:
    """Build a task's training set, with its validation split.

    Args:
        task: The task to train on.
        device: The device that holds the set. Readings and images are computed on it.
        shards: Maps a split to its samples, in shards of consecutive indices. By default the
            samples are drawn here.
        all_parts: Whether a measured task trains under the masks of all parts of its dataset.

    Raises:
        UsageError: The device is not usable, or a user's phantoms are invalid.
    """
    task, device = attach_function_caches(task), resolve_device(device)
    shard_size = get_shard_size(task.dataset, device, TRAINING_SHARD_SIZE)

    def draw_shards(split: Split) -> Iterator[SimulatedSamples]:
        for indices in split_into_shards(task.dataset.get_indices(split), shard_size):
            yield SimulatedSamples(task.dataset, split, indices)

    get_shards, setup = shards or draw_shards, build_setup(task.dataset.setup)
    train = _build_split(task, setup, "train", get_shards("train"), device)
    validation = _build_split(task, setup, "validation", get_shards("validation"), device)
    part_masks = _stack_part_masks(task, device) if all_parts else None
    return replace(train, parts=part_masks, held_out=replace(validation, parts=part_masks))


def _stack_part_masks(task: Task, device: torch.device) -> torch.Tensor | None:
    masks = [get_observable_mask(part) for part in list_measured_parts(task)]
    return torch.from_numpy(np.stack(masks)).to(device) if masks else None


def _build_split(
    task: Task,
    setup: Setup,
    split: Split,
    shards: Iterable[SimulatedSamples],
    device: torch.device,
) -> TrainingSet:
    """Fill preallocated tensors shard by shard, so that peak memory stays near the set's size."""
    sample_count = len(task.dataset.get_indices(split))

    def allocate_rows(*shape: int) -> torch.Tensor:
        return torch.empty(sample_count, *shape, dtype=torch.float32, device=device)

    images = allocate_rows(*setup.inside.shape)
    conductivity = allocate_rows(setup.elements)
    normalised = allocate_rows(*setup.shape)
    is_unmeasurable = ~setup.measurable.to(device)
    for samples in shards:
        rows = slice(samples.indices[0], samples.indices[-1] + 1)
        reference = torch.from_numpy(samples.reference).to(device)
        images[rows] = samples.compute_images(device)
        conductivity[rows] = torch.from_numpy(samples.conductivity)
        clean = setup.normalise(samples.compute_values(device), reference)
        normalised[rows] = clean.masked_fill_(is_unmeasurable, 1)
    return TrainingSet(
        setup=setup,
        # A user's phantom file also holds the test phantoms, which a fit must not reach.
        phantoms=task.dataset.restrict_user_phantoms().phantoms,
        images=images,
        conductivity=conductivity,
        normalised=normalised,
        reference=reference.float(),
        mask=task.mask,
        entries=torch.from_numpy(get_observable_mask(task)).to(device),
        noise=float(task.fitting_noise),
        symmetric=task.dataset.symmetric and setup.angles is not None,
        metric=task.metric,
        instrument=get_instrument(task),
    )
