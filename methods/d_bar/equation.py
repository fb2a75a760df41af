"""The D-bar equation, which maps the scattering transform t(k) to the conductivity."""

import math

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.sparse.linalg import LinearOperator, bicgstab
from scipy.special import j0

# The image is band-limited to twice the truncation radius, so a spline on a coarse grid fits it.
GRID_POINTS_PER_RADIUS = 2.5
MIN_GRID_POINTS = 8
SPLINE_DEGREE = 5
TOLERANCE = 1e-3
MAX_ITERATIONS = 12  # a well-conditioned system takes two to five


class DbarEquation:
    """The equation μ = 1 + (1 / πk) ∗ (t(k) / (4π k̄) · exp(−2i Re(kx)) · μ̄), with σ = μ(x, 0)².

    Args:
        radius: The truncation radius: t(k) is zero for |k| ≥ `radius`.
        step: The width of the square cells that discretise the k-plane.
        image_size: The pixels along each side of an image of [−1, 1]², with row 0 at the top.

    Attributes:
        k: The cell centres at which `solve` expects t, as complex numbers.
    """

    def __init__(self, radius: float, step: float, image_size: int) -> None:
        half_count = math.ceil(radius / step)
        centres = _make_square_grid((np.arange(-half_count, half_count) + 0.5) * step)
        inside_fractions = np.clip((radius - np.abs(centres)) / step + 0.5, 0, 1)
        self.k = k = centres[inside_fractions > 0]
        areas = step**2 * inside_fractions[inside_fractions > 0]

        point_count = max(math.ceil(GRID_POINTS_PER_RADIUS * radius) + 2, MIN_GRID_POINTS)
        axis = np.linspace(-1, 1, point_count)
        spline = make_interp_spline(axis, np.eye(point_count), SPLINE_DEGREE)
        self._interpolation = spline(np.linspace(-1, 1, image_size))
        waves = np.exp(-2j * np.outer(_make_square_grid(axis), k).real)
        self._weights = (waves * areas / (4 * np.pi * k.conj())).astype(np.complex64)
        self._cauchy = _compute_cauchy_kernel(k - k[:, None], step).astype(np.complex64)

    def solve(self, t: np.ndarray) -> np.ndarray:
        """Return σ, shape (image_size, image_size), for the scattering transform at `self.k`."""
        # μ enters the equation only on the support of t.
        support = t.nonzero()[0]
        factor = self._weights.take(support, axis=1) * t[support].astype(np.complex64)
        mu = _solve_for_mu(factor, self._cauchy[np.ix_(support, support)])
        mu_at_origin = 1 + (factor * mu.conj()) @ (-1 / (np.pi * self.k[support]))
        point_count = self._interpolation.shape[1]
        coarse_root = mu_at_origin.real.reshape(point_count, point_count)
        root = self._interpolation @ coarse_root @ self._interpolation.T
        return root.clip(min=0) ** 2


def _solve_for_mu(factor: np.ndarray, cauchy: np.ndarray) -> np.ndarray:
    """Solve μ − (factor · μ̄) @ cauchy = 1 for μ, shape (points, k), as one system.

    The conjugate makes the system linear over the reals only, so BiCGSTAB works on the
    interleaved real and imaginary parts.
    """

    def view_as_real(mu: np.ndarray) -> np.ndarray:
        return mu.view(np.float32).ravel()

    def view_as_complex(interleaved: np.ndarray) -> np.ndarray:
        return interleaved.view(np.complex64).reshape(factor.shape)

    def apply_operator(interleaved: np.ndarray) -> np.ndarray:
        mu = view_as_complex(interleaved)
        return view_as_real(mu - (factor * mu.conj()) @ cauchy)

    ones = view_as_real(np.ones_like(factor))
    operator = LinearOperator((len(ones), len(ones)), apply_operator, dtype=np.float32)
    solution, _ = bicgstab(operator, ones, x0=ones, rtol=TOLERANCE, maxiter=MAX_ITERATIONS)
    return view_as_complex(solution)


def _compute_cauchy_kernel(k: np.ndarray, step: float) -> np.ndarray:
    """Return 1 / πk, low-pass filtered at the grid's Nyquist frequency, which removes its pole."""
    low_pass = 1 - j0(np.pi * np.abs(k) / step)
    return np.divide(low_pass, np.pi * k, out=np.zeros_like(k), where=k != 0)


def _make_square_grid(axis: np.ndarray) -> np.ndarray:
    """Return the points x + iy over a symmetric `axis`, row by row from the top."""
    return (axis - 1j * axis[:, None]).ravel()
