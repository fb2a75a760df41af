"""Simulates samples, and applies their frozen masks and noise.

A sample depends only on its dataset, its split and its index. Phantoms, masks and noise are always
drawn on the CPU, so that samples agree between devices to rounding.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from eitbench.data.masks import draw_masks
from eitbench.data.measured.storage import MeasuredPart, NamedArrays
from eitbench.data.noise import compute_noise_std
from eitbench.data.phantoms import PHANTOM_SAMPLERS
from eitbench.data.user_data.masks import draw_user_masks
from eitbench.data.user_data.phantoms import draw_function_phantoms, read_array_phantoms
from eitbench.physics.gain import fit_least_squares_gain
from eitbench.physics.setup import Setup
from eitbench.runtime.devices import resolve_device
from eitbench.tasks.readings import get_observable_mask
from eitbench.tasks.setups import get_private_setup
from eitbench.tasks.specs import Dataset, Split, Task

CHECKED_SAMPLE_COUNT = 25  # of each split, when a user's phantoms and masks are checked
SUBDIVISION_COUNT = 4  # elements of the refined mesh in each element of the coarse mesh


class RandomStream(IntEnum):
    """The independent random streams of a sample. Adding noise to a task thus keeps its masks."""

    PHANTOM = 0
    MASK = 1
    NOISE = 2
    ORDER = 3


def create_generator(
    dataset: Dataset, split: Split, index: int, stream: RandomStream, seed: int | None = None
) -> np.random.Generator:
    """Create the generator of one stream of one sample.

    Each `seed` gives a generator that is independent of the frozen one, for which `seed` is None.
    """
    spawn_key = [get_args(Split).index(split), index, int(stream)]
    if seed is not None:
        spawn_key.append(seed)
    seed_sequence = np.random.SeedSequence(dataset.get_seed(split), spawn_key=spawn_key)
    return np.random.default_rng(seed_sequence)


class SimulatedSamples:
    """A batch of phantoms, whose readings and images are computed on first access.

    Args:
        dataset: The dataset to draw from.
        split: The split to draw from.
        indices: The indices of the samples within that split.
        reference: A real instrument's (receivers, sources) reference measurement. The simulated
            differences from the background are added to it, which models systematic errors that
            are equal in all of the instrument's measurements.
        device: The device on which `values` and `images` are computed. It is not pickled.

    Raises:
        UsageError: The device is not usable, or a user's phantoms are invalid.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: Split,
        indices: Sequence[int],
        reference: np.ndarray | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.split, self.indices, self.device = split, indices, resolve_device(device)
        self._dataset, self._measured_reference = dataset.restrict_user_phantoms(), reference
        # Rounding to float32 precedes the solve, so the stored phantoms are its exact input.
        self._phantoms = np.empty((len(indices), self._simulator.elements), np.float32)
        for row, phantom in enumerate(_draw_phantoms(dataset, split, indices, self._simulator)):
            self._phantoms[row] = phantom

    @property
    def _simulator(self) -> Setup:
        return get_private_setup(self._dataset.setup, self._dataset.fine)

    def compute_values(self, device: torch.device) -> Tensor:
        """Return `values` as a tensor on `device`, solving there unless they are already known."""
        if "values" in vars(self):
            return torch.from_numpy(self.values).to(device)
        values = self._simulator.forward(torch.from_numpy(self._phantoms).to(device).double())
        if self._measured_reference is None:
            return values
        measured_reference = torch.from_numpy(self._measured_reference).to(device)
        return values - self._simulator.background.to(device) + measured_reference

    def compute_images(self, device: torch.device) -> Tensor:
        """Return `images` as a tensor that is rasterised on `device`."""
        return self._simulator.to_image(torch.from_numpy(self._phantoms).to(device))

    @cached_property
    def values(self) -> np.ndarray:
        """The noise-free readings in physical units: (n, receivers, sources), float64."""
        return self.compute_values(self.device).numpy(force=True)

    @cached_property
    def reference(self) -> np.ndarray:
        """The readings of the homogeneous domain: (receivers, sources), float64."""
        if self._measured_reference is None:
            return self._simulator.background.numpy().copy()
        return self._measured_reference

    @property
    def conductivity(self) -> np.ndarray:
        """The phantoms on the mesh that methods receive: (n, elements), float32."""
        if self._dataset.fine:
            return self._phantoms.reshape(len(self.indices), -1, SUBDIVISION_COUNT).mean(2)
        return self._phantoms

    @cached_property
    def images(self) -> np.ndarray:
        """The rasterised phantoms: (n, 128, 128), float32."""
        return self.compute_images(self.device).numpy(force=True)

    @property
    def truth(self) -> NamedArrays:
        """The ground truth, under the name that an answer file uses."""
        return {"image": self.images}

    def __getstate__(self) -> dict[str, Any]:
        """Store compressed phantoms. Only readings from a refined mesh are worth their space."""
        names = ["split", "indices", "_dataset", "_measured_reference"]
        if self._dataset.fine:
            names += ["values", "reference"]
        compressed_phantoms = zlib.compress(self._phantoms.tobytes(), level=1)
        return {name: getattr(self, name) for name in names} | {"_phantoms": compressed_phantoms}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, device=torch.device("cpu"))
        phantoms = np.frombuffer(bytearray(zlib.decompress(state["_phantoms"])), np.float32)
        self._phantoms = phantoms.reshape(len(self.indices), -1)


def _draw_phantoms(
    dataset: Dataset, split: Split, indices: Sequence[int], simulator: Setup
) -> Iterator[np.ndarray]:
    """Yield the (elements,) conductivity of each sample on the mesh of `simulator`."""
    spec = dataset.get_phantoms(split)
    generators = (
        create_generator(dataset, split, index, RandomStream.PHANTOM) for index in indices
    )
    if spec.own is None:
        draw_phantom, points = PHANTOM_SAMPLERS[spec.family], simulator.mesh.complex_centroids
        for index, rng in zip(indices, generators, strict=True):
            yield draw_phantom(spec, rng, index, points)
    elif spec.own.function:
        yield from draw_function_phantoms(spec.own, generators, simulator)
    else:
        offset, subdivision_count = (
            dataset.get_first_row(split),
            SUBDIVISION_COUNT if dataset.fine else 1,
        )
        row_indices = [offset + index for index in indices]
        yield from read_array_phantoms(spec.own, row_indices, simulator, subdivision_count)


@dataclass(frozen=True)
class MeasuredSamples:
    """Test samples of a measured dataset, scaled to a background of conductivity 1.

    Attributes:
        indices: The indices of the samples within the test split.
        values: The readings, (n, receivers, sources).
        reference: The readings of the homogeneous domain, (receivers, sources).
        truth: The ground truth, under the name that an answer file uses.
        split: Always "test".
    """

    indices: Sequence[int]
    values: np.ndarray
    reference: np.ndarray
    truth: NamedArrays
    split: Split = "test"


Samples = SimulatedSamples | MeasuredSamples


def make_samples(
    dataset: Dataset,
    split: Split,
    indices: Sequence[int],
    measured_part: MeasuredPart | None = None,
    device: torch.device | str = "cpu",
) -> Samples:
    """Return the samples of `split` that have the given indices.

    Args:
        dataset: The dataset to draw from.
        split: The split to draw from.
        indices: The indices of the samples within that split.
        measured_part: The measurements of a measured dataset. They are its test split, and its
            other splits are simulated relative to their reference.
        device: The device on which readings and images are computed.

    Raises:
        UsageError: The device is not usable, or a user's phantoms are invalid.
    """
    if measured_part is None:
        return SimulatedSamples(dataset, split, indices, device=device)
    simulated_reference = get_private_setup(dataset.setup, dataset.fine).background.numpy()
    gain = fit_least_squares_gain(simulated_reference, measured_part.reference)
    reference = measured_part.reference / gain
    if split != "test":
        return SimulatedSamples(dataset, split, indices, reference, device)
    truth = {name: array[indices] for name, array in measured_part.truth.items()}
    return MeasuredSamples(indices, measured_part.values[indices] / gain, reference, truth)


def check_user_data(task: Task) -> None:
    """Draw the first samples of each split from a user's phantoms and masks, to validate them.

    Raises:
        UsageError: A function fails, or a phantom or mask does not fit the task's setup.
    """
    for split in get_args(Split):
        indices = task.dataset.get_indices(split, CHECKED_SAMPLE_COUNT)
        if task.dataset.get_phantoms(split).own:
            SimulatedSamples(task.dataset, split, indices)
        if task.mask.own:
            draw_frozen_masks(task, split, indices)


def draw_frozen_masks(
    task: Task, split: Split, indices: Sequence[int], seed: int | None = None
) -> Tensor:
    """Return the samples' masks as (n, receivers, sources) booleans. A `seed` gives other ones."""
    is_observable = get_observable_mask(task)
    generators = [
        create_generator(task.dataset, split, index, RandomStream.MASK, seed) for index in indices
    ]
    if task.mask.own:
        return torch.from_numpy(draw_user_masks(task.mask.own, is_observable, indices, generators))

    def draw_uniform(*shape: int) -> np.ndarray:
        return np.stack([rng.random(shape) for rng in generators])

    row_indices = np.arange(len(is_observable))
    return torch.from_numpy(draw_masks(task.mask, is_observable, row_indices, draw_uniform))


def add_frozen_noise(
    task: Task,
    split: Split,
    indices: Sequence[int],
    values: Tensor,
    reference: Tensor,
    seed: int | None = None,
) -> Tensor:
    """Add the samples' noise to (n, receivers, sources) `values`. A `seed` gives other noise."""
    level = task.noise_of(split)
    if not level:
        return values
    setup = get_private_setup(task.dataset.setup)
    generators = [
        create_generator(task.dataset, split, index, RandomStream.NOISE, seed) for index in indices
    ]
    normal = torch.from_numpy(np.stack([rng.standard_normal(setup.shape) for rng in generators]))
    return values + setup.scale(reference) * compute_noise_std(level, setup, reference) * normal


def observe_samples(task: Task, split: Split, samples: Samples) -> tuple[Tensor, Tensor]:
    """Apply the frozen masks and noise of `split` to `samples`.

    Returns:
        The readings in physical units, which are zero where unobserved, and the boolean masks.
        Both are (n, receivers, sources), on the CPU.
    """
    values, reference = torch.from_numpy(samples.values), torch.from_numpy(samples.reference)
    if isinstance(samples, SimulatedSamples):  # measured readings already contain noise
        values = add_frozen_noise(task, split, samples.indices, values, reference)
    masks = draw_frozen_masks(task, split, samples.indices)
    return values.where(masks, 0), masks
