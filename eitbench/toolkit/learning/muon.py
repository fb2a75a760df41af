"""The Muon optimiser (Jordan and others, 2024): momentum, orthogonalised for each matrix.

Unlike `torch.optim.Muon`, it accepts convolution kernels and batches the matrices of equal shape.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from eitbench.toolkit.learning.products import compute_gram

MOMENTUM = 0.95
#: The typical root mean square of an Adam update. Muon's is scaled to it, so one rate serves both.
ADAM_UPDATE_RMS = 0.2
# A Newton–Schulz iteration maps each singular value s to s · (A + B s² + C s⁴). Five iterations
# with Jordan's coefficients map [0.002, 1] into [0.68, 1.21].
ITERATION_COUNT = 5
A, B, C = 3.4445, -4.775, 2.0315
NORM_EPSILON = 1e-12


class Muon(torch.optim.Optimizer):
    """Muon with Nesterov momentum and decoupled weight decay. It orthogonalises in `dtype`."""

    def __init__(
        self, weights: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        weights_by_shape = defaultdict(list)
        for weight in weights:
            weights_by_shape[weight.shape].append(weight)
        groups = [{"params": group} for group in weights_by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update all weights from their gradients."""
        for group in self.param_groups:
            self._update_group(group)

    def _update_group(self, group: dict[str, Any]) -> None:
        learning_rate = group["lr"]
        # Input channels go last, as in channels-last convolutions, whose kernels then need no copy.
        weights = [weight.movedim(1, -1) for weight in group["params"]]
        gradients = torch.stack(
            [_get_gradient(weight).movedim(1, -1) for weight in group["params"]]
        )
        state = self.state[group["params"][0]]
        if not state:
            state["momentum"] = torch.zeros_like(gradients)
        state["momentum"].lerp_(gradients, 1 - MOMENTUM)
        directions = gradients.lerp_(state["momentum"], MOMENTUM).flatten(2)
        updates = orthogonalise_matrices(directions.to(self._dtype)).float()
        updates.mul_(learning_rate * (ADAM_UPDATE_RMS * max(directions.shape[1:]) ** 0.5))
        if group["weight_decay"]:
            torch._foreach_mul_(weights, 1 - learning_rate * group["weight_decay"])
        torch._foreach_sub_(weights, updates.reshape(gradients.shape).unbind())


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Return (batch, rows, columns) matrices with their singular values mapped to about one."""
    _, rows, columns = matrices.shape
    if rows > columns:
        return orthogonalise_matrices(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + NORM_EPSILON)
    if columns >= 2 * rows and x.dtype == torch.float32:
        return _multiply_iteration_factors(compute_gram(x)) @ x
    for _ in range(ITERATION_COUNT):
        gram = compute_gram(x)
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=B, alpha=C), x, beta=A)
    return x


def _get_gradient(weight: Tensor) -> Tensor:
    """A layer that the loss does not use has no gradient, which counts as zero."""
    return torch.zeros_like(weight) if weight.grad is None else weight.grad


def _compute_iteration_factor(gram: Tensor) -> Tensor:
    """Return A + B G + C G², by which one iteration multiplies x, for G = x xᵀ."""
    factor = gram.baddbmm(gram, gram, beta=B, alpha=C)
    factor.diagonal(dim1=1, dim2=2).add_(A)
    return factor


def _multiply_iteration_factors(gram: Tensor) -> Tensor:
    """Return the product of all iterations' factors from x xᵀ alone, which is cheaper for wide x.

    Forming x xᵀ squares the condition number, so bfloat16 is not accurate enough for this.
    """
    factor = product = _compute_iteration_factor(gram)
    for _ in range(ITERATION_COUNT - 1):
        gram = compute_gram(factor).bmm(gram)
        factor = _compute_iteration_factor(gram)
        product = factor.bmm(product)
    return product
