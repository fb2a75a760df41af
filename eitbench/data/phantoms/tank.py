"""Phantoms of plastic and metal objects in water, like the targets of tank experiments."""

import numpy as np
from numpy.random import Generator

from eitbench.data.phantoms.shapes import get_unit_vector, is_in_convex_polygon
from eitbench.tasks.specs import Phantoms

OBJECT_COUNTS = 1, 2, 2, 3, 3, 4  # the samples cycle through these
PLASTIC_CONDUCTIVITY_RANGE, METAL_CONDUCTIVITY_RANGE = (0.02, 0.1), (4, 20)
PLASTIC_PROBABILITY = 0.5
MAX_PLACEMENT_ATTEMPTS = 50  # after which the object is omitted
MAX_CENTRE_DISTANCE, MAX_OBJECT_DISTANCE = 0.75, 0.92  # from the tank's centre
SIZE_RANGE = 0.17, 0.55
# The 95% log-normal prediction interval from the six objects in the tuning targets of KIT4.
SMALL_SIZE_RANGE = 0.12, 0.48

# The remaining lengths are in units of an object's size.
BOUNDING_RADIUS = 1.25
EXCLUSION_RADIUS = 0.6  # keeps later objects out of a crescent's concavity
# Cumulative probabilities of the shapes. The remaining probability is the crescent's.
ELLIPSE_THRESHOLD, POLYGON_THRESHOLD, CROSS_THRESHOLD = 0.35, 0.8, 0.9
ELLIPSE_RADIUS = 0.85
# These two aspect ratios are clipped at 1, so about half of the shapes are not compressed.
ELLIPSE_ASPECT_RANGE, POLYGON_ASPECT_RANGE = (0.35, 1.6), (0.4, 1.5)
MIN_VERTICES, MAX_VERTICES = 3, 6
VERTEX_JITTER_RANGE = -0.3, 0.3  # as a fraction of the angle between neighbouring vertices
ARM_ASPECT_RANGE = 0.2, 0.4
ARM_ANGLE_RANGE = 1, 2  # radians
CRESCENT_ASPECT_RANGE, CUTOUT_ASPECT_RANGE = (0.7, 1), (0.5, 1)
CUTOUT_OFFSET, CUTOUT_RADIUS = 0.7, 0.8


def draw_tank_objects(spec: Phantoms, rng: Generator, index: int, points: np.ndarray) -> np.ndarray:
    """Draw objects with sizes in `SIZE_RANGE`."""
    return _draw_objects(rng, index, points, SIZE_RANGE)


def draw_small_tank_objects(
    spec: Phantoms, rng: Generator, index: int, points: np.ndarray
) -> np.ndarray:
    """Draw objects with sizes in `SMALL_SIZE_RANGE`."""
    return _draw_objects(rng, index, points, SMALL_SIZE_RANGE)


def _draw_objects(
    rng: Generator, index: int, points: np.ndarray, size_range: tuple[float, float]
) -> np.ndarray:
    """Place non-overlapping objects one after another, and evaluate them at `points`."""
    conductivity = np.ones(len(points))
    is_occupied = np.abs(points) > MAX_OBJECT_DISTANCE
    for _ in range(OBJECT_COUNTS[index % len(OBJECT_COUNTS)]):
        for _attempt in range(MAX_PLACEMENT_ATTEMPTS):
            centre = MAX_CENTRE_DISTANCE * np.sqrt(rng.random()) * get_unit_vector(rng.random())
            size = rng.uniform(*size_range)
            distances = np.abs(points - centre)
            nearby_indices = np.flatnonzero(distances < BOUNDING_RADIUS * size)
            local_points = (points[nearby_indices] - centre) / size * get_unit_vector(rng.random())
            inside_indices = nearby_indices[_draw_shape(rng, local_points)]
            if len(inside_indices) and not is_occupied[inside_indices].any():
                is_plastic = rng.random() < PLASTIC_PROBABILITY
                bounds = PLASTIC_CONDUCTIVITY_RANGE if is_plastic else METAL_CONDUCTIVITY_RANGE
                conductivity[inside_indices] = rng.uniform(*bounds)
                is_occupied |= distances < EXCLUSION_RADIUS * size
                is_occupied[inside_indices] = True
                break
    return conductivity


def _draw_shape(rng: Generator, points: np.ndarray) -> np.ndarray:
    """Draw a shape of size 1 at the origin, and return which of `points` lie in it."""
    quantile = rng.random()
    if quantile < ELLIPSE_THRESHOLD:
        return _is_in_ellipse(points / ELLIPSE_RADIUS, min(1, rng.uniform(*ELLIPSE_ASPECT_RANGE)))
    if quantile < POLYGON_THRESHOLD:
        return _draw_polygon(rng, points)
    if quantile < CROSS_THRESHOLD:
        return _draw_cross(rng, points)
    return _draw_crescent(rng, points)


def _draw_polygon(rng: Generator, points: np.ndarray) -> np.ndarray:
    vertex_count = rng.integers(MIN_VERTICES, MAX_VERTICES + 1)
    jitter, irregularity = rng.uniform(*VERTEX_JITTER_RANGE, size=vertex_count), rng.random()
    vertices = get_unit_vector((np.arange(vertex_count) + jitter * irregularity) / vertex_count)
    aspect_ratio = min(1, rng.uniform(*POLYGON_ASPECT_RANGE))
    return is_in_convex_polygon(vertices, points.real + 1j * points.imag / aspect_ratio)


def _draw_cross(rng: Generator, points: np.ndarray) -> np.ndarray:
    aspect_ratio, angle = rng.uniform(*ARM_ASPECT_RANGE), rng.uniform(*ARM_ANGLE_RANGE)
    rotated_points = points * np.exp(1j * angle)
    return _is_in_ellipse(points, aspect_ratio) | _is_in_ellipse(rotated_points, aspect_ratio)


def _draw_crescent(rng: Generator, points: np.ndarray) -> np.ndarray:
    is_in_body = _is_in_ellipse(points, rng.uniform(*CRESCENT_ASPECT_RANGE))
    cutout_points = (points - CUTOUT_OFFSET) / CUTOUT_RADIUS
    return is_in_body & ~_is_in_ellipse(cutout_points, rng.uniform(*CUTOUT_ASPECT_RANGE))


def _is_in_ellipse(points: np.ndarray, aspect_ratio: float) -> np.ndarray:
    """Test against the ellipse with the semi-axes 1 along x and `aspect_ratio` along y."""
    return points.real**2 + (points.imag / aspect_ratio) ** 2 <= 1
