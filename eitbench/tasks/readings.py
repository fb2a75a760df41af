"""The readings that a setup can measure, and validation of a user's masks against them."""

from typing import TYPE_CHECKING

import numpy as np

from eitbench.errors import UsageError
from eitbench.physics.patterns import build_pair_patterns, find_undriven_readings
from eitbench.tasks.geometry import SetupSpec

if TYPE_CHECKING:
    from eitbench.tasks.specs import Task


def get_measurable_mask(setup: SetupSpec, dropped_count: int = 0) -> np.ndarray:
    """Return which readings exist without the first `dropped_count` electrodes.

    The result is a boolean (receivers, sources) matrix.
    """
    is_measurable = np.ones(setup.shape, bool)
    electrodes = setup.electrodes
    if electrodes is None:
        return is_measurable
    voltages = build_pair_patterns(electrodes.receivers, electrodes.count)
    currents = build_pair_patterns(electrodes.sources, electrodes.count)
    if not electrodes.driven:
        is_measurable &= find_undriven_readings(currents, voltages)
    is_measurable[voltages[:dropped_count].any(0), :] = False
    is_measurable[:, currents[:dropped_count].any(0)] = False
    for gap in electrodes.gaps:
        is_measurable[gap] = False
    return is_measurable


def get_observable_mask(task: "Task") -> np.ndarray:
    """Return which readings the masks of `task` can select, as a boolean matrix."""
    return get_measurable_mask(task.dataset.setup, task.mask.electrodes)


def validate_masks(masks: np.ndarray, is_measurable: np.ndarray, source: str) -> np.ndarray:
    """Check a user's masks, and restrict them to the measurable readings.

    Args:
        masks: One (receivers, sources) mask, or (n, receivers, sources) masks.
        is_measurable: The boolean (receivers, sources) matrix of the readings that exist.
        source: The file, function or argument that error messages name.

    Returns:
        Booleans of shape (n, receivers, sources), with n = 1 for a single mask.

    Raises:
        UsageError: The shape is wrong, a value is not 0 or 1, or a mask selects no reading.
    """
    if masks.ndim not in (2, 3) or masks.shape[-2:] != is_measurable.shape or not masks.size:
        raise UsageError(
            f"{source}: a mask must have the shape {is_measurable.shape}, not {masks.shape}"
        )
    if masks.dtype.kind not in "biuf":
        raise UsageError(f"{source}: a mask must be boolean or real, not {masks.dtype}")
    if masks.dtype != bool and (invalid_values := masks[~np.isin(masks, [0, 1])]).size:
        raise UsageError(
            f"{source}: a mask must hold only true and false, or 1 and 0, not {invalid_values[0]}"
        )
    masks = masks.reshape(-1, *is_measurable.shape).astype(bool) & is_measurable
    is_empty = ~masks.any((1, 2))
    if is_empty.any():
        subject = f"mask {is_empty.argmax()}, counting from 0," if len(masks) > 1 else "a mask"
        raise UsageError(f"{source}: {subject} observes nothing that can be measured")
    return masks
