"""Produces masks from a user's array or function."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from eitbench.data.user_data.functions import load_function
from eitbench.errors import UsageError
from eitbench.tasks.readings import validate_masks
from eitbench.tasks.user_data import UserData


def draw_user_masks(
    user_data: UserData,
    is_observable: np.ndarray,
    indices: Sequence[int],
    generators: Sequence[Generator],
) -> np.ndarray:
    """Return one boolean (receivers, sources) mask for each sample, stacked.

    Args:
        user_data: The user's array or function.
        is_observable: The boolean matrix to which the masks are restricted.
        indices: The index of each sample. It selects a row of an array, cyclically.
        generators: The generator of each sample, which a function receives.

    Raises:
        UsageError: The function fails, or returns an invalid mask.
    """
    if user_data.count:
        return np.stack([user_data.get_row(index % user_data.count) for index in indices])
    function, masks = load_function(user_data), []
    for rng in generators:
        mask = function(rng, is_observable.shape)
        if mask.ndim != 2:
            raise UsageError(
                f"{user_data.label} must return one mask of the shape {is_observable.shape}, "
                f"not {mask.shape}"
            )
        masks.append(validate_masks(mask, is_observable, user_data.label))
    return np.concatenate(masks)
