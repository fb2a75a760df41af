"""Phantoms of the Shepp–Logan head, randomly scaled and shifted, with rotated ellipses."""

import numpy as np
from numpy.random import Generator

from eitbench.data.phantoms.shapes import is_in_ellipses
from eitbench.tasks.specs import Phantoms

# Columns: the value, the semi-axes a and b, the centre's x and y, and the angle in degrees.
ELLIPSES = np.array([
    (1.0, 0.69, 0.92, 0, 0, 0),
    (0.2, 0.6624, 0.874, 0, -0.0184, 0),
    (0.0, 0.11, 0.31, 0.22, 0, -18),
    (0.0, 0.16, 0.41, -0.22, 0, 18),
    (0.1, 0.21, 0.25, 0, 0.35, 0),
    (0.1, 0.046, 0.046, 0, 0.1, 0),
    (0.1, 0.046, 0.046, 0, -0.1, 0),
    (0.1, 0.046, 0.023, -0.08, -0.605, 0),
    (0.1, 0.023, 0.023, 0, -0.606, 0),
    (0.1, 0.023, 0.046, 0.06, -0.605, 0),
])  # fmt: skip
# The skull, the brain and the two ventricles overwrite earlier values. The rest are added.
OPAQUE_COUNT = 4
ADDITIVE_COUNT = len(ELLIPSES) - OPAQUE_COUNT
# These ranges are those of the diffusion paper.
SCALE_RANGE = 7 / 9, 1
ROTATION_RANGE = -45, 45  # degrees
SHIFT_RANGE = 0, 0.2
VALUE_FACTOR_RANGE = 0.9, 1.1
SMALL_HEAD_SCALE = 0.7  # the fixed scale in the code that the paper cites


def draw_head(spec: Phantoms, rng: Generator, index: int, points: np.ndarray) -> np.ndarray:
    """Draw a head of random scale, and evaluate 1 + its value at `points`."""
    return _draw_scaled_head(rng, points, SCALE_RANGE)


def draw_small_head(spec: Phantoms, rng: Generator, index: int, points: np.ndarray) -> np.ndarray:
    """Draw a head of the scale `SMALL_HEAD_SCALE`, and evaluate 1 + its value at `points`."""
    return _draw_scaled_head(rng, points, (SMALL_HEAD_SCALE, SMALL_HEAD_SCALE))


def _draw_scaled_head(
    rng: Generator, points: np.ndarray, scale_range: tuple[float, float]
) -> np.ndarray:
    values, a, b, x, y, angles = ELLIPSES.T
    scale = rng.uniform(*scale_range)
    rotation = rng.uniform(*ROTATION_RANGE)
    shift = complex(*rng.uniform(*SHIFT_RANGE, size=2))
    values = (values * rng.uniform(*VALUE_FACTOR_RANGE, size=len(ELLIPSES))).clip(0, 1)
    shuffled_indices = OPAQUE_COUNT + rng.permutation(ADDITIVE_COUNT)
    removed_indices = shuffled_indices[: rng.integers(ADDITIVE_COUNT)].tolist()

    centres = scale * (x + 1j * y) + shift
    regions = is_in_ellipses(points, centres, scale * a, scale * b, np.radians(angles + rotation))
    phantom = np.zeros(len(points))
    for ellipse_index, is_inside in enumerate(regions):
        if ellipse_index < OPAQUE_COUNT:
            np.copyto(phantom, values[ellipse_index], where=is_inside)
        elif ellipse_index not in removed_indices:
            np.add(phantom, values[ellipse_index], out=phantom, where=is_inside)
    return 1 + phantom
