"""Two ways to minimise ‖A B step − residual‖² + α · unit · ‖z + step‖², for a batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

import eitbench

from .prior import Prior

CG_STEPS = 10  # at most
CG_MEMORY = 6 * CG_STEPS
CG_TOLERANCE = 0.03  # the next Gauss–Newton step corrects the remaining error


def create_solver() -> eitbench.ConjugateGradients:
    return eitbench.ConjugateGradients(CG_STEPS, CG_MEMORY, CG_TOLERANCE)


@dataclass(frozen=True)
class StepProblem:
    """The least-squares problem of one Gauss–Newton step from the coefficients `z`."""

    jacobian: eitbench.WeightedJacobian
    prior: Prior
    z: Tensor  # (batch, modes)
    units: Tensor  # (batch, 1)

    def solve_directly(self, alphas: list[float]) -> Tensor:
        """Solve exactly, with A B formed, which suits few readings: (batch, alphas, modes)."""
        steps, penalties = [], self.units * self.units.new_tensor(alphas)
        for samples, matrices, residuals in self.jacobian.blocks():
            projected = self.prior.project_approximately(matrices.flatten(0, 1))
            projected, z = projected.unflatten(0, residuals.shape).double(), self.z[samples]
            targets = residuals + (projected @ z.double()[..., None])[..., 0]
            steps.append(eitbench.ridge(projected, targets, penalties[samples]) - z[:, None])
        return torch.cat(steps)

    def solve_iteratively(self, alpha: float, solver: eitbench.ConjugateGradients) -> Tensor:
        """Solve approximately, which suits many readings: (batch, modes)."""
        jacobian, prior, weights = self.jacobian, self.prior, alpha * self.units
        return solver.solve(
            normal=lambda direction: prior.project_rows(jacobian.normal(prior.to_field(direction))),
            penalty=lambda directions: weights[..., None] * directions,
            right=prior.project_rows(jacobian.pull(jacobian.residual)) - weights * self.z,
            diagonal=self.units * (prior.curvature + alpha),
        )
