"""Phantoms of one or two thin rectangles."""

from itertools import combinations

import numpy as np
from numpy.random import Generator

from eitbench.data.phantoms.shapes import (
    are_polygons_disjoint,
    get_shape_count,
    is_in_convex_polygon,
)
from eitbench.tasks.specs import Phantoms

COUNT_RANGE = 1, 2
WIDTH_RANGE, LENGTH_RANGE = (0.1, 0.2), (0.6, 1.2)
ANGLE_RANGE, CENTRE_RANGE = (0, np.pi), (-1, 1)
UNIT_SQUARE = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]) / 2


def draw_rectangles(spec: Phantoms, rng: Generator, index: int, points: np.ndarray) -> np.ndarray:
    """Draw disjoint rectangles with conductivities within `spec`, and evaluate them at `points`."""
    conductivity = np.ones(len(points))
    for vertices in _draw_disjoint_rectangles(rng, get_shape_count(index, *COUNT_RANGE)):
        conductivity[is_in_convex_polygon(vertices, points)] = rng.uniform(*spec.conductivity)
    return conductivity


def _draw_disjoint_rectangles(rng: Generator, count: int) -> np.ndarray:
    """Draw the (count, 4) vertices of rectangles in the unit disk, by rejection sampling."""
    low, high = np.transpose([WIDTH_RANGE, LENGTH_RANGE, ANGLE_RANGE, CENTRE_RANGE, CENTRE_RANGE])
    while True:
        width, length, angle, x, y = np.hsplit(rng.uniform(low, high, (count, len(low))), len(low))
        axis_aligned = UNIT_SQUARE.real * length + 1j * UNIT_SQUARE.imag * width
        vertices = x + 1j * y + axis_aligned * np.exp(1j * angle)
        pairs = combinations(vertices, 2)
        if np.abs(vertices).max() < 1 and all(are_polygons_disjoint(*pair) for pair in pairs):
            return vertices
