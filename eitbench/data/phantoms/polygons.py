"""Phantoms of one convex polygon."""

import numpy as np
from numpy.random import Generator

from eitbench.data.phantoms.shapes import get_shape_count, get_unit_vector, is_in_convex_polygon
from eitbench.tasks.specs import Phantoms

MIN_VERTICES, MAX_VERTICES = 3, 6
CONDUCTIVITY = 4.0
MAX_VERTEX_DISTANCE = 0.9  # from the origin
MIN_EDGE_LENGTH = 0.1
MIN_EXTERIOR_ANGLE, MAX_EXTERIOR_ANGLE = 20, 160  # degrees
#: Each further vertex makes a rejection more likely, and multiplies the parallel trials by this.
TRIAL_FACTOR_PER_VERTEX = 4


def draw_polygon(spec: Phantoms, rng: Generator, index: int, points: np.ndarray) -> np.ndarray:
    """Draw a convex polygon, and evaluate it at `points`."""
    vertices = draw_convex_vertices(rng, get_shape_count(index, MIN_VERTICES, MAX_VERTICES))
    return np.where(is_in_convex_polygon(vertices, points), CONDUCTIVITY, 1.0)


def draw_convex_vertices(rng: Generator, vertex_count: int) -> np.ndarray:
    """Draw uniform vertices, conditioned on the bounds for edge lengths and exterior angles."""
    trial_count = TRIAL_FACTOR_PER_VERTEX ** (vertex_count - 2)
    while True:
        area_quantiles, revolutions = rng.random((2, trial_count, vertex_count))
        vertices = MAX_VERTEX_DISTANCE * np.sqrt(area_quantiles) * get_unit_vector(revolutions)
        angular_order = np.angle(vertices - vertices.mean(1, keepdims=True)).argsort(1)
        vertices = np.take_along_axis(vertices, angular_order, 1)
        edges = np.roll(vertices, -1, 1) - vertices
        exterior_angles = np.angle(np.roll(edges, -1, 1) / edges, deg=True)
        is_valid = (
            (np.abs(edges) >= MIN_EDGE_LENGTH)
            & (exterior_angles >= MIN_EXTERIOR_ANGLE)
            & (exterior_angles <= MAX_EXTERIOR_ANGLE)
        )
        valid_polygons = vertices[is_valid.all(1)]
        if len(valid_polygons):
            return valid_polygons[0]
