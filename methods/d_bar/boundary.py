"""The Fourier basis on the boundary, and the Faddeev single-layer operator in that basis."""

from functools import cached_property
from itertools import accumulate, repeat

import numpy as np
from scipy.special import factorial

SERIES_TERM_COUNT = 100  # later terms are negligible for |k| ≤ 10 on any domain within [−1, 1]²


class Boundary:
    """A closed curve with the basis cos(ns) / √π, sin(ns) / √π for n = 1, …, `modes`.

    s is the arc length, scaled to [0, 2π). The constant function is omitted, since a constant
    potential drives no current.

    Attributes:
        points: The boundary nodes as x + iy, shape (points,).
        orders: The frequency n of each basis function, shape (basis,).
        basis: The basis functions at the nodes, shape (points, basis).
        projection: The map from values at the nodes to coefficients, shape (basis, points).
    """

    def __init__(self, points: np.ndarray, modes: int) -> None:
        self.points = points
        edge_lengths = np.abs(np.roll(points, -1) - points)
        self._length_per_radian = edge_lengths.sum() / (2 * np.pi)
        self._arc_positions = (edge_lengths.cumsum() - edge_lengths) / self._length_per_radian
        nyquist_order = (len(points) - 1) // 2
        orders = np.arange(1, min(modes, nyquist_order) + 1)
        phases = np.outer(self._arc_positions, orders)
        self.orders = np.tile(orders, 2)
        self.basis = np.hstack([np.cos(phases), np.sin(phases)]) / np.sqrt(np.pi)
        # The constant takes part in the least-squares fit, and its coefficient is discarded.
        self.projection = np.linalg.pinv(np.column_stack([np.ones(len(points)), self.basis]))[1:]

    def compute_single_layer(self, k: np.ndarray) -> np.ndarray:
        """Return the operator S_k with kernel Re E₁(−ik(z − z′)) / 2π, shape (k, basis, basis).

        Up to a constant, the kernel is −(log|z − z′| + Re Σₙ (ik)ⁿ (z − z′)ⁿ / (n · n!)) / 2π.
        Each power of z − z′ is projected on the basis once, and reused for every k.
        """
        n = np.arange(1, SERIES_TERM_COUNT + 1)
        coefficients = (1j * k[:, None]) ** n / (n * factorial(n))
        series = np.tensordot(coefficients, self._chord_powers, axes=1)
        return self._compute_laplace_single_layer() - series.real / (2 * np.pi)

    @cached_property
    def _chord_powers(self) -> np.ndarray:
        chords = self.points[:, None] - self.points
        powers = accumulate(repeat(chords, SERIES_TERM_COUNT), np.multiply)
        return np.stack([self._project_kernel(power) for power in powers])

    def _compute_laplace_single_layer(self) -> np.ndarray:
        """Project −log|z − z′| / 2π: the unit circle's diagonal operator plus a smooth kernel."""
        chords = self.points[:, None] - self.points
        circle = np.exp(1j * self._arc_positions)
        circle_chords = circle[:, None] - circle
        off_diagonal = ~np.eye(len(circle), dtype=bool)
        chord_ratios = np.full(chords.shape, self._length_per_radian)
        chord_ratios[off_diagonal] = np.abs(chords[off_diagonal] / circle_chords[off_diagonal])
        smooth_part = self._project_kernel(np.log(chord_ratios)) / (2 * np.pi)
        return np.diag(1 / (2 * self.orders)) - smooth_part

    def _project_kernel(self, kernel: np.ndarray) -> np.ndarray:
        return self.projection @ kernel @ self.projection.T
