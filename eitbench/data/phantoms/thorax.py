"""Phantoms of two lungs and a heart, for the outline `thorax`.

Conductivities are relative to the chest wall. The ranges are this project's choice: an inflated
lung is resistive, blood and fluid are conductive, and a collapsed lung resembles soft tissue.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from eitbench.data.phantoms.shapes import get_unit_vector
from eitbench.tasks.specs import Phantoms

Range = tuple[float, float]


@dataclass(frozen=True)
class Organ:
    """The ranges of the parameters of an ellipse, whose boundary is then perturbed."""

    x: Range
    y: Range
    half_width: Range
    half_height: Range
    angle: Range  # degrees, counter-clockwise


RIGHT_LUNG = Organ((-0.51, -0.45), (-0.07, 0), (0.27, 0.35), (0.42, 0.52), (-15, 0))
LEFT_LUNG = Organ((0.46, 0.52), (-0.09, -0.02), (0.25, 0.33), (0.4, 0.5), (0, 15))
HEART = Organ((0.04, 0.18), (0.22, 0.33), (0.22, 0.3), (0.17, 0.23), (15, 55))
PERTURBATION_HARMONICS = 2, 3, 4
MAX_PERTURBATION = 0.04  # the amplitude of each harmonic, as a fraction of the radius
HEART_CLEARANCE = 1.15  # the lungs exclude the heart's region, scaled by this factor

LUNG_CONDUCTIVITY_RANGE = 0.25, 0.55  # from inspiration to expiration; common to both lungs
LUNG_FACTOR_RANGE = 0.9, 1.1  # for each lung
HEART_CONDUCTIVITY_RANGE = 1.6, 2.4
COLLAPSE_CONDUCTIVITY_RANGE, FLUID_CONDUCTIVITY_RANGE = (0.85, 1.25), (2.2, 3)
#: The samples cycle through these. None means that the lungs are healthy.
LESION_CONDUCTIVITY_RANGES = None, COLLAPSE_CONDUCTIVITY_RANGE, None, FLUID_CONDUCTIVITY_RANGE
LESION_FRACTION_RANGE = 0.2, 0.5  # of one lung's area
GRAVITY_ANGLE_RANGE = -130, -50  # degrees; towards the back, as in a supine patient


def draw_thorax(spec: Phantoms, rng: Generator, index: int, points: np.ndarray) -> np.ndarray:
    """Draw a heart, two lungs and, for odd indices, a lesion, and evaluate them at `points`."""
    conductivity = np.ones(len(points))
    heart_distances = _draw_relative_distances(rng, HEART, points)
    conductivity[heart_distances <= 1] = rng.uniform(*HEART_CONDUCTIVITY_RANGE)

    lung_conductivity = rng.uniform(*LUNG_CONDUCTIVITY_RANGE)
    indices_by_lung = []
    for lung in RIGHT_LUNG, LEFT_LUNG:
        lung_distances = _draw_relative_distances(rng, lung, points)
        is_in_lung = (lung_distances <= 1) & (heart_distances > HEART_CLEARANCE)
        conductivity[is_in_lung] = lung_conductivity * rng.uniform(*LUNG_FACTOR_RANGE)
        indices_by_lung.append(np.flatnonzero(is_in_lung))

    if lesion_range := LESION_CONDUCTIVITY_RANGES[index % len(LESION_CONDUCTIVITY_RANGES)]:
        lung_indices = indices_by_lung[rng.integers(len(indices_by_lung))]
        gravity = np.exp(1j * np.radians(rng.uniform(*GRAVITY_ANGLE_RANGE)))
        heights = -(points[lung_indices] / gravity).real
        lesion_size = round(rng.uniform(*LESION_FRACTION_RANGE) * len(lung_indices))
        conductivity[lung_indices[np.argsort(heights)[:lesion_size]]] = rng.uniform(*lesion_range)
    return conductivity


def _draw_relative_distances(rng: Generator, organ: Organ, points: np.ndarray) -> np.ndarray:
    """Draw an organ, and return each point's distance from its centre, with 1 on its boundary."""
    centre = complex(rng.uniform(*organ.x), rng.uniform(*organ.y))
    axis_aligned = (points - centre) * np.exp(-1j * np.radians(rng.uniform(*organ.angle)))
    half_width, half_height = rng.uniform(*organ.half_width), rng.uniform(*organ.half_height)
    local_points = axis_aligned.real / half_width + 1j * axis_aligned.imag / half_height
    directions, boundary_radii = np.sign(local_points), np.ones(len(points))
    for harmonic in PERTURBATION_HARMONICS:
        coefficient = rng.uniform(0, MAX_PERTURBATION) * get_unit_vector(rng.random())
        boundary_radii += (coefficient * directions**harmonic).real
    return np.abs(local_points) / boundary_radii
