"""Smooth fields as polynomials on small patches of the mesh."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

import eitbench

MAX_MODES_PER_PATCH = 13  # of the prior
DEGREE = 5  # its 21 polynomials approximate that many smooth modes


class PatchBasis(nn.Module):
    """Orthonormal polynomials on each patch, enough to approximate that many smooth `modes`.

    If one of two fields is smooth, their inner product is about that of their coefficients. There
    are a quarter as many coefficients as elements, and they are cheap to compute.
    """

    _elements: Tensor
    _bases: Tensor

    def __init__(self, mesh: eitbench.Mesh, modes: int) -> None:
        super().__init__()
        patches = [np.arange(len(mesh.centroids))]
        while len(patches) * MAX_MODES_PER_PATCH < modes:
            patches = [half for patch in patches for half in _bisect_patch(mesh, patch)]
        bases = [_orthonormalise_monomials(mesh.centroids[patch]) for patch in patches]
        # Patches that are one element short are padded with element 0, at a weight of zero.
        size, terms = max(basis.shape for basis in bases)
        elements = [pad(torch.tensor(patch), (0, size - len(patch))) for patch in patches]
        bases = [pad(basis, (0, terms - basis.shape[1], 0, size - len(basis))) for basis in bases]
        self.register_buffer("_elements", torch.cat(elements))
        self.register_buffer("_bases", torch.stack(bases))

    def project_fields(self, fields: Tensor) -> Tensor:
        """Project (n, elements) fields, to (n, coefficients)."""
        by_patch = fields.index_select(1, self._elements).unflatten(1, self._bases.shape[:2])
        return (by_patch.transpose(0, 1) @ self._bases).transpose(0, 1).flatten(1)


def _bisect_patch(mesh: eitbench.Mesh, patch: np.ndarray) -> list[np.ndarray]:
    """Split the patch at the median of its longer axis."""
    points = mesh.centroids[patch]
    longer = points.std(0).argmax()
    return np.array_split(patch[points[:, longer].argsort(kind="stable")], 2)


def _orthonormalise_monomials(points: np.ndarray) -> Tensor:
    x, y = (points - points.mean(0)).T
    monomials = [
        x**i * y ** (degree - i) for degree in range(DEGREE + 1) for i in range(degree + 1)
    ]
    return torch.from_numpy(np.linalg.qr(np.column_stack(monomials)).Q).float()
