"""Plane geometry for the phantom families.

Points are complex numbers x + iy, and a polygon's vertices are in counter-clockwise order.
"""

import numpy as np


def get_shape_count(index: int, min_count: int, max_count: int) -> int:
    """Return the number of shapes in a sample. Counts cycle, so every prefix is balanced."""
    return min_count + index % (max_count - min_count + 1)


def get_unit_vector(revolutions: np.ndarray | float) -> np.ndarray:
    """Return the point on the unit circle at the angle 2π · revolutions."""
    return np.exp(2j * np.pi * revolutions)


def is_in_ellipses(
    points: np.ndarray, centres: np.ndarray, a: np.ndarray, b: np.ndarray, angles: np.ndarray
) -> np.ndarray:
    """Return (ellipses, points) booleans.

    The semi-axes `a` point along `angles`, in radians, and `b` are perpendicular to them.
    """
    axes = (np.exp(1j * angles) * np.stack([1 / a, 1j / b])).ravel()
    # One real matrix product maps the points into the frame where each ellipse is the unit disk.
    local_coordinates = _view_as_xy(axes) @ _view_as_xy(points).T
    local_coordinates -= (axes.conj() * np.tile(centres, 2)).real[:, None]
    x_squared, y_squared = np.split(np.square(local_coordinates, out=local_coordinates), 2)
    return x_squared + y_squared <= 1


def is_in_convex_polygon(vertices: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return one boolean for each point."""
    return np.logical_and.reduce(_is_left_of_edges(vertices, points))


def are_polygons_disjoint(first: np.ndarray, second: np.ndarray) -> bool:
    """Test two convex polygons for disjointness, by the separating axis theorem."""
    return _has_separating_edge(first, second) or _has_separating_edge(second, first)


def _has_separating_edge(vertices: np.ndarray, points: np.ndarray) -> bool:
    return not _is_left_of_edges(vertices, points).any(1).all()


def _is_left_of_edges(vertices: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (edges, points) booleans. Im(ū · v) is the cross product of u and v."""
    conjugate_edges = (np.roll(vertices, -1) - vertices).conj()
    return (conjugate_edges[:, None] * points).imag >= (conjugate_edges * vertices).imag[:, None]


def _view_as_xy(points: np.ndarray) -> np.ndarray:
    return points.view(float).reshape(-1, 2)
