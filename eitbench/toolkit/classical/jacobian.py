"""The Jacobian of a weighted least-squares residual with respect to log σ."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from eitbench.physics.linearisation import Linearisation
from eitbench.physics.setup import Setup
from eitbench.runtime.devices import is_on_host
from eitbench.toolkit.classical.ridge import ridge, solve_krylov_ridge
from eitbench.toolkit.classical.stiffness import StiffnessProducts

#: The reading count up to which forming the Jacobian is cheaper than iterating with its products.
MAX_DIRECT_READINGS = 400
GPU_BLOCK_SIZE = 1 << 27  # numbers in the Jacobians that are formed at once on a GPU


class WeightedJacobian:
    """The matrix A for which the residual at log σ + δ is `residual` − A δ, to first order.

    `Misfit.linearise` creates it. Data have the shape (batch, receivers, sources), and are zero
    where a reading is not used. `blocks` and `rows` form A, which suits few readings. `push` and
    `pull` apply A without forming it. All work on the device of the arguments.

    Args:
        setup: The domain and the measurement model.
        linear: The derivative of the readings, in physical units, at `sigma`.
        sigma: The conductivity, (batch, elements).
        gains: The derivative of the weighted data with respect to the readings.
        residual: The weighted residual.
        max_readings: As in `Misfit.of`.
    """

    #: (batch, receivers, sources): the weighted residual.
    residual: Tensor
    _max_readings: int | None = None

    def __init__(
        self,
        setup: Setup,
        linear: Linearisation,
        sigma: Tensor,
        gains: Tensor,
        residual: Tensor,
        max_readings: int | None = None,
    ) -> None:
        self.residual = residual
        self._linear, self._sigma, self._gains = linear, sigma, gains
        self._mesh, self._max_readings = setup.mesh, max_readings
        self._triangular = setup.reciprocal  # only the readings [i, j] with i ≤ j are used

    def blocks(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Form A for as many samples at once as suits the device.

        Yields:
            A slice of the batch, its matrices (samples, readings, elements), and their residuals
            (samples, readings). Samples with fewer readings than others are padded with zeros.
        """
        source_count = self._gains.shape[2]
        for samples in self._split_batch():
            gains = self._gains[samples].flatten(1)
            indices, is_reading = _find_nonzero(gains, self._max_readings)
            matrices = self._linear[samples].jacobian(
                indices // source_count, indices % source_count
            )
            matrices.mul_(self._sigma[samples, None])
            matrices.mul_(gains.gather(1, indices).where(is_reading, 0)[..., None])
            residuals = self.residual[samples].flatten(1).gather(1, indices).where(is_reading, 0)
            yield samples, matrices, residuals

    def rows(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Form A for one sample after another.

        Yields:
            A sample's matrix (readings, elements) and its residual (readings,), without padding.
        """
        counts = self._gains.count_nonzero(dim=(1, 2)).tolist()
        for samples, matrices, residuals in self.blocks():
            for count, matrix, residual in zip(counts[samples], matrices, residuals, strict=True):
                yield matrix[:count], residual[:count]

    def push(self, change: Tensor) -> Tensor:
        """Compute A δ.

        Args:
            change: The change δ of log σ, (batch, elements).

        Returns:
            The change of the weighted data, (batch, receivers, sources).
        """
        change = self._sigma * change
        return self._select_products(change).push(change) * self._gains

    def pull(self, data: Tensor) -> Tensor:
        """Compute Aᵀ data.

        Args:
            data: (batch, receivers, sources).

        Returns:
            A gradient with respect to log σ, (batch, elements).
        """
        weights = self._gains * data
        return self._sigma * self._select_products(weights).pull(weights)

    def normal(self, change: Tensor) -> Tensor:
        """Compute AᵀA δ.

        Args:
            change: δ, (batch, elements).

        Returns:
            The product, (batch, elements).
        """
        return self.pull(self.push(change))

    def tikhonov(self, variances: Tensor, penalties: Tensor, steps: int) -> Tensor:
        """Minimise ‖A δ − residual‖² + α Σ δ² / variances for each α in `penalties`.

        Args:
            variances: The prior variance of δ, (elements,) or (batch, elements).
            penalties: The regularisation parameters, (batch, k).
            steps: The number of Krylov iterations. With at most 400 readings in every sample,
                the solution is exact and this is ignored.

        Returns:
            The changes of log σ, (batch, k, elements).
        """
        deviations = variances.sqrt().expand_as(self._sigma)
        if self._reading_count <= MAX_DIRECT_READINGS:
            solutions = [
                ridge(matrices.mul_(deviations[samples, None]), residuals, penalties[samples])
                for samples, matrices, residuals in self.blocks()
            ]
            return deviations[:, None] * torch.cat(solutions)

        def apply_normal(whitened: Tensor) -> Tensor:
            return deviations * self.normal(deviations * whitened)

        right = deviations * self.pull(self.residual)
        return deviations[:, None] * solve_krylov_ridge(apply_normal, right, penalties, steps)

    def sensitivity(self) -> Tensor:
        """Compute the diagonal of AᵀA.

        Returns:
            The diagonal, (batch, elements).
        """
        diagonals = []
        for samples in self._split_batch(self._gains.shape[1]):
            linear, squares = self._linear[samples], self._gains[samples].square()
            rx, ry = linear.receivers.chunk(2, dim=2)
            sx, sy = linear.sources.chunk(2, dim=2)
            # An entry of A is rx·sx + ry·sy, and these are the three terms of its square.
            terms = (squares @ (sx * sx)).mul_(rx).mul_(rx)
            terms.addcmul_((squares @ (sx * sy)).mul_(rx), ry, value=2)
            terms.addcmul_((squares @ (sy * sy)).mul_(ry), ry)
            diagonals.append(terms.sum(1))
        return torch.cat(diagonals).clamp(min=0) * self._sigma.square()

    @cached_property
    def _reading_count(self) -> int:
        """The largest number of readings of a sample, or its upper bound."""
        return self._max_readings or int(self._gains.count_nonzero(dim=(1, 2)).max())

    @cached_property
    def _stiffness_products(self) -> StiffnessProducts:
        return StiffnessProducts(self._mesh, self._linear, self._triangular)

    def _select_products(self, operand: Tensor) -> Linearisation | StiffnessProducts:
        """`StiffnessProducts` is faster on the CPU, but is neither batched nor differentiable."""
        needs_gradient = operand.requires_grad or self._linear.values.requires_grad
        if is_on_host(operand) and operand.dtype == torch.float32 and not needs_gradient:
            return self._stiffness_products
        return self._linear

    def _split_batch(self, row_count: int | None = None) -> list[slice]:
        """Return slices whose (row_count, elements) matrices fit a CPU's cache or fill a GPU."""
        batch_size, element_count = self._sigma.shape
        size = 1
        if not is_on_host(self._sigma):
            numbers_per_sample = max(1, row_count or self._reading_count) * element_count
            size = max(1, GPU_BLOCK_SIZE // numbers_per_sample)
        return [slice(start, start + size) for start in range(0, batch_size, size)]


def _find_nonzero(rows: Tensor, count: int | None) -> tuple[Tensor, Tensor]:
    """Return the indices of each row's first `count` non-zero entries, and which of them exist.

    Both are (rows, count). The default `count` is that of the fullest row.
    """
    running_counts = rows.ne(0).cumsum(1)
    totals = running_counts[:, -1:]
    ordinals = torch.arange(1, (count or int(totals.max())) + 1, device=rows.device)
    indices = torch.searchsorted(running_counts, ordinals.repeat(len(rows), 1))
    return indices.clamp(max=rows.shape[1] - 1), ordinals <= totals
