"""Polygonal outlines and their meshing."""

from typing import ClassVar

import numpy as np
import shapely
from numpy.typing import ArrayLike

from eitbench.domain.mesh import MIN_TRIANGLE_AREA, Mesh, compute_triangle_areas, relax_mesh
from eitbench.runtime.tensors import reject_complex

# These two are multiples of the distance between boundary nodes.
LATTICE_SPACING = 1.07  # gives the node density of the disk's mesh
BOUNDARY_GAP = 0.6  # above 0.5, so that the Delaunay triangulation has every boundary edge
RETRIANGULATING_ITERATIONS = 10
FIXED_TOPOLOGY_ITERATIONS = 150
RAY_LENGTH = 3  # longer than the diagonal of [-1, 1]²


class Polygon:
    """A polygon that implements `Outline`.

    Arc position 0 is the polygon's rightmost point at the height of its centroid.

    Args:
        corners: The (x, y) coordinates, of shape (corners, 2), in either orientation.

    Raises:
        ValueError: If `corners` is complex, or the polygon intersects itself.
    """

    is_circle: ClassVar[bool] = False

    @reject_complex
    def __init__(self, corners: ArrayLike) -> None:
        polygon = shapely.Polygon(corners)
        if not polygon.is_valid:
            raise ValueError(
                f"the outline is no simple curve ({shapely.is_valid_reason(polygon)}): list its "
                "corners in order along the boundary"
            )
        self._polygon = shapely.geometry.polygon.orient(polygon)
        self._ring = self._polygon.exterior
        height = self._polygon.centroid.y
        horizontal_line = shapely.LineString([(-2, height), (2, height)])
        max_x = shapely.get_coordinates(horizontal_line & self._ring)[:, 0].max()
        self._start_fraction = self._ring.project(shapely.Point(max_x, height), normalized=True)

    @reject_complex
    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each point lies inside or on the polygon."""
        return shapely.intersects_xy(self._polygon, points[..., 0], points[..., 1])

    @reject_complex
    def get_arc_positions(self, points: np.ndarray) -> np.ndarray:
        """Return the arc position of the polygon's nearest point to each of `points`."""
        fractions = shapely.line_locate_point(self._ring, shapely.points(points), normalized=True)
        return 2 * np.pi * (fractions - self._start_fraction)

    @reject_complex
    def get_points(self, arc_positions: np.ndarray) -> np.ndarray:
        """Return the points of the polygon at `arc_positions`."""
        fractions = (self._start_fraction + arc_positions / (2 * np.pi)) % 1
        points = shapely.line_interpolate_point(self._ring, fractions, normalized=True)
        return shapely.get_coordinates(points)

    @reject_complex
    def intersect_rays(self, angles: np.ndarray) -> np.ndarray:
        """Return the arc positions at which rays from the centroid cross the polygon last."""
        centroid = shapely.get_coordinates(self._polygon.centroid)[0]
        points = []
        for angle in angles:
            direction = np.array([np.cos(angle), np.sin(angle)])
            ray = shapely.LineString([centroid, centroid + RAY_LENGTH * direction])
            crossings = shapely.get_coordinates(ray & self._ring)
            if not len(crossings):
                raise ValueError(
                    f"the outline has no point at {np.degrees(angle):g}° from its centroid: give "
                    "the position as x and y instead"
                )
            points.append(crossings[(crossings @ direction).argmax()])
        return self.get_arc_positions(np.array(points))

    def generate_mesh(self, boundary_nodes: int) -> Mesh:
        """Mesh the polygon by relaxing a triangular lattice inside evenly spaced boundary nodes."""
        from scipy.spatial import Delaunay

        boundary_points = self.get_points(2 * np.pi * np.arange(boundary_nodes) / boundary_nodes)
        region, spacing = shapely.Polygon(boundary_points), self._ring.length / boundary_nodes
        lattice = _build_triangular_lattice(LATTICE_SPACING * spacing)
        inner_region = region.buffer(-BOUNDARY_GAP * spacing)
        interior_points = lattice[shapely.contains_xy(inner_region, lattice)]

        def triangulate(nodes: np.ndarray) -> np.ndarray:
            triangles = Delaunay(nodes).simplices
            corners = nodes[triangles]
            is_inside = shapely.contains_xy(region, corners.mean(1))
            return triangles[is_inside & (compute_triangle_areas(corners) > MIN_TRIANGLE_AREA)]

        mesh = relax_mesh(boundary_points, interior_points, triangulate, RETRIANGULATING_ITERATIONS)
        if not len(interior_points) or not _has_conforming_boundary(mesh):
            raise ValueError(
                f"the outline has parts too narrow for {boundary_nodes} boundary nodes: "
                "increase boundary_nodes, or smooth the outline"
            )
        # On an exact lattice, the centroids' Delaunay triangulation would depend on rounding.
        interior_points = mesh.nodes[boundary_nodes:]
        return relax_mesh(
            boundary_points, interior_points, lambda _: mesh.triangles, FIXED_TOPOLOGY_ITERATIONS
        )

    def refine_mesh(self, mesh: Mesh) -> Mesh:
        """Refine `mesh`. New boundary nodes stay on their edges, so that no triangle inverts."""
        return mesh.refined()


def _build_triangular_lattice(spacing: float) -> np.ndarray:
    """Return the (n, 2) points of a triangular lattice that covers [-1, 1]²."""
    x, y = np.meshgrid(np.arange(-1, 1, spacing), np.arange(-1, 1, spacing * 3**0.5 / 2))
    x[1::2] += spacing / 2
    return np.column_stack([x.ravel(), y.ravel()])


def _has_conforming_boundary(mesh: Mesh) -> bool:
    """Return whether the edges with only one triangle are exactly those along `mesh.boundary`."""
    edge_ids, triangle_counts = np.unique(mesh.edge_ids(mesh.triangles), return_counts=True)
    return np.array_equal(edge_ids[triangle_counts == 1], np.sort(mesh.edge_ids(mesh.boundary)))
