"""Draws the masks that select a sample's observed readings, with NumPy or with torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import default_rng

from eitbench.data.user_data.masks import draw_user_masks
from eitbench.tasks.specs import Mask
from eitbench.tasks.user_data import UserData

DIAGONAL_BLOCK_COUNT = 8  # of the hierarchical mask
FLOAT32_RESOLUTION = 2**24  # the number of distinct uniform values in float32
#: A NumPy array or a torch tensor. This module uses only operations that both have.
Array = Any
#: Maps a shape to uniform values in [0, 1), of shape (samples, *shape).
UniformSampler = Callable[..., Array]


def draw_masks(
    mask: Mask, is_observable: Array, row_indices: Array, draw_uniform: UniformSampler
) -> Array:
    """Draw one mask for each sample.

    Test masks take their random numbers from each sample's frozen NumPy generator, and training
    masks from torch on the fit's device, so that both follow this one definition. For the built-in
    kinds, all shapes are static and no value is read on the host, so a CUDA graph can capture the
    call. A user's masks are always drawn on the host.

    Args:
        mask: The distribution of the masks.
        is_observable: The boolean (receivers, sources) matrix to which they are restricted.
        row_indices: `arange(receivers)`, in the library and on the device of `is_observable`.
        draw_uniform: The source of random numbers, which also sets the number of samples.

    Returns:
        Booleans of shape (samples, receivers, sources).
    """
    if mask.own:
        return _draw_user_training_masks(mask.own, is_observable, draw_uniform)
    size = len(row_indices)
    if mask.rate == 1:
        all_true = draw_uniform(1, 1) < 1  # (samples, 1, 1)
        # Broadcasting over the columns first is faster than over both axes at once.
        return (all_true & is_observable.any(0)) & is_observable
    if mask.kind == "submatrix":
        permutations = draw_uniform(size).argsort(1)
        return _select_all_pairs(permutations < mask.count_terminals(size)) & is_observable
    if mask.kind in ("arc", "even"):
        terminal_count, first_terminal = mask.count_terminals(size), (draw_uniform(1) * size) // 1
        offsets = (row_indices - first_terminal) % size
        if mask.kind == "arc":
            return _select_all_pairs(offsets < terminal_count) & is_observable
        # As in Bresenham's algorithm: select where ⌊offset · terminal_count / size⌋ increases.
        is_selected = offsets * terminal_count % size < terminal_count
        return _select_all_pairs(is_selected) & is_observable
    is_observed = draw_uniform(*is_observable.shape) < mask.rate
    if mask.kind == "hierarchical":
        block_indices = row_indices * DIAGONAL_BLOCK_COUNT // size
        is_observed |= block_indices[:, None] == block_indices
    return is_observed & is_observable


def _draw_user_training_masks(
    user_data: UserData, is_observable: Array, draw_uniform: UniformSampler
) -> Array:
    is_numpy = isinstance(is_observable, np.ndarray)
    on_host = is_observable if is_numpy else is_observable.numpy(force=True)
    seeds = [[int(FLOAT32_RESOLUTION * value) for value in row] for row in draw_uniform(2).tolist()]
    random_indices = [seed[0] for seed in seeds]
    masks = draw_user_masks(user_data, on_host, random_indices, list(map(default_rng, seeds)))
    return masks if is_numpy else is_observable.new_tensor(masks)


def _select_all_pairs(is_selected: Array) -> Array:
    """Return the outer product of (samples, terminals) booleans with themselves."""
    rows = is_selected[:, :, None]
    if not isinstance(rows, np.ndarray):  # torch is slow to broadcast booleans along the last axis
        rows = rows.repeat(1, 1, is_selected.shape[1])
    return rows & is_selected[:, None, :]
