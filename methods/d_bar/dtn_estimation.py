"""Estimation of δΛ = Λσ − Λ1 in the boundary's Fourier basis, from any set of readings.

The symmetric unknown is written X = U + Uᵀ. The parameters are U's upper triangle, row by row.
"""

import numpy as np
import torch
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial import KDTree

import eitbench

from .boundary import Boundary

# The prior variance outside the range of the linearised model, which high contrasts need.
NONLINEAR_VARIANCE_FRACTION = 1e-3
NULL_SPACE_TOLERANCE = 1e-9  # relative eigenvalue of Λ1 that separates the constant mode


class DtnEstimator:
    """The maximum a posteriori estimate of δΛ, by weighted least squares with a Gaussian prior.

    A reading changes by rᵀ X s, where r and s are the boundary potentials of its receiver and its
    source in the homogeneous domain. For a DtN matrix X = δΛ. Electrodes impose currents instead
    of potentials, so there X = δΛ (1 + Λ1⁻¹ δΛ)⁻¹.
    """

    def __init__(self, setup: eitbench.Setup, boundary: Boundary) -> None:
        mesh, homogeneous = setup.mesh, torch.ones(1, setup.elements, dtype=torch.float64)
        self._receivers, self._sources = (
            boundary.projection @ potentials[0].numpy()[mesh.boundary]
            for potentials in setup.linearise(homogeneous).potentials
        )
        continuum = eitbench.DtNSetup(setup.domain).linearise(homogeneous)
        self._neumann_to_dirichlet = None
        if isinstance(setup, eitbench.ElectrodeSetup):
            dtn = continuum.values[0].numpy()
            inverse = np.linalg.pinv(dtn, NULL_SPACE_TOLERANCE, hermitian=True)
            self._neumann_to_dirichlet = boundary.projection @ inverse @ boundary.projection.T
        _, source_potentials = continuum.potentials
        harmonics = source_potentials[0].numpy() @ boundary.basis
        self._prior_precision = _compute_prior_precision(mesh, harmonics, boundary.orders)

    def estimate_changes(
        self, observed: eitbench.Observations, model_error: float, prior_std: float
    ) -> list[np.ndarray]:
        """Return δΛ for each sample, shape (basis, basis).

        Args:
            observed: The readings.
            model_error: The standard deviation of a normalised reading, in addition to its noise.
            prior_std: The prior standard deviation of δΛ[0, 0].
        """
        misfit = eitbench.Misfit.of(observed, model_error, logarithmic=False)
        weights = (misfit.weights(observed.noise) / misfit.scale).double().square().numpy()
        differences = ((misfit.target - 1) * misfit.scale).double().numpy()
        changes = []
        for sample in range(len(observed)):
            receivers = self._receivers[:, misfit.receivers[sample].numpy()]
            sources = self._sources[:, misfit.sources[sample].numpy()]
            normal_matrix = _compute_normal_matrix(receivers, weights[sample], sources)
            backprojection = receivers @ (weights[sample] * differences[sample]) @ sources.T
            precision = normal_matrix + self._prior_precision / prior_std**2
            changes.append(self._convert_to_dtn(_solve_symmetric(precision, backprojection)))
        return changes

    def _convert_to_dtn(self, x: np.ndarray) -> np.ndarray:
        if self._neumann_to_dirichlet is None:
            return x
        return np.linalg.solve(np.eye(len(x)) - x @ self._neumann_to_dirichlet, x)


def _compute_prior_precision(
    mesh: eitbench.Mesh, harmonics: np.ndarray, orders: np.ndarray
) -> np.ndarray:
    """Return the parameters' inverse covariance if σ − 1 is white noise, scaled by its depth.

    To first order X[a, b] = ∫ (σ − 1) ∇u_a · ∇u_b, where `harmonics` u, shape (nodes, basis), are
    the harmonic extensions of the basis functions.
    """
    a, b = np.triu_indices(len(orders))
    fields = mesh.gradients @ harmonics[mesh.triangles]  # √area · ∇u, (elements, 2, basis)
    depths, _ = KDTree(mesh.nodes[mesh.boundary]).query(mesh.centroids)
    responses = (fields.mT @ fields)[:, a, b] * (depths / np.sqrt(mesh.areas))[:, None]
    covariance = responses.T @ responses
    nonlinear_variances = NONLINEAR_VARIANCE_FRACTION / (orders[a] * orders[b])
    covariance = covariance / covariance[0, 0] + np.diag(nonlinear_variances)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)) * np.where(a == b, 2, 1)
    return whitening.T @ whitening


def _compute_normal_matrix(
    receivers: np.ndarray, weights: np.ndarray, sources: np.ndarray
) -> np.ndarray:
    """Return Σ weight · (r_a s_b + r_b s_a)(r_c s_d + r_d s_c) over the readings; a ≤ b, c ≤ d.

    Each term factors into a receiver part and a source part, so the design matrix is not formed.
    """
    a, b = np.triu_indices(len(receivers))
    pair_index = np.empty((len(receivers), len(receivers)), int)
    pair_index[a, b] = pair_index[b, a] = np.arange(len(a))
    sums = (receivers[a] * receivers[b]) @ weights @ (sources[a] * sources[b]).T
    sums = sums + sums.T
    ac, ad, bc, bd = (pair_index[row][:, column] for row in (a, b) for column in (a, b))
    return sums[ac, bd] + sums[ad, bc]


def _solve_symmetric(precision: np.ndarray, backprojection: np.ndarray) -> np.ndarray:
    """Solve the normal equations for X, where `backprojection` is Σ weight · reading · r sᵀ."""
    upper_indices = np.triu_indices(len(backprojection))
    right_hand_side = (backprojection + backprojection.T)[upper_indices]
    u = np.zeros_like(backprojection)
    u[upper_indices] = cho_solve(cho_factor(precision), right_hand_side)
    return u + u.T
