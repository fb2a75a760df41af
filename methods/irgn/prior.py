"""The Tikhonov penalty: log σ = B z, with ‖z‖² penalised."""

import scipy.linalg
import torch
from torch import Tensor, nn

import eitbench

from .patches import PatchBasis

POWER_STEPS = 5
PRECONDITIONER_READINGS = 3000  # the expected size of the random subset that is used
ROW_CHUNK_SIZE = 64  # rows of the covariance that fit the cache


class Prior(nn.Module):
    """B holds the leading modes of a Matérn field with the given correlation `length`.

    They are rotated so that the Gauss–Newton matrix of the empty domain is diagonal. That
    diagonal, `curvature`, preconditions the conjugate gradients. The prior is built on the CPU,
    whose generator makes it the same for every device.
    """

    curvature: Tensor
    _basis: Tensor
    _basis_on_patches: Tensor

    def __init__(self, setup: eitbench.Setup, length: float, modes: int) -> None:
        super().__init__()
        modes = min(modes, setup.elements)
        centroids = torch.from_numpy(setup.mesh.centroids).float()
        basis = _compute_leading_modes(_compute_matern_correlations(centroids / length), modes)

        fraction = PRECONDITIONER_READINGS / int(setup.measurable.sum())
        readings = setup.measurable & (torch.rand(setup.shape) < fraction)
        jacobian = setup.jacobian(torch.ones(1, setup.elements), readings)[0] @ basis
        jacobian /= setup.scale(setup.background.float())[readings][:, None]
        curvature, rotation = torch.linalg.eigh((jacobian.T @ jacobian).double() / len(jacobian))

        self.register_buffer("curvature", curvature.float().clamp(min=0))
        self.register_buffer("_basis", basis @ rotation.float())
        self._patches = PatchBasis(setup.mesh, modes)
        self.register_buffer("_basis_on_patches", self._patches.project_fields(self._basis.T).T)

    def to_field(self, z: Tensor) -> Tensor:
        """Compute B z, from (n, modes) to (n, elements)."""
        return z @ self._basis.T

    def project_rows(self, rows: Tensor) -> Tensor:
        """Compute rows · B, from (n, elements) to (n, modes)."""
        return rows @ self._basis

    def project_approximately(self, rows: Tensor) -> Tensor:
        """Approximate `project_rows` in a third of the time. Only the roughest modes differ."""
        return self._patches.project_fields(rows) @ self._basis_on_patches


def _compute_matern_correlations(points: Tensor) -> Tensor:
    """Return the correlations of a Matérn field of smoothness 3/2 and length 1."""
    correlations = torch.empty(len(points), len(points))
    for rows, chunk in zip(
        correlations.split(ROW_CHUNK_SIZE), points.split(ROW_CHUNK_SIZE), strict=True
    ):
        distance = 3**0.5 * torch.cdist(chunk, points)
        rows.copy_((1 + distance) * (-distance).exp())
    return correlations


def _compute_leading_modes(covariance: Tensor, modes: int) -> Tensor:
    """Return eigenvectors scaled by root eigenvalues, by randomised subspace iteration."""
    subspace = covariance @ torch.randn(len(covariance), modes)
    for _ in range(POWER_STEPS - 1):
        # LU keeps the columns independent as well as QR does, in a third of the time.
        independent, _ = scipy.linalg.lu(subspace.numpy(), permute_l=True)
        subspace = covariance @ torch.from_numpy(independent)
    subspace = torch.linalg.qr(subspace).Q
    variances, directions = torch.linalg.eigh((subspace.T @ covariance @ subspace).double())
    return subspace @ (directions * variances.clamp(min=0).sqrt()).float()
