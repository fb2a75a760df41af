"""The autograd function that gives `Setup.forward` a fast first derivative in reverse mode."""

from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from eitbench.physics.autodiff import is_transformed
from eitbench.physics.memory import allocate_result
from eitbench.physics.solver import Factor
from eitbench.runtime.tensors import disable_autocast

if TYPE_CHECKING:
    from eitbench.physics.setup import Setup


class ForwardWithAdjoint(torch.autograd.Function):
    """The forward map with untracked kernels, and `Solver.backpropagate` as its backward pass.

    A backward pass that is itself differentiated or vectorised repeats the elimination with
    tracked kernels, so derivatives of every order are exact.
    """

    @staticmethod
    def forward(context: Any, conductivity: Tensor, setup: "Setup") -> Tensor:
        """Solve in chunks, and save each chunk's terminal potentials and factors."""
        solver = setup._operators.solver
        context.setup, context.chunk_size = setup, solver.get_chunk_size(conductivity)
        values = allocate_result(conductivity, (len(conductivity), *setup.shape))
        saved = []
        chunks = conductivity.split(context.chunk_size), values.split(context.chunk_size)
        for chunk, output in zip(*chunks, strict=True):
            admittance, factors = setup._eliminate(chunk)
            measurement = setup._measure(admittance)
            output.copy_(measurement.values)
            saved += [measurement.receivers, measurement.sources]
            saved += [tensor for factor in factors for tensor in factor]
            del admittance, measurement  # lets the next chunk reuse the buffer in the CPU cache
        context.stage_count = len(factors)
        context.save_for_backward(conductivity, *saved)
        return values

    @staticmethod
    def backward(context: Any, values_adjoint: Tensor) -> tuple[Tensor, None]:
        """Return the gradient with respect to the conductivity."""
        saved = iter(context.saved_tensors)
        setup, conductivity = context.setup, next(saved)
        with disable_autocast(conductivity):
            if torch.is_grad_enabled() or is_transformed(values_adjoint):
                return _backpropagate_tracked(setup, conductivity, values_adjoint), None
            gradients = []
            for chunk in values_adjoint.split(context.chunk_size):
                receivers, sources = islice(saved, 2)
                factors = [Factor(*islice(saved, 2)) for _ in range(context.stage_count)]
                adjoint = setup._backpropagate_measurement(chunk, receivers, sources)
                gradients.append(setup._operators.solver.backpropagate(factors, adjoint))
        return torch.cat(gradients), None


def _backpropagate_tracked(setup: "Setup", conductivity: Tensor, values_adjoint: Tensor) -> Tensor:
    compute_vjp = torch.func.vjp(setup._compute_values, conductivity)[1]
    return compute_vjp(values_adjoint)[0]
