"""The primal–dual Gauss–Newton method of Borsic, Graham, Adler and Lionheart (2010).

It minimises ½ ‖residual(x)‖² + λ Σ length · η over the edges, where η = √(jump² + β²). The dual
variable χ represents jump / η, and keeps Newton's method convergent as β falls.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

import eitbench

from .variation import Variation

MAX_STEP = 1.5  # in log σ at any element; the linearisation is invalid beyond it
MAX_ABS_LOG_SIGMA = 6  # keeps the solver's matrices well conditioned
# AᵀA couples many elements, so its diagonal is weighted up in the preconditioner. This was
# chosen on dense and sparse masks, where anything from 1 to 100 does nearly as well.
SENSITIVITY_WEIGHT = 10


class Jacobian(Protocol):
    """The required part of an `eitbench.WeightedJacobian`."""

    @property
    def residual(self) -> Tensor: ...
    def pull(self, data: Tensor) -> Tensor: ...
    def normal(self, change: Tensor) -> Tensor: ...
    def sensitivity(self) -> Tensor: ...


def minimise(
    linearise: Callable[[Tensor], Jacobian],
    variation: Variation,
    units: Tensor,
    schedule: Sequence[tuple[float, float]],
    solver: eitbench.ConjugateGradients,
    dual_limit: float = 1,
) -> Tensor:
    """Return x, (batch, elements), after one step for each (λ, β) of `schedule`.

    Each sample's λ is multiplied by its entry of `units`. The limit on |χ| changes the iterates,
    but not the minimum. At 1 the steps are Newton's, which converge fastest and can overshoot.
    At 0 they are those of lagged diffusivity.
    """
    x = variation.lengths.new_zeros(len(units), variation.lengths.shape[1])
    dual = variation.compute_jumps(x)
    for step_index, (weight, beta) in enumerate(schedule):
        jacobian = linearise(x)
        if step_index == 0:
            sensitivity = SENSITIVITY_WEIGHT * jacobian.sensitivity()
        costs = weight * units[:, None, None] * variation.lengths
        jumps = variation.compute_jumps(x)
        eta = (jumps.square() + beta**2).sqrt()
        dual_slope = (1 - dual * jumps / eta) / eta
        stiffness = costs * dual_slope

        def apply_penalty(directions: Tensor, stiffness: Tensor = stiffness) -> Tensor:
            return variation.compute_jumps(directions).mul_(stiffness[:, None]).sum(-2)

        negative_gradient = jacobian.pull(jacobian.residual) - (costs * jumps / eta).sum(1)
        step = solver.solve(
            jacobian.normal, apply_penalty, negative_gradient, sensitivity + stiffness.sum(1)
        )
        step = step * (MAX_STEP / step.abs().amax(1, keepdim=True)).clamp(max=1)
        dual = (jumps / eta + dual_slope * variation.compute_jumps(step)).clamp(
            -dual_limit, dual_limit
        )
        x = (x + step).clamp(-MAX_ABS_LOG_SIGMA, MAX_ABS_LOG_SIGMA)
    return x
