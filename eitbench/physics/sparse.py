"""Products of a fixed sparse matrix with dense tensors, on any device and in any float dtype."""

from functools import cached_property

import numpy as np
import scipy.sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

from eitbench.physics.autodiff import is_tracked
from eitbench.physics.constants import Constant


class SparseMap:
    """The linear map of a sparse matrix. It is differentiable to any order."""

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        csr_arrays = matrix.indices.astype(int), matrix.indptr[:-1].astype(int), matrix.data
        self._csr_arrays = [Constant(array) for array in csr_arrays]

    def __call__(self, dense: Tensor) -> Tensor:
        """Multiply along the first axis, which maps (columns, …) to (rows, …)."""
        columns, row_starts, weights = (array.like(dense) for array in self._csr_arrays)
        matrix = dense.flatten(1).contiguous()
        if is_tracked(matrix):  # embedding_bag has neither forward-mode nor second derivatives
            terms = matrix.index_select(0, columns) * weights[:, None]
            product = terms.new_zeros(len(row_starts), matrix.shape[1])
            product = product.index_add(0, self._row_indices.like(dense), terms)
        else:
            product = embedding_bag(
                columns, matrix, row_starts, per_sample_weights=weights, mode="sum"
            )
        return product.unflatten(1, dense.shape[1:])

    @cached_property
    def _row_indices(self) -> Constant:
        """The row of each stored entry."""
        columns, row_starts, _ = (array._array for array in self._csr_arrays)
        row_lengths = np.diff(row_starts, append=len(columns))
        return Constant(np.arange(len(row_starts)).repeat(row_lengths))
