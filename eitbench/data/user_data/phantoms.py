"""Evaluates a user's phantoms on the simulation mesh."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.random import Generator

from eitbench.data.user_data.functions import load_function
from eitbench.errors import UsageError
from eitbench.physics.setup import Setup
from eitbench.tasks.user_data import UserData


def draw_function_phantoms(
    user_data: UserData, generators: Iterable[Generator], simulator: Setup
) -> Iterator[np.ndarray]:
    """Yield one (elements,) conductivity for each generator, from a user's function.

    Raises:
        UsageError: The function fails, or does not return one positive real value an element.
    """
    function = load_function(user_data)
    for rng in generators:
        conductivity = function(rng, simulator.mesh.centroids.copy())
        if conductivity.shape != (simulator.elements,) or conductivity.dtype.kind not in "fiu":
            raise UsageError(
                f"{user_data.label} must return one real number for each of its "
                f"{simulator.elements} points, not {conductivity.dtype} of shape "
                f"{conductivity.shape}"
            )
        conductivity = conductivity.astype(np.float32)
        if not (np.isfinite(conductivity) & (conductivity > 0)).all():
            raise UsageError(
                f"{user_data.label} returned values that are at or below zero, or not finite: "
                "a conductivity must be positive"
            )
        yield conductivity


def read_array_phantoms(
    user_data: UserData, row_indices: Iterable[int], simulator: Setup, subdivision_count: int
) -> Iterator[np.ndarray]:
    """Yield one (elements,) conductivity for each row index, from a user's array.

    Args:
        user_data: An array of images, or of conductivities on the task's mesh.
        row_indices: Indices into that array.
        simulator: The setup on whose mesh the conductivities are needed.
        subdivision_count: How many elements of that mesh lie in one element of the task's mesh.

    Raises:
        UsageError: The array's conductivities are for a mesh with another element count.
    """
    element_count = simulator.elements // subdivision_count
    for row in map(user_data.get_row, row_indices):
        if row.ndim == 2:
            yield simulator.to_elements(torch.from_numpy(row)[None])[0].numpy()
        elif len(row) == element_count:
            yield row.repeat(subdivision_count)
        else:
            raise UsageError(
                f"{user_data.label}: phantoms must be (n, {element_count}), with one value for "
                f"each element of the task's mesh, not {(user_data.count, len(row))}"
            )
