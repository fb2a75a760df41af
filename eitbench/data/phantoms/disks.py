"""Phantoms of disjoint disks, each with its own conductivity."""

import numpy as np
from numpy.random import Generator

from eitbench.data.phantoms.shapes import get_shape_count, get_unit_vector, is_in_ellipses
from eitbench.errors import UsageError
from eitbench.tasks.specs import Phantoms

#: Each further disk makes an overlap more likely, and multiplies the parallel trials by this.
TRIAL_FACTOR_PER_DISK = 4
MAX_PARALLEL_TRIALS = 2048
MAX_ROUNDS = 2000


def draw_disks(spec: Phantoms, rng: Generator, index: int, points: np.ndarray) -> np.ndarray:
    """Draw disjoint disks within the bounds of `spec`, and evaluate them at `points`."""
    centres, radii = draw_disjoint_disks(rng, get_shape_count(index, *spec.count), *spec.radius)
    conductivity = np.ones(len(points))
    for is_inside in is_in_ellipses(points, centres, radii, radii, angles=np.zeros_like(radii)):
        conductivity[is_inside] = rng.uniform(*spec.conductivity)
    return conductivity


def draw_disjoint_disks(
    rng: Generator, count: int, min_radius: float, max_radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Draw uniform centres and radii, conditioned on disjoint disks within the unit disk.

    The distribution is that of rejection sampling of whole configurations. To be faster, many
    trials add one disk at a time in parallel, and each is discarded at its first overlap.

    Returns:
        The complex centres and the radii, each of shape (count,).

    Raises:
        UsageError: The disks do not fit, or fit too rarely.
    """
    if max_radius >= 1:
        raise UsageError(f"disks need a `radius` below 1 to fit in the domain, not {max_radius:g}")
    for _ in range(MAX_ROUNDS):
        trial_count = min(TRIAL_FACTOR_PER_DISK**count, MAX_PARALLEL_TRIALS)
        centres, radii = np.empty((0, trial_count), complex), np.empty((0, trial_count))
        while trial_count and len(radii) < count:
            centre, radius = _draw_contained_disks(rng, trial_count, min_radius, max_radius)
            valid_trials = np.flatnonzero((np.abs(centres - centre) > radii + radius).all(0))
            centres = np.concatenate([centres, centre[None]]).take(valid_trials, axis=1)
            radii = np.concatenate([radii, radius[None]]).take(valid_trials, axis=1)
            trial_count = len(valid_trials)
        if trial_count:
            return centres[:, 0], radii[:, 0]
    raise UsageError(
        f"found no way to fit {count} disks of radius {min_radius} to {max_radius} in the domain: "
        "lower the phantoms' `count` or `radius`"
    )


def _draw_contained_disks(
    rng: Generator, count: int, min_radius: float, max_radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Draw independent disks, conditioned on lying in the unit disk.

    A radius r then has a density proportional to (1 − r)², whose CDF is inverted here.
    """
    radius_quantiles, area_quantiles, revolutions = rng.random((3, count))
    low, high = (1 - max_radius) ** 3, (1 - min_radius) ** 3
    max_centre_distances = np.cbrt(low + (high - low) * radius_quantiles)
    centres = max_centre_distances * np.sqrt(area_quantiles) * get_unit_vector(revolutions)
    return centres, 1 - max_centre_distances
