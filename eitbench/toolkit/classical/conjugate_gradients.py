"""Conjugate gradients for a sequence of Gauss–Newton steps, preconditioned by the earlier steps."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Operator = Callable[[Tensor], Tensor]


@dataclass
class ConjugateGradients:
    """Solves batches of systems (AᵀA + P) x = b, where A changes little from call to call.

    The solver stores its last search directions d with their products AᵀA d. These pairs update
    a diagonal preconditioner by L-BFGS, so later calls need far fewer iterations.
    """

    #: The maximum number of iterations in each call.
    steps: int
    #: The number of search directions that are stored.
    memory: int
    #: A system stops once its preconditioned residual norm has fallen by this factor.
    tolerance: float = 0
    _history: tuple[Tensor, Tensor] | None = None  # d and AᵀA d, both (batch, stored, n)

    def solve(self, normal: Operator, penalty: Operator, right: Tensor, diagonal: Tensor) -> Tensor:
        """Solve one batch of systems, starting from zero.

        Args:
            normal: Multiplies (batch, n) vectors by AᵀA.
            penalty: Multiplies (batch, k, n) vectors by P.
            right: The right-hand sides b, (batch, n).
            diagonal: An approximation of the diagonal of AᵀA + P, (batch, n).

        Returns:
            The approximate solutions, (batch, n).
        """
        precondition = self._build_preconditioner(penalty, diagonal)
        # Each direction d is scaled to dᵀ(AᵀA + P)d = 1. A system that stops early leaves zeros
        # here, so its history does not depend on the other systems of the batch.
        batch_size, unknown_count = right.shape
        buffers = right.new_zeros(3, batch_size, self.steps, unknown_count)
        directions, normal_products, system_products = buffers

        solution, residual = torch.zeros_like(right), right
        is_active = right.new_ones(batch_size, 1, dtype=torch.bool)
        for step in range(self.steps):
            preconditioned = precondition(residual)
            squared_norm = _dot_rows(residual, preconditioned)
            if step == 0:
                threshold = self.tolerance**2 * squared_norm
            is_active = is_active & (squared_norm > threshold)
            if not is_active.any():
                break
            # In exact arithmetic, conjugacy to the last direction is enough. In float32, rounding
            # errors would then grow until they changed the solution by a few percent.
            previous = slice(max(0, step - 1 - self.memory), step)
            overlaps = preconditioned[:, None] @ system_products[:, previous].mT
            direction = preconditioned - (overlaps @ directions[:, previous])[:, 0]
            normal_product = normal(direction)
            system_product = normal_product + penalty(direction[:, None])[:, 0]
            curvature = _dot_rows(direction, system_product)
            scale = curvature.rsqrt().where(is_active & (curvature > 0), 0)
            directions[:, step] = scale * direction
            normal_products[:, step] = scale * normal_product
            system_products[:, step] = scale * system_product
            step_length = _dot_rows(residual, directions[:, step])
            solution = solution + step_length * directions[:, step]
            residual = residual - step_length * system_products[:, step]
        if self.memory:
            self._extend_history(directions, normal_products)
        return solution

    def keep(self, samples: Tensor) -> None:
        """Restrict the stored directions to some systems, before a call with a smaller batch.

        Args:
            samples: The indices, or a boolean mask, of the systems that continue.
        """
        if self._history:
            directions, normal_products = self._history
            self._history = directions[samples], normal_products[samples]

    def _extend_history(self, directions: Tensor, normal_products: Tensor) -> None:
        if self._history:
            directions = torch.cat([self._history[0], directions], dim=1)
            normal_products = torch.cat([self._history[1], normal_products], dim=1)
        self._history = directions[:, -self.memory :], normal_products[:, -self.memory :]

    def _build_preconditioner(self, penalty: Operator, diagonal: Tensor) -> Operator:
        """Return L-BFGS's two-loop recursion over the pairs (s, y), as two triangular solves."""
        if not self._history:
            return lambda residual: residual / diagonal
        s, normal_products = self._history
        y = normal_products + penalty(s)
        products = (s @ y.mT).triu()
        curvatures = products.diagonal(dim1=1, dim2=2)
        curvatures.masked_fill_(curvatures <= 0, 1)  # so that a pair of zeros has no effect

        def precondition(residual: Tensor) -> Tensor:
            projections = (residual[:, None] @ s.mT).mT
            first_loop = torch.linalg.solve_triangular(products, projections, upper=True)
            scaled = (residual[:, None] - first_loop.mT @ y) / diagonal[:, None]
            right = curvatures[..., None] * first_loop - (scaled @ y.mT).mT
            second_loop = torch.linalg.solve_triangular(products.mT, right, upper=False)
            return (scaled + second_loop.mT @ s)[:, 0]

        return precondition


def _dot_rows(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)
