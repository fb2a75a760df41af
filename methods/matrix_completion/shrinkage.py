"""Singular value shrinkage, the proximal map of the nuclear norm, and its derivative."""

import torch
from torch import Tensor

#: In float32, LAPACK can fail on a repeated zero eigenvalue. This diagonal range separates them.
JITTER_RANGE = 1e-6, 2e-6


class Shrinkage:
    """Soft thresholding of the singular values of a batch of matrices X by thresholds τ.

    With XᵀX = V diag(s²) Vᵀ, the result is X V diag(f) Vᵀ, where f = max(1 − τ / s, 0). That
    eigendecomposition is faster than an SVD, but costs about thirty matrix products, whereas
    `apply_derivative` costs four.

    Args:
        matrices: X, shape (batch, size, size).
        thresholds: τ, shape (batch, 1).

    Attributes:
        value: The thresholded matrices, shape (batch, size, size).
    """

    def __init__(self, matrices: Tensor, thresholds: Tensor) -> None:
        jitter = torch.linspace(*JITTER_RANGE, matrices.shape[2]).diag()
        eigenvalues, self._vectors = torch.linalg.eigh(torch.baddbmm(jitter, matrices.mT, matrices))
        clamped = eigenvalues.maximum(thresholds**2)
        self._factors = (1 - thresholds * clamped.rsqrt())[:, None]
        self._rotated = matrices @ self._vectors
        self._slopes = _compute_divided_differences(eigenvalues, clamped, thresholds)
        self.value = (self._rotated * self._factors) @ self._vectors.mT

    def apply_derivative(self, direction: Tensor) -> Tensor:
        """Return the directional derivative of `value`, by the Daleckii–Krein formula."""
        rotated = direction @ self._vectors
        product = self._rotated.mT @ rotated
        factor_derivative = (product + product.mT).mul_(self._slopes)
        rotated.mul_(self._factors).baddbmm_(self._rotated, factor_derivative)
        return rotated @ self._vectors.mT


def _compute_divided_differences(
    eigenvalues: Tensor, clamped: Tensor, thresholds: Tensor
) -> Tensor:
    """Return (fᵢ − fⱼ) / (sᵢ² − sⱼ²), without cancellation as sᵢ approaches sⱼ."""
    s_i, s_j = clamped.sqrt()[:, :, None], clamped.sqrt()[:, None, :]
    slopes_above_threshold = thresholds[..., None] / (s_i * s_j * (s_i + s_j))
    # f is constant below the threshold, so only the fraction of [sᵢ², sⱼ²] above it contributes.
    widths = eigenvalues[:, :, None] - eigenvalues[:, None, :]
    fractions = (clamped[:, :, None] - clamped[:, None, :]) / widths
    is_above = (eigenvalues > thresholds**2).to(eigenvalues)[:, :, None]
    return slopes_above_threshold * fractions.where(widths != 0, is_above)
