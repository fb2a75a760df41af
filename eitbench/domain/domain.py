"""The domain of the forward problem, and the interface of its outline."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike

from eitbench.domain.grids import IMAGE_PIXELS
from eitbench.domain.mesh import Mesh
from eitbench.runtime.tensors import reject_complex


class Outline(Protocol):
    """A simple closed curve within [-1, 1]².

    Points are real arrays of shape (…, 2) that hold x and y. An *arc position* is the
    counter-clockwise distance along the curve, scaled to 2π for the whole curve. On the unit
    circle, it is the polar angle.
    """

    #: Whether the outline is the unit circle, which is invariant under rotation and reflection.
    is_circle: ClassVar[bool]

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each point lies inside or on the outline."""

    def get_arc_positions(self, points: np.ndarray) -> np.ndarray:
        """Return the arc position of the outline's nearest point to each of `points`."""

    def get_points(self, arc_positions: np.ndarray) -> np.ndarray:
        """Return the points of the outline at `arc_positions`."""

    def intersect_rays(self, angles: np.ndarray) -> np.ndarray:
        """Return the arc positions at which rays from the centroid cross the outline last."""

    def generate_mesh(self, boundary_nodes: int) -> Mesh:
        """Return a mesh whose boundary nodes are evenly spaced, starting at arc position 0."""

    def refine_mesh(self, mesh: Mesh) -> Mesh:
        """Return `mesh` with each triangle split into four."""


@dataclass(frozen=True, eq=False)
class Domain:
    """An outline within [-1, 1]², a mesh of its interior, and the pixel grid of its images.

    Args:
        outline: The boundary curve.
        mesh: A mesh whose boundary nodes lie on `outline`.

    Example:
        >>> import eitbench
        >>> nodes = [[-1, -1], [1, -1], [1, 1], [-1, 1], [0, 0]]
        >>> triangles = [[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]]
        >>> float(eitbench.Domain.from_triangles(nodes, triangles).mesh.areas.sum())
        4.0
    """

    #: The boundary curve.
    outline: Outline
    #: The triangle mesh.
    mesh: Mesh

    @classmethod
    def around(cls, mesh: Mesh) -> "Domain":
        """Build the domain that a mesh fills.

        Args:
            mesh: The mesh, whose order of boundary nodes is kept.

        Returns:
            The unit disk if all boundary nodes lie on the unit circle, and otherwise the polygon
            through the boundary nodes.

        Raises:
            ValueError: If the boundary intersects itself.
        """
        from eitbench.domain.circle import Circle
        from eitbench.domain.polygon import Polygon

        boundary_points = mesh.nodes[mesh.boundary]
        is_disk = np.allclose(np.linalg.norm(boundary_points, axis=1), 1)
        return cls(Circle() if is_disk else Polygon(boundary_points), mesh)

    @classmethod
    @reject_complex
    def from_triangles(cls, nodes: ArrayLike, triangles: ArrayLike) -> "Domain":
        """Build a domain from a triangulation.

        Args:
            nodes: The (x, y) coordinates, of shape (nodes, 2).
            triangles: Zero-based node indices, of shape (elements, 3).

        Returns:
            A domain whose boundary nodes run counter-clockwise from the one nearest to arc
            position 0.

        Raises:
            ValueError: If `Mesh.from_triangles` rejects the triangulation.
        """
        domain = cls.around(Mesh.from_triangles(np.array(nodes, float), np.array(triangles, int)))
        first_index = np.cos(domain.boundary_places).argmax()
        boundary = np.roll(domain.mesh.boundary, -first_index)
        return cls(domain.outline, replace(domain.mesh, boundary=boundary))

    @cached_property
    def pixels(self) -> np.ndarray:
        """The (x, y) coordinates of the pixels of an image, of shape (128, 128, 2)."""
        return IMAGE_PIXELS.copy()

    @cached_property
    def inside(self) -> np.ndarray:
        """The (128, 128) mask of the pixels inside the domain. Images are zero elsewhere."""
        return self.outline.contains(self.pixels)

    @cached_property
    def nearest_inside(self) -> np.ndarray:
        """For each pixel, the flat index of the nearest pixel inside the domain: (128, 128)."""
        from scipy.ndimage import distance_transform_edt

        _, nearest_indices = distance_transform_edt(~self.inside, return_indices=True)
        return np.ravel_multi_index(tuple(nearest_indices), self.inside.shape)

    @cached_property
    def boundary_places(self) -> np.ndarray:
        """The arc position of each boundary node, where the whole outline measures 2π."""
        return self.outline.get_arc_positions(self.mesh.nodes[self.mesh.boundary])

    def refined(self) -> "Domain":
        """Split each triangle into four.

        Returns:
            A domain with the same outline and the refined mesh.
        """
        return Domain(self.outline, self.outline.refine_mesh(self.mesh))
