"""Jacobian products through the stiffness matrix, which is the fastest route on a CPU.

The change of a reading is rᵀ K(δσ) s, where r and s are its receiver's and source's potentials
and K(c) is the stiffness matrix of the coefficient c. K has about seven entries for each node, so
this takes a quarter of the time of products of the fields on the elements.
"""

import warnings
from functools import lru_cache

import numpy as np
import torch
from scipy.linalg.blas import strmm
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from eitbench.domain.mesh import Mesh
from eitbench.physics.linearisation import Linearisation
from eitbench.physics.sparse import SparseMap

ROW_CHUNK_SIZE = 32  # rows of a triangular matrix that one product computes


class StiffnessProducts:
    """`Linearisation.push` and `pull` in float32 on the CPU, a sample at a time to stay in cache.

    If `is_triangular`, only the readings [i, j] with i ≤ j are valid in the result of `push`, and
    all others must be zero in the weights of `pull`.
    """

    def __init__(self, mesh: Mesh, linearisation: Linearisation, is_triangular: bool) -> None:
        self._pattern = _get_stiffness_pattern(mesh)
        self._potentials = list(zip(*linearisation.potentials, strict=True))
        self._shape, self._is_triangular = linearisation.values.shape, is_triangular

    def push(self, change: Tensor) -> Tensor:
        """Return J · change, (batch, receivers, sources), for a (batch, elements) change of σ."""
        matrices, data = self._pattern.assemble_entries(change), change.new_zeros(self._shape)
        for sample, (receivers, sources) in enumerate(self._potentials):
            currents = self._pattern.multiply_potentials(matrices[sample], receivers)
            for start in range(0, receivers.shape[1], ROW_CHUNK_SIZE):
                rows = slice(start, start + ROW_CHUNK_SIZE)
                columns = slice(start if self._is_triangular else 0, None)
                torch.mm(currents[:, rows].T, sources[:, columns], out=data[sample, rows, columns])
        return data

    def pull(self, weights: Tensor) -> Tensor:
        """Return Jᵀ · weights, (batch, elements), for (batch, receivers, sources) weights."""
        # SciPy's triangular product skips the zeros, but its threads would compete with torch's.
        uses_scipy = self._is_triangular and torch.get_num_threads() == 1
        entries = []
        for matrix, (receivers, sources) in zip(weights, self._potentials, strict=True):
            if uses_scipy:
                weighted_sources = torch.from_numpy(strmm(1, matrix.numpy(), sources.numpy().T).T)
            else:
                weighted_sources = sources @ matrix.T
            entries.append(self._pattern.sample_product(receivers, weighted_sources))
        return self._pattern.reduce_entries(torch.stack(entries))


class StiffnessPattern:
    """The sparsity pattern of a mesh's stiffness matrices. A matrix is a vector of its entries."""

    def __init__(self, mesh: Mesh) -> None:
        node_count, element_count = len(mesh.nodes), len(mesh.triangles)
        node_pairs = mesh.triangles[:, :, None] * node_count + mesh.triangles[:, None, :]
        stored_pairs, entry_indices = np.unique(node_pairs.ravel(), return_inverse=True)
        element_matrices = mesh.gradients.mT @ mesh.gradients
        element_indices = np.repeat(np.arange(element_count), element_matrices[0].size)
        assembly = csr_array((element_matrices.ravel(), (entry_indices, element_indices)))
        self._assembly, self._reduction = SparseMap(assembly), SparseMap(assembly.T.tocsr())

        rows, columns = np.divmod(stored_pairs, node_count)
        self._columns = torch.from_numpy(columns)
        self._row_starts = torch.from_numpy(np.searchsorted(rows, np.arange(node_count + 1)))
        with warnings.catch_warnings(action="ignore"):  # torch warns that this layout is in beta
            self._zero_matrix = torch.sparse_csr_tensor(
                self._row_starts, self._columns, torch.zeros(len(stored_pairs))
            )

    def assemble_entries(self, coefficients: Tensor) -> Tensor:
        """Map (batch, elements) coefficients to (batch, entries)."""
        return self._assembly(coefficients.T).T.contiguous()

    def reduce_entries(self, entries: Tensor) -> Tensor:
        """Apply the transpose of `assemble_entries`."""
        return self._reduction(entries.T).T

    def multiply_potentials(self, entries: Tensor, potentials: Tensor) -> Tensor:
        """Multiply (nodes, patterns) potentials by one matrix."""
        return embedding_bag(
            self._columns, potentials, self._row_starts[:-1], mode="sum", per_sample_weights=entries
        )

    def sample_product(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the entries of left · rightᵀ in the pattern."""
        return torch.sparse.sampled_addmm(self._zero_matrix, left, right.T, beta=0).values()


@lru_cache(maxsize=4)
def _get_stiffness_pattern(mesh: Mesh) -> StiffnessPattern:
    return StiffnessPattern(mesh)
