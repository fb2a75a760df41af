"""The damped Gauss–Newton iteration on a parametrised log-conductivity, for a batch."""

from typing import Protocol

import torch
from torch import Tensor

MAX_STEP = 1.5  # in log σ at any element; the linearisation is invalid beyond it


class GaussNewtonProblem(Protocol):
    """A batch of regularised least-squares problems, as `run_gauss_newton` needs them."""

    def to_field(self, parameters: Tensor) -> Tensor:
        """Map parameters to log σ. The map must be linear.

        Args:
            parameters: (batch, parameters).

        Returns:
            The log-conductivity, (batch, elements).
        """

    def compute_step(self, parameters: Tensor, step_index: int) -> tuple[Tensor, Tensor]:
        """Linearise the problems at `parameters`, and solve them.

        Args:
            parameters: The current iterates, (batch, parameters).
            step_index: The number of earlier steps.

        Returns:
            The undamped steps, (batch, parameters), and the discrepancies at `parameters`,
            (batch,), which are the mean squared weighted residuals.
        """

    def keep(self, samples: Tensor) -> None:
        """Restrict the batch after some samples have stopped.

        Args:
            samples: A boolean mask of the samples that continue.
        """


def run_gauss_newton(
    problem: GaussNewtonProblem, start: Tensor, step_count: int, min_discrepancy: float = 0
) -> tuple[Tensor, Tensor]:
    """Take Gauss–Newton steps, each shortened so that it changes log σ by at most 1.5.

    Args:
        problem: Computes the steps.
        start: The initial parameters, (batch, parameters).
        step_count: The maximum number of steps.
        min_discrepancy: By the discrepancy principle, a sample stops after the first step that
            starts below this. Its results repeat from there on.

    Returns:
        The parameters after each step, (batch, steps, parameters), and the discrepancy that each
        step started from, (batch, steps).
    """
    batch_size, parameter_count = start.shape
    iterates = start.new_zeros(batch_size, step_count, parameter_count)
    discrepancies = start.new_zeros(batch_size, step_count)
    active, parameters = torch.arange(batch_size, device=start.device), start
    for step_index in range(step_count):
        step, discrepancy = problem.compute_step(parameters, step_index)
        largest_change = problem.to_field(step).abs().amax(1, keepdim=True)
        parameters = parameters + step * (MAX_STEP / largest_change).clamp(max=1)
        iterates[active, step_index:] = parameters[:, None]
        discrepancies[active, step_index:] = discrepancy[:, None]

        continues = discrepancy >= min_discrepancy
        if not continues.any():
            break
        active, parameters = active[continues], parameters[continues]
        problem.keep(continues)
    return iterates, discrepancies
