"""The Gauss–Newton iteration on log σ = B z, for a batch.

A sample's Tikhonov weight is α times its entry of `units`, which is (batch, 1).
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

import eitbench

from .prior import Prior
from .steps import StepProblem, create_solver

MAX_ABS_LOG_SIGMA = 6  # keeps the solver's matrices well conditioned


@dataclass
class ScheduledProblem:
    """An `eitbench.GaussNewtonProblem` whose step k has the Tikhonov weight `alphas[k]`."""

    misfit: eitbench.Misfit
    prior: Prior
    alphas: list[float]
    units: Tensor
    solver: eitbench.ConjugateGradients = field(default_factory=create_solver)

    def to_field(self, parameters: Tensor) -> Tensor:
        return self.prior.to_field(parameters)

    def compute_step(self, parameters: Tensor, step_index: int) -> tuple[Tensor, Tensor]:
        jacobian = self.misfit.linearise(_compute_log_sigma(self.prior, parameters))
        problem = StepProblem(jacobian, self.prior, parameters, self.units)
        if self.misfit.few:
            step = problem.solve_directly([self.alphas[step_index]])[:, 0]
        else:
            step = problem.solve_iteratively(self.alphas[step_index], self.solver)
        return step, jacobian.residual.square().sum((1, 2)) / self.misfit.counts

    def keep(self, samples: Tensor) -> None:
        self.misfit, self.units = self.misfit[samples], self.units[samples]
        self.solver.keep(samples)


def run_gauss_newton(
    misfit: eitbench.Misfit, prior: Prior, alphas: list[float], units: Tensor, tau: float = 0
) -> tuple[Tensor, Tensor]:
    """Return log σ after each step, and the mean squared residual that the step started from.

    They are (batch, steps, elements) and (batch, steps). By the discrepancy principle, a sample
    stops after the first step that starts below `tau`. It keeps its values from there on.
    """
    problem = ScheduledProblem(misfit, prior, alphas, units)
    start = units.new_zeros(len(misfit), len(prior.curvature))
    iterates, discrepancies = eitbench.run_gauss_newton(problem, start, len(alphas), tau)
    return _compute_log_sigma(prior, iterates), discrepancies


def take_single_steps(
    misfit: eitbench.Misfit, prior: Prior, alphas: list[float], units: Tensor
) -> Tensor:
    """Return log σ after one step from the empty domain, as (batch, alphas, elements)."""
    z = units.new_zeros(len(misfit), len(prior.curvature))
    problem = StepProblem(misfit.linearise(prior.to_field(z)), prior, z, units)
    if misfit.few:
        steps = problem.solve_directly(alphas)
    else:
        steps = torch.stack(
            [problem.solve_iteratively(alpha, create_solver()) for alpha in alphas], 1
        )
    return _compute_log_sigma(prior, steps)


def _compute_log_sigma(prior: Prior, z: Tensor) -> Tensor:
    return prior.to_field(z).clamp(-MAX_ABS_LOG_SIGMA, MAX_ABS_LOG_SIGMA)
