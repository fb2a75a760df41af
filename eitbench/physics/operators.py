"""The operators that depend only on the geometry, built on first use and shared between setups."""

from copy import deepcopy
from functools import cached_property
from threading import Lock
from typing import Any, Self

import numpy as np
from cachetools import LRUCache, cached

from eitbench.domain.domain import Domain
from eitbench.domain.mesh import Mesh
from eitbench.physics.dissection import Partition, partition_mesh
from eitbench.physics.gradient import Gradient
from eitbench.physics.pixels import Rasteriser
from eitbench.physics.solver import Solver

MAX_CACHED_MESHES = 8


class Operators:
    """The solver, gradient and rasteriser of a setup, and its count of solves.

    Deep copies of a setup share one instance. A pickle stores the arguments only.

    Args:
        domain: The domain.
        contact_nodes: The nodes of the electrodes' contacts, or None for the continuum model.
    """

    def __init__(self, domain: Domain, contact_nodes: np.ndarray | None = None) -> None:
        self._domain = deepcopy(domain)  # in-place edits of `setup.mesh` must not reach the solver
        self._contact_nodes = np.empty((0, 3), int) if contact_nodes is None else contact_nodes
        self.solve_count = 0

    @cached_property
    def solver(self) -> Solver:
        """The forward solver of the mesh and its electrodes."""
        return _get_solver(self._domain.mesh, self._contact_nodes)

    @cached_property
    def gradient(self) -> Gradient:
        """The discrete gradient of the mesh."""
        return _get_gradient(self._domain.mesh)

    @cached_property
    def rasteriser(self) -> Rasteriser:
        """The interpolation from elements to pixels."""
        return _get_rasteriser(self._domain)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[Domain, np.ndarray]]:
        return Operators, (self._domain, self._contact_nodes)


def _get_mesh_key(mesh: Mesh) -> tuple[bytes, ...]:
    """Return a cache key of the mesh's contents, since its arrays are mutable and often copied."""
    return mesh.nodes.tobytes(), mesh.triangles.tobytes(), mesh.boundary.tobytes()


def _get_solver_key(mesh: Mesh, contact_nodes: np.ndarray) -> tuple[bytes, ...]:
    return *_get_mesh_key(mesh), contact_nodes.tobytes()


def _get_domain_key(domain: Domain) -> tuple[bytes, ...]:
    return *_get_mesh_key(domain.mesh), domain.inside.tobytes()


@cached(LRUCache(MAX_CACHED_MESHES), key=_get_mesh_key, lock=Lock())
def _get_shared_mesh(mesh: Mesh) -> Mesh:
    """Return one copy for all equal meshes, whose cached properties depend on the key alone."""
    return Mesh(mesh.nodes, mesh.triangles, mesh.boundary)


@cached(LRUCache(MAX_CACHED_MESHES), key=_get_mesh_key, lock=Lock())
def _get_partition(mesh: Mesh) -> Partition:
    return partition_mesh(_get_shared_mesh(mesh))


@cached(LRUCache(MAX_CACHED_MESHES), key=_get_solver_key, lock=Lock())
def _get_solver(mesh: Mesh, contact_nodes: np.ndarray) -> Solver:
    return Solver(_get_shared_mesh(mesh), _get_partition(mesh), contact_nodes)


@cached(LRUCache(MAX_CACHED_MESHES), key=_get_mesh_key, lock=Lock())
def _get_gradient(mesh: Mesh) -> Gradient:
    return Gradient(_get_shared_mesh(mesh))


@cached(LRUCache(MAX_CACHED_MESHES), key=_get_domain_key, lock=Lock())
def _get_rasteriser(domain: Domain) -> Rasteriser:
    return Rasteriser(_get_shared_mesh(domain.mesh), domain.inside)
