"""The scattering transform t(k) of δΛ = Λσ − Λ1, and its truncation."""

import numpy as np

from .boundary import Boundary

TAPER_WIDTH = 1.0  # in the k-plane; the error of t grows about tenfold over this distance


class ScatteringTransform:
    """The map from δΛ to t(k) = ∫ exp(i k̄ z̄) δΛ ψ ds, at fixed points `k`.

    With `integral_equation`, ψ solves ψ = exp(ikz) − S_k δΛ ψ on the boundary. Otherwise
    ψ = exp(ikz), which gives the approximation t^exp.
    """

    def __init__(self, boundary: Boundary, k: np.ndarray, integral_equation: bool) -> None:
        kz = np.outer(k, boundary.points)
        self._incoming = np.exp(1j * kz) @ boundary.projection.T
        self._outgoing = np.exp(1j * kz.conj()) @ boundary.projection.T
        self._single_layers = boundary.compute_single_layer(k) if integral_equation else None

    def __call__(self, dtn_change: np.ndarray) -> np.ndarray:
        """Return t at each k, for the matrix of δΛ in the boundary's basis."""
        psi = self._incoming
        if self._single_layers is not None:
            systems = np.eye(len(dtn_change)) + self._single_layers @ dtn_change
            # The systems are real, so the real and imaginary parts are two right-hand sides.
            psi = np.linalg.solve(systems, np.stack([psi.real, psi.imag], axis=-1)) @ [1, 1j]
        return (self._outgoing * (psi @ dtn_change.T)).sum(1)


def apply_cut_off(t: np.ndarray, k: np.ndarray, cut_off: float) -> np.ndarray:
    """Set t to zero where it is dominated by error.

    The error grows exponentially with |k|. For each point where |t| > `cut_off`, t is therefore
    set to zero in the half-plane beyond that point, with a linear taper of `TAPER_WIDTH` before it.
    """
    outliers = k[np.abs(t) > cut_off]
    projections = np.outer(k, outliers.conj() / np.abs(outliers)).real
    margins = (np.abs(outliers) - projections).min(axis=1, initial=TAPER_WIDTH)
    return t * margins.clip(min=0) / TAPER_WIDTH
