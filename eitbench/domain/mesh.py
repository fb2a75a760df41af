"""Triangle meshes: validation, geometry, refinement and relaxation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from eitbench.runtime.tensors import check_real, reject_complex

MIN_TRIANGLE_AREA = 1e-12  # a triangle that is no larger counts as degenerate


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh for linear (P1) finite elements.

    Args:
        nodes: The (x, y) coordinates, of shape (nodes, 2).
        triangles: Zero-based node indices, of shape (elements, 3).
        boundary: The indices of the boundary nodes along the outline, in the order of the rows of
            the DtN matrix.

    Raises:
        ValueError: If an argument is complex.
    """

    #: The (x, y) coordinates, of shape (nodes, 2).
    nodes: np.ndarray
    #: The node indices of each element, of shape (elements, 3).
    triangles: np.ndarray
    #: The indices of the boundary nodes, in the order of the rows of the DtN matrix.
    boundary: np.ndarray

    def __post_init__(self) -> None:
        check_real(nodes=self.nodes, triangles=self.triangles, boundary=self.boundary)

    @classmethod
    def load(cls, path: Path) -> "Mesh":
        """Load a mesh from a file, without validating it.

        Args:
            path: An `.npz` file with the arrays `nodes`, `triangles` and `boundary`.

        Returns:
            The mesh.
        """
        with np.load(path) as file:
            return cls(file["nodes"], file["triangles"].astype(int), file["boundary"].astype(int))

    @classmethod
    @reject_complex
    def from_triangles(cls, nodes: np.ndarray, triangles: np.ndarray) -> "Mesh":
        """Validate a triangulation and find its boundary.

        Args:
            nodes: The (x, y) coordinates, of shape (nodes, 2).
            triangles: Zero-based node indices, of shape (elements, 3), in either orientation.

        Returns:
            A mesh whose boundary nodes run counter-clockwise.

        Raises:
            ValueError: If an argument is complex, a node is unused, a triangle is degenerate, no
                node is interior, or the triangles are not one region without holes or overlaps.
        """
        import shapely

        used_nodes = np.unique(triangles)
        if not np.array_equal(used_nodes, np.arange(len(nodes))):
            raise ValueError(
                f"the mesh's triangles must use exactly the node indices 0 to {len(nodes) - 1}, "
                f"but use {len(used_nodes)} distinct indices: number the nodes from 0, and remove "
                "unused ones"
            )
        signed_areas = _compute_signed_areas(nodes[triangles])
        areas = np.abs(signed_areas)
        if areas.min() <= MIN_TRIANGLE_AREA:
            raise ValueError(
                f"triangle {areas.argmin() + 1} of the mesh is degenerate: its area is "
                f"{areas.min():g}, but must exceed {MIN_TRIANGLE_AREA:g}"
            )
        is_clockwise = signed_areas < 0
        boundary = _trace_boundary(np.where(is_clockwise[:, None], triangles[:, ::-1], triangles))
        if not (boundary and np.isclose(shapely.Polygon(nodes[boundary]).area, areas.sum())):
            raise ValueError("the mesh must be one connected region, without holes or overlaps")
        if len(boundary) == len(nodes):
            raise ValueError(
                f"all {len(nodes)} nodes of the mesh lie on its boundary, but at least one must be "
                "interior: refine the mesh"
            )
        return cls(nodes, triangles, np.array(boundary))

    @cached_property
    def centroids(self) -> np.ndarray:
        """The (x, y) centroid of each element, of shape (elements, 2)."""
        return self.nodes[self.triangles].mean(1)

    @property
    def complex_centroids(self) -> np.ndarray:
        """The centroids as complex numbers x + iy, of shape (elements,)."""
        # A matrix product would wake NumPy's BLAS threads, which then spin on torch's cores.
        x, y = self.centroids.T
        return x + 1j * y

    @cached_property
    def areas(self) -> np.ndarray:
        """The area of each element, of shape (elements,)."""
        return compute_triangle_areas(self.nodes[self.triangles])

    @cached_property
    def neighbours(self) -> np.ndarray:
        """The two elements that share each interior edge, of shape (interior edges, 2)."""
        edge_ids = self.edge_ids(self.triangles).ravel()
        order = np.argsort(edge_ids, kind="stable")
        pair_starts = np.flatnonzero(np.diff(edge_ids[order]) == 0)
        edges_per_element = self.triangles.shape[1]
        return np.column_stack([order[pair_starts], order[pair_starts + 1]]) // edges_per_element

    @cached_property
    def boundary_angles(self) -> np.ndarray:
        """The polar angle of each boundary node, in radians."""
        x, y = self.nodes[self.boundary].T
        return np.arctan2(y, x)

    @cached_property
    def gradients(self) -> np.ndarray:
        """G = √area · ∇φ for the three basis functions φ of each element: (elements, 2, 3).

        The element's stiffness matrix at conductivity 1 is GᵀG.
        """
        import skfem

        mesh = skfem.MeshTri(self.nodes.T.copy(), self.triangles.T.copy(), sort_t=False)
        basis = skfem.Basis(mesh, skfem.ElementTriP1())
        # The gradients are constant on an element, so the first quadrature point suffices.
        gradients = np.stack([field.grad[:, :, 0].T for (field,) in basis.basis], axis=-1)
        return gradients * np.sqrt(basis.dx.sum(1))[:, None, None]

    def edge_ids(self, loops: np.ndarray) -> np.ndarray:
        """Identify the edge from each node of a closed loop to the next node.

        Args:
            loops: Node indices of shape (…, loop length), such as `triangles` or `boundary`.

        Returns:
            Integers of the same shape, which are equal for both directions of an edge.
        """
        next_nodes = np.roll(loops, -1, axis=-1)
        return np.minimum(loops, next_nodes) * len(self.nodes) + np.maximum(loops, next_nodes)

    def refined(self) -> "Mesh":
        """Split each triangle into four at the midpoints of its edges.

        Returns:
            A mesh in which element e has become elements 4e to 4e + 3, and boundary node i has
            become boundary node 2i.
        """
        node_count = len(self.nodes)
        edge_ids = np.unique(self.edge_ids(self.triangles))
        starts, ends = np.divmod(edge_ids, node_count)
        nodes = np.vstack([self.nodes, (self.nodes[starts] + self.nodes[ends]) / 2])

        def find_midpoints(loops: np.ndarray) -> np.ndarray:
            return node_count + np.searchsorted(edge_ids, self.edge_ids(loops))

        a, b, c = self.triangles.T
        ab, bc, ca = find_midpoints(self.triangles).T
        triangles = np.stack([a, ab, ca, ab, b, bc, ca, bc, c, ab, bc, ca], axis=1).reshape(-1, 3)
        boundary = np.column_stack([self.boundary, find_midpoints(self.boundary)]).ravel()
        return Mesh(nodes, triangles, boundary)


def compute_triangle_areas(corners: np.ndarray) -> np.ndarray:
    """Return the areas of triangles whose corners have shape (n, 3, 2)."""
    return np.abs(_compute_signed_areas(corners))


def relax_mesh(
    boundary_points: np.ndarray,
    interior_points: np.ndarray,
    triangulate: Callable[[np.ndarray], np.ndarray],
    iterations: int,
) -> Mesh:
    """Build a mesh by repeatedly moving each interior node to the centroid of its triangles.

    Args:
        boundary_points: The fixed boundary nodes in matrix order, of shape (boundary, 2).
        interior_points: The initial interior nodes, of shape (interior, 2).
        triangulate: Maps all nodes to triangles. It is called in each iteration.
        iterations: The number of relaxation steps.

    Returns:
        A mesh whose first nodes are the boundary nodes.
    """
    nodes = np.vstack([boundary_points, interior_points])
    interior = slice(len(boundary_points), None)
    for _ in range(iterations):
        triangles = triangulate(nodes)
        corners = nodes.take(triangles, axis=0)
        areas = compute_triangle_areas(corners)
        x, y = (corners[:, 0] + corners[:, 1] + corners[:, 2]).T / 3
        patch_areas, *patch_moments = (
            np.bincount(triangles.ravel(), weights.repeat(3), len(nodes))[interior]
            for weights in (areas, x * areas, y * areas)
        )
        nodes[interior] = np.column_stack(patch_moments) / patch_areas[:, None]
    return Mesh(nodes, triangulate(nodes).astype(int), np.arange(len(boundary_points)))


def _compute_signed_areas(corners: np.ndarray) -> np.ndarray:
    """Return areas that are positive for counter-clockwise corners."""
    (x0, x1, x2), (y0, y1, y2) = corners.T
    return ((x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0)) / 2


def _trace_boundary(triangles: np.ndarray) -> list[int] | None:
    """Return the boundary nodes of counter-clockwise triangles, or None if not a single loop."""
    next_corners = np.roll(triangles, -1, axis=1)
    edges = set(zip(triangles.ravel().tolist(), next_corners.ravel().tolist(), strict=True))
    boundary_edges = [(start, end) for start, end in edges if (end, start) not in edges]
    successors = dict(boundary_edges)
    boundary = [min(successors, default=0)]
    while len(boundary) < len(boundary_edges):
        boundary.append(successors.get(boundary[-1], boundary[0]))
    return boundary if len(set(boundary)) == len(boundary_edges) else None
