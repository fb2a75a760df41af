"""The discrete gradient, from potentials at the nodes to fields on the elements."""

import numpy as np
import scipy.sparse

from eitbench.domain.mesh import Mesh
from eitbench.physics.sparse import SparseMap


class Gradient:
    """The sparse operator u ↦ √area · ∇u and its transpose.

    The operator maps (nodes, …) to (2 · elements, …): all x components, then all y components.
    """

    def __init__(self, mesh: Mesh) -> None:
        _, dimension, nodes_per_element = mesh.gradients.shape
        columns = np.tile(mesh.triangles.ravel(), dimension)
        row_starts = np.arange(0, len(columns) + 1, nodes_per_element)
        entries = mesh.gradients.transpose(1, 0, 2).ravel()
        matrix = scipy.sparse.csr_array((entries, columns, row_starts))
        self.apply = SparseMap(matrix)
        self.apply_transpose = SparseMap(matrix.T.tocsr())
