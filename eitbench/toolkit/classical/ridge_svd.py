"""The linear Gaussian model d = A x + e, and its marginal likelihood.

The parameters x are independent and identically distributed. The regularisation parameter α is
the ratio of the noise variance to their variance. One decomposition gives the fitted values and the
likelihood at every α; `ridge` computes x itself more cheaply.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

CANDIDATE_ALPHAS = np.logspace(-6, 4, 61)
MIN_RELATIVE_EIGENVALUE = 1e-11  # smaller eigenvalues are rounding errors
DEVIANCE_TOLERANCE = 4  # differences in −2 log likelihood up to this are not significant
EPSILON = 1e-30


def compute_alpha_unit(whitened: np.ndarray) -> float:
    """Return the mean diagonal of A Aᵀ, in which α is the ratio of noise power to signal power."""
    return float(np.square(whitened).sum(1).mean())


class RidgeSVD:
    """The singular value decomposition of the whitened matrix A / `noise_profile`.

    Changes have shape (frames, readings). α is in the unit that `compute_alpha_unit` gives for the
    first `unit_column_count` whitened columns, by default for all.

    Attributes:
        noise_profile: The noise standard deviation of each reading, up to a common factor.
    """

    def __init__(
        self, matrix: np.ndarray, noise_profile: np.ndarray, unit_column_count: int | None = None
    ) -> None:
        self.noise_profile = noise_profile
        matrix = matrix / noise_profile[:, None]
        is_wide = len(matrix) <= matrix.shape[1]
        eigenvalues, vectors = np.linalg.eigh(matrix @ matrix.T if is_wide else matrix.T @ matrix)
        is_kept = eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
        eigenvalues, vectors = eigenvalues[is_kept], vectors[:, is_kept]
        self._left_vectors = vectors if is_wide else matrix @ (vectors / np.sqrt(eigenvalues))
        self._eigenvalues = eigenvalues / compute_alpha_unit(matrix[:, :unit_column_count])

    def compute_hat_factor(self, alpha: float) -> np.ndarray:
        """Return B such that the hat matrix B Bᵀ maps whitened changes to their fitted values."""
        return self._left_vectors * np.sqrt(self._eigenvalues / (self._eigenvalues + alpha))

    def compute_residuals(self, changes: np.ndarray, alpha: float) -> np.ndarray:
        """Return the changes minus their fitted values."""
        factor, whitened = self.compute_hat_factor(alpha), changes / self.noise_profile
        return (whitened - whitened @ factor @ factor.T) * self.noise_profile

    def estimate_variances(self, changes: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Return the maximum-likelihood variance of the whitened noise, for each α."""
        whitened = changes / self.noise_profile
        mode_powers = np.square(whitened @ self._left_vectors).mean(0)
        orthogonal_power = max(np.square(whitened).sum(1).mean() - mode_powers.sum(), 0)
        noise_fractions = alphas[:, None] / (alphas[:, None] + self._eigenvalues)
        return (orthogonal_power + noise_fractions @ mode_powers) / changes.shape[1] + EPSILON

    def compute_deviances(self, changes: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Return −2 log marginal likelihood per frame, up to a constant, for each α."""
        log_determinants = np.log1p(self._eigenvalues / alphas[:, None]).sum(1)
        log_determinants += 2 * np.log(self.noise_profile).sum()
        variances = self.estimate_variances(changes, alphas)
        return changes.shape[1] * np.log(variances) + log_determinants


@dataclass(frozen=True, eq=False)
class NoiseFit:
    """The noise level and the α that maximise the marginal likelihood of `changes`."""

    svd: RidgeSVD
    changes: np.ndarray

    @property
    def deviance(self) -> float:
        """The minimum of −2 log marginal likelihood."""
        return float(self._deviances.min())

    @cached_property
    def alpha(self) -> float:
        """The largest α within `DEVIANCE_TOLERANCE`, so that pure noise gives a flat image."""
        return float(CANDIDATE_ALPHAS[self._deviances <= self.deviance + DEVIANCE_TOLERANCE].max())

    @cached_property
    def noise_std(self) -> np.ndarray:
        """The noise standard deviation of each reading."""
        best_alpha = CANDIDATE_ALPHAS[[self._deviances.argmin()]]
        variance = self.svd.estimate_variances(self.changes, best_alpha)
        return np.sqrt(variance) * self.svd.noise_profile

    @cached_property
    def _deviances(self) -> np.ndarray:
        return self.svd.compute_deviances(self.changes, CANDIDATE_ALPHAS)
