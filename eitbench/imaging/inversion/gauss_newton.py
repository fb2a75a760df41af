"""Regularised difference imaging: one linear step, or Gauss–Newton iterations.

The regularisation parameter is the estimated noise plus modelling error, over the signal power.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from eitbench.imaging.model.linear_problem import LinearProblem
from eitbench.imaging.quality.faults import sum_squares
from eitbench.imaging.quality.noise import (
    MIN_MODEL_ERROR,
    estimate_model_error,
    estimate_noise,
    estimate_reference_noise,
)
from eitbench.imaging.quality.screening import ScreenedData
from eitbench.toolkit.classical.gauss_newton import run_gauss_newton
from eitbench.toolkit.classical.ridge_svd import EPSILON, compute_alpha_unit
from eitbench.toolkit.learning.products import solve_ridge

# The prior effect of electrode movement, relative to the conductivity's, per unit of modelling
# error above the minimum.
MOVEMENT_PRIOR_SLOPE = 4
MIN_DRIFT_FRACTION = 0.25  # of the whitened change, which a uniform drift must explain to be fitted
MAX_SIMULATED_FRAMES = 7  # for the residual
ITERATIONS = 4
# After each iteration, a coefficient's prior variance is BASE_VARIANCE plus the local |log σ|,
# capped at SATURATION times its maximum. This sharpens inclusions and suppresses ringing.
BASE_VARIANCE, SATURATION = 0.1, 0.4


class DifferenceSolver:
    """Reconstructs the parameters of a `ForwardModel` from validated difference data.

    Attributes:
        noise_std: The relative noise standard deviation of each used reading.
    """

    def __init__(self, data: ScreenedData, min_noise: float) -> None:
        self._problem = problem = data.problem
        self._changes = data.changes
        self._sample_indices, self._sample = data.sample_indices, data.changes[data.sample_indices]

        fit = estimate_noise(problem, self._sample)
        reference_noise = estimate_reference_noise(problem, data.reference_frames, fit.svd)
        self.noise_std = np.maximum(fit.noise_std, reference_noise).clip(min=min_noise)

        signal = self._sample - fit.svd.compute_residuals(self._sample, fit.alpha)
        uniform = problem.jacobian[:, -1]
        signal -= np.outer(signal @ uniform, uniform) / (uniform @ uniform)
        signal_power = np.square(signal).mean() + EPSILON
        model_error = estimate_model_error(problem)
        modelled_power = signal_power + data.deformation_power
        error_std = np.sqrt(self.noise_std**2 + model_error * modelled_power)
        alpha = float(1 / (signal_power / error_std**2).mean())
        # A reference far from the model is probably a chest, on which the electrodes move.
        movement_scale = MOVEMENT_PRIOR_SLOPE * (model_error - MIN_MODEL_ERROR)
        if problem.contact_jacobian.size:
            movement_scale = 0
        movement = problem.normalise_columns(problem.model.movement_jacobian)
        movement *= movement_scale / np.linalg.norm(movement)
        self._objective = Objective(problem, error_std, alpha, movement)

    @cached_property
    def reciprocity_error(self) -> float | None:
        """The reciprocity error of the change, after the gains are divided out."""
        scales = self._problem.calibration.scales[self._problem.is_used]
        return self._problem.reciprocal_pairs.compute_error(self._sample * scales)

    def complete_changes(self, parameters: np.ndarray) -> np.ndarray:
        """Return the changes of all readings in model units, with excluded ones predicted."""
        model, is_used = self._problem.model, self._problem.is_used
        changes = parameters @ model.jacobian.T
        if len(changes) == 1:
            changes[0] = model.predict_readings(parameters[0]) - model.homogeneous
        changes[:, is_used] = self._changes * self._problem.calibration.scales[is_used]
        return np.nan_to_num(changes)

    def solve_linear(self) -> np.ndarray:
        """Return (frames, parameters) after one step, with one matrix for all frames."""
        jacobian, prior_std = self._problem.jacobian, np.ones(len(self._problem.model.basis))
        inverse = self._objective.minimise(jacobian, prior_std, self._sample, np.eye(len(jacobian)))
        return self._changes.astype(np.float32) @ inverse.astype(np.float32)

    def solve_nonlinear(self) -> np.ndarray:
        """Return (frames, parameters) after Gauss–Newton iterations on each frame."""
        parameters = np.full((len(self._changes), self._problem.jacobian.shape[1]), np.nan)
        start = torch.zeros(1, parameters.shape[1], dtype=torch.float64)
        for frame in np.flatnonzero(np.isfinite(self._changes[:, 0])):
            problem = FrameProblem(self._objective, self._changes[frame])
            iterates, _ = run_gauss_newton(problem, start, ITERATIONS)
            parameters[frame] = iterates[0, -1].numpy()
        return parameters

    def compute_residual(self, images: np.ndarray) -> float:
        """Return ‖measured − simulated‖ / ‖measured‖ for the largest change and a few others.

        `images` are simulated by the nonlinear forward model, whichever method made them. Each
        reading is weighted by the inverse of its error, and what the contact impedances and the
        electrodes' movement explain is projected out.
        """
        problem, error_std = self._problem, self._objective.error_std
        stride = math.ceil(len(self._sample) / MAX_SIMULATED_FRAMES)
        peak = sum_squares(self._sample).argmax()
        selected = slice(peak % stride, None, stride)
        simulated = problem.model.simulate_images(images[self._sample_indices[selected]])
        predicted = problem.normalise_columns((simulated - problem.model.homogeneous).T)
        nuisance = np.hstack([problem.contact_jacobian, self._objective.movement])
        measured, predicted, nuisance = (
            columns / error_std[:, None]
            for columns in (self._sample[selected].T, predicted, nuisance)
        )
        residuals = measured - predicted
        residuals -= nuisance @ np.linalg.lstsq(nuisance, residuals)[0]
        return float(np.linalg.norm(residuals) / (np.linalg.norm(measured) or 1))


@dataclass(frozen=True, eq=False)
class Objective:
    """The weights and the nuisance parameters of the regularised least-squares problem.

    Attributes:
        problem: The linear model of the readings.
        error_std: The standard deviation of each reading's noise and modelling error.
        alpha: The regularisation parameter, in the unit of `compute_alpha_unit`.
        movement: The (readings, electrodes) derivatives with respect to the electrodes' positions.
            Their norm is their prior effect, relative to the conductivity's.
    """

    problem: LinearProblem
    error_std: np.ndarray
    alpha: float
    movement: np.ndarray

    def minimise(
        self, jacobian: np.ndarray, prior_std: np.ndarray, sample: np.ndarray, changes: np.ndarray
    ) -> np.ndarray:
        """Return the (frames, parameters) that explain `changes`, as a linear function of them.

        The constant offset has no prior. Its generalised least-squares estimate is shrunk to zero
        unless it explains `MIN_DRIFT_FRACTION` of the misfit of the frames in `sample`.
        """
        local = jacobian[:, :-1] * prior_std
        design = np.hstack([local, self.movement * np.linalg.norm(local)])
        design = self.problem.append_contacts(design) / self.error_std[:, None]
        targets = np.vstack([jacobian[:, -1], sample, changes]) / self.error_std
        penalty = np.array([self.alpha * compute_alpha_unit(design[:, : len(prior_std)])])
        arguments = map(torch.from_numpy, (design[None], targets.T[None], penalty))
        solutions = solve_ridge(*arguments)[0, :, 0].T.numpy()

        # A ridge residual is its target times the marginal precision matrix, up to a factor.
        in_sample, in_changes = slice(1, len(sample) + 1), slice(len(sample) + 1, None)
        weights = targets[0] - design @ solutions[0]
        sample_residuals = targets[in_sample] - solutions[in_sample] @ design.T
        threshold = MIN_DRIFT_FRACTION * (sample_residuals * targets[in_sample]).sum()
        explained = np.square(targets[in_sample] @ weights).sum() / (targets[0] @ weights)
        shrinkage = 1 - (threshold / explained) ** 2 if explained > threshold else 0
        offsets = shrinkage * targets[in_changes] @ weights / (targets[0] @ weights)
        coefficients = solutions[in_changes] - np.outer(offsets, solutions[0])
        return np.column_stack([coefficients[:, : len(prior_std)] * prior_std, offsets])


class FrameProblem:
    """The `GaussNewtonProblem` of one frame's `change`, as a batch of size 1."""

    def __init__(self, objective: Objective, change: np.ndarray) -> None:
        self._objective, self._problem = objective, objective.problem
        self._measured, _ = self._problem.calibration.compress_changes(
            change, self._problem.is_used
        )

    def to_field(self, parameters: Tensor) -> Tensor:
        """Convert parameters into log σ on the elements."""
        return self._problem.model.to_field(parameters)

    def compute_step(self, parameters: Tensor, step_index: int) -> tuple[Tensor, Tensor]:
        """Return the step and the discrepancy. After the first step, the prior is adapted."""
        problem, model, (current,) = self._problem, self._problem.model, parameters.numpy()
        jacobian, prior_std = problem.jacobian, np.ones(len(model.basis))
        predicted = np.zeros(len(jacobian))
        if step_index:
            jacobian = problem.normalise_columns(model.compute_jacobian(current))
            difference = model.predict_readings(current) - model.homogeneous
            predicted = problem.normalise_columns(difference[:, None])[:, 0]
            prior_std = self._adapt_prior(current)
        compressed, slopes = problem.calibration.compress_changes(predicted, problem.is_used)
        jacobian, residual = jacobian * slopes[:, None], (self._measured - compressed)[None]
        target = residual + jacobian @ current
        step = self._objective.minimise(jacobian, prior_std, target, target) - current
        discrepancy = np.square(residual / self._objective.error_std).mean(1)
        return torch.from_numpy(step), torch.from_numpy(discrepancy)

    def keep(self, samples: Tensor) -> None:
        """Do nothing, since the iteration ends when its only sample stops."""

    def _adapt_prior(self, parameters: np.ndarray) -> np.ndarray:
        """Return the coefficients' prior standard deviations for the next step."""
        amplitudes = np.abs(self._problem.model.basis.compute_local_means(parameters[:-1]))
        saturated = (amplitudes / (SATURATION * amplitudes.max() + EPSILON)).clip(max=1)
        return np.sqrt(BASE_VARIANCE + saturated)
