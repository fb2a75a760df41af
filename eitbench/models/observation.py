"""`eitbench.observe`: simulates a task's measurement of a user's conductivities."""

from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from eitbench.data.measured.storage import NamedArrays
from eitbench.data.samples import add_frozen_noise, draw_frozen_masks
from eitbench.data.shards import CPU_SHARD_SIZE, concatenate_shards, split_into_shards
from eitbench.data.user_data.functions import attach_function_caches
from eitbench.errors import UsageError
from eitbench.interface.observations import Observations
from eitbench.physics.setup import Setup
from eitbench.tasks.catalog import TaskLike, load_task
from eitbench.tasks.readings import validate_masks
from eitbench.tasks.setups import build_setup


def observe(
    task: TaskLike,
    conductivity: Tensor | np.ndarray,
    *,
    mask: Tensor | np.ndarray | None = None,
    seed: int | None = None,
) -> Observations:
    """Simulate the observations of given conductivities, for `Model.predict`.

    The forward problem is solved on the mesh that methods receive. By default, row i gets the mask
    and the noise of the task's test sample i.

    Args:
        task: The task whose setup, masks and noise level apply, or its name or file.
        conductivity: Positive real values of shape (n, elements).
        mask: Booleans, or 0 and 1, that replace the task's masks: (receivers, sources) for all
            rows, or (n, receivers, sources). Readings that the setup cannot measure stay
            unobserved.
        seed: A non-negative integer. Each seed gives its own reproducible masks and noise,
            independent of those of the test samples.

    Returns:
        The n observations, in float32 on the CPU.

    Raises:
        UsageError: `conductivity` is complex, not positive or of the wrong shape, or `mask` or
            `seed` is invalid.

    Example:
        >>> mask = torch.eye(128, dtype=torch.bool)
        >>> observed = eitbench.observe("disks-full-noise5", torch.ones(2, 2774), mask=mask, seed=3)
        >>> observed.mask.sum((1, 2)).tolist()
        [128, 128]
    """
    task = attach_function_caches(load_task(task))
    setup = build_setup(task.dataset.setup)
    conductivities = _validate_conductivity(conductivity, setup)
    given_masks = None if mask is None else _validate_mask(mask, setup, len(conductivities))
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise UsageError(f"seed must be a non-negative integer or None, not {seed!r}")
    indices, reference = range(len(conductivities)), setup.background

    def observe_shard(shard: range) -> NamedArrays:
        rows = slice(shard.start, shard.stop)
        clean = setup.forward(conductivities[rows])
        noisy = add_frozen_noise(task, "test", shard, clean, reference, seed)
        masks = (
            draw_frozen_masks(task, "test", shard, seed)
            if given_masks is None
            else given_masks[rows]
        )
        normalised = setup.normalise(noisy, reference).where(masks, 0)
        return {"normalised": normalised.float().numpy(), "mask": masks.numpy()}

    arrays = concatenate_shards(
        map(observe_shard, split_into_shards(indices, CPU_SHARD_SIZE)), len(indices)
    )
    normalised, masks = torch.from_numpy(arrays["normalised"]), torch.from_numpy(arrays["mask"])
    return Observations(normalised, masks, reference.float(), task.noise, setup, indices)


def _convert_to_tensor(value: object, name: str) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    try:
        return torch.from_numpy(np.array(value))
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(
            f"{name} must be an array of numbers, not {type(value).__name__}"
        ) from None


def _validate_conductivity(conductivity: object, setup: Setup) -> Tensor:
    """Return the conductivities in float64 on the CPU."""
    values = _convert_to_tensor(conductivity, "conductivity")
    if values.is_complex():
        raise UsageError(
            f"conductivity must be real, not {values.dtype}: the solver does not model complex "
            "admittivity. Pass `conductivity.real` to discard the imaginary part"
        )
    if values.shape[1:] != (setup.elements,) or not len(values):
        raise UsageError(f"conductivity must be (n, {setup.elements}), not {tuple(values.shape)}")
    values = values.double()
    invalid_values = values[~(values.isfinite() & (values > 0))]
    if len(invalid_values):
        raise UsageError(
            f"conductivity must be finite and positive everywhere, not {invalid_values[0]:g}"
        )
    return values


def _validate_mask(mask: object, setup: Setup, sample_count: int) -> Tensor:
    """Return one boolean mask for each of `sample_count` samples."""
    array = _convert_to_tensor(mask, "mask").numpy(force=True)
    masks = torch.from_numpy(validate_masks(array, setup.measurable.numpy(), "mask"))
    if len(masks) not in (1, sample_count):
        raise UsageError(
            f"mask must hold one mask, or one for each of the {sample_count} conductivities, "
            f"not {len(masks)}"
        )
    return masks.expand(sample_count, -1, -1)
