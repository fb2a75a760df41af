"""A basis of Gaussian radial basis functions (RBFs) on a square lattice, for log σ.

With independent normal coefficients, their sum is a Gaussian random field. Each function is
separable in x and y, so rendering an image takes two small matrix products.
"""

import numpy as np
import torch

from eitbench.domain.domain import Domain

LENGTH_SCALE = 0.12  # each function is exp(−r² / LENGTH_SCALE²)
LATTICE_SPACING = 0.105
LATTICE_EXTENT = 1.05  # exceeds the domain, so that the variance does not decay at the boundary
MIN_PEAK = 0.3  # a function is used only if it reaches this value on some element
MIN_VALUE = 1e-6  # smaller values are set to zero, because subnormal products are slow
FRAME_CHUNK_SIZE = 32  # the pixels of one chunk fit in the CPU cache
CENTRES = np.linspace(
    -LATTICE_EXTENT, LATTICE_EXTENT, round(2 * LATTICE_EXTENT / LATTICE_SPACING) + 1
)


class RbfBasis:
    """The lattice functions that overlap a domain.

    Attributes:
        element_values: The functions at the element centroids, of shape (elements, functions).
    """

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        x, y = domain.mesh.centroids.T
        values = _evaluate_factors(y)[:, :, None] * _evaluate_factors(x)[:, None, :]
        values = values.reshape(len(x), -1)
        self._lattice_indices = np.flatnonzero(values.max(0) > MIN_PEAK)
        self.element_values = values[:, self._lattice_indices]
        self._sums = self.element_values.sum(0)

    def __len__(self) -> int:
        return len(self._lattice_indices)

    def compute_local_means(self, coefficients: np.ndarray) -> np.ndarray:
        """Average the field of `coefficients` with each basis function as the weight."""
        field = self.element_values @ coefficients.astype(np.float32)
        return field @ self.element_values / self._sums

    def render_images(self, coefficients: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Evaluate exp(offset + Σ coefficient · function) on the image grid.

        Args:
            coefficients: Of shape (frames, functions).
            offsets: The constant term of log σ, of shape (frames,).

        Returns:
            Images in float32, of shape (frames, rows, columns), with zeros outside the domain.
        """
        pixels, side = self._domain.pixels, len(CENTRES)
        # The offset is the coefficient of an additional factor that is 1 everywhere.
        x_factors, y_factors = (
            np.pad(_evaluate_factors(coordinates), [(0, 0), (0, 1)], constant_values=1)
            for coordinates in (pixels[0, :, 0], pixels[:, 0, 1])
        )
        # exp2 is faster than exp, so the exponent is computed in base 2.
        x_factors = np.ascontiguousarray(x_factors.T / np.log(2), np.float32)
        mask = torch.from_numpy(self._domain.inside).float()
        rows, columns = np.divmod(self._lattice_indices, side)
        buffer = np.zeros((FRAME_CHUNK_SIZE, side + 1, side + 1), np.float32)
        images = np.empty((len(coefficients), *mask.shape), np.float32)
        for start in range(0, len(images), FRAME_CHUNK_SIZE):
            chunk = slice(start, start + FRAME_CHUNK_SIZE)
            lattices = buffer[: len(images[chunk])]
            lattices[:, rows, columns] = coefficients[chunk]
            lattices[:, side, side] = offsets[chunk]
            profiles = lattices.reshape(-1, side + 1) @ x_factors
            np.matmul(y_factors, profiles.reshape(len(lattices), side + 1, -1), out=images[chunk])
            torch.from_numpy(images[chunk]).exp2_().mul_(mask)
        return images


def _evaluate_factors(coordinates: np.ndarray) -> np.ndarray:
    """Evaluate the one-dimensional Gaussians, giving shape (coordinates, centres)."""
    factors = np.exp(-(((coordinates[:, None] - CENTRES) / LENGTH_SCALE) ** 2))
    return np.where(factors > MIN_VALUE, factors, 0).astype(np.float32)
