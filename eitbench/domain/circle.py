"""The unit circle as an outline, and meshes of the unit disk."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from eitbench.domain.mesh import Mesh, relax_mesh
from eitbench.runtime.tensors import reject_complex

#: The sunflower mesh with the node counts below, stored so that it is identical on all machines.
DISK_MESH_PATH = Path(__file__).with_name("disk-128.npz")
DISK_BOUNDARY_NODE_COUNT = 128
DISK_INTERIOR_NODE_COUNT = 1324
GOLDEN_ANGLE = np.pi * (3 - 5**0.5)
BOUNDARY_GAP = 0.9  # from the outermost interior node to the circle, times √(interior nodes)


class Circle:
    """The unit circle. It implements `Outline`, and its arc positions are polar angles."""

    is_circle: ClassVar[bool] = True

    @reject_complex
    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each point lies in the closed unit disk."""
        return (points**2).sum(-1) <= 1

    @reject_complex
    def get_arc_positions(self, points: np.ndarray) -> np.ndarray:
        """Return the polar angle of each point."""
        return np.arctan2(points[..., 1], points[..., 0])

    @reject_complex
    def get_points(self, arc_positions: np.ndarray) -> np.ndarray:
        """Return the points of the circle at the polar angles `arc_positions`."""
        return np.stack([np.cos(arc_positions), np.sin(arc_positions)], axis=-1)

    @reject_complex
    def intersect_rays(self, angles: np.ndarray) -> np.ndarray:
        """Return `angles`, since a ray from the origin crosses the circle at its own angle."""
        return angles

    def generate_mesh(self, boundary_nodes: int) -> Mesh:
        """Return the stored mesh for 128 boundary nodes, and generate any other."""
        if boundary_nodes == DISK_BOUNDARY_NODE_COUNT:
            return Mesh.load(DISK_MESH_PATH)
        interior_count = round(
            DISK_INTERIOR_NODE_COUNT * (boundary_nodes / DISK_BOUNDARY_NODE_COUNT) ** 2
        )
        return generate_sunflower_mesh(boundary_nodes, interior_count)

    def refine_mesh(self, mesh: Mesh) -> Mesh:
        """Refine `mesh`, and project the new boundary nodes onto the circle."""
        refined_mesh = mesh.refined()
        new_nodes = refined_mesh.boundary[1::2]
        radii = np.linalg.norm(refined_mesh.nodes[new_nodes], axis=1, keepdims=True)
        refined_mesh.nodes[new_nodes] /= radii
        return refined_mesh


def generate_sunflower_mesh(
    boundary_count: int, interior_count: int, iterations: int = 150
) -> Mesh:
    """Mesh the unit disk by relaxing interior nodes that start on a golden-angle spiral."""
    from scipy.spatial import Delaunay

    indices = np.arange(interior_count)
    max_radius = 1 - BOUNDARY_GAP / np.sqrt(interior_count)
    radii = max_radius * np.sqrt((indices + 0.5) / interior_count)
    interior = radii * np.exp(1j * indices * GOLDEN_ANGLE)
    boundary = np.exp(2j * np.pi * np.arange(boundary_count) / boundary_count)
    return relax_mesh(
        _to_points(boundary),
        _to_points(interior),
        lambda nodes: Delaunay(nodes).simplices,
        iterations,
    )


def _to_points(complex_points: np.ndarray) -> np.ndarray:
    return np.column_stack([complex_points.real, complex_points.imag])
