"""The Jacobian of a measurement, stored in factored form."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from eitbench.physics.autodiff import is_tracked
from eitbench.physics.gradient import Gradient
from eitbench.physics.memory import allocate_result
from eitbench.runtime.tensors import accept_numpy, disable_autocast, reject_complex


class Linearisation:
    """A measurement and its Jacobian J at one conductivity σ, as `Setup.linearise` returns them.

    With the potential rᵢ of receiver i and the potential sⱼ of source j,

        ∂values[i, j] / ∂σ[e] = area[e] · ∇rᵢ[e] · ∇sⱼ[e].

    The potentials take (receivers + sources) · nodes numbers, whereas J takes
    receivers · sources · elements, so `push` and `pull` apply J without forming it. All members
    are differentiable to any order.

    Args:
        values: The readings, of shape (batch, receivers, sources).
        receivers: The receivers' potentials, of shape (nodes, batch, receivers).
        sources: The sources' potentials, of shape (nodes, batch, sources).
        gradient: The discrete gradient of the mesh.
        is_negated: Whether `receivers` equals `-sources`, so that the fields are computed once.
    """

    def __init__(
        self,
        values: Tensor,
        receivers: Tensor,
        sources: Tensor,
        gradient: Gradient,
        is_negated: bool = False,
    ) -> None:
        #: The readings, of shape (batch, receivers, sources).
        self.values = values
        self._receivers, self._sources, self._gradient = receivers, sources, gradient
        self._is_negated = is_negated

    def __getitem__(self, sample: int | slice) -> "Linearisation":
        """Select a slice of the samples, or one sample as a batch of size 1."""
        if not isinstance(sample, slice):
            index = range(len(self.values))[sample]
            sample = slice(index, index + 1)
        sources = self._sources[:, sample]
        receivers = sources if self._receivers is self._sources else self._receivers[:, sample]
        return Linearisation(
            self.values[sample], receivers, sources, self._gradient, self._is_negated
        )

    @property
    def potentials(self) -> tuple[Tensor, Tensor]:
        """The receivers' and the sources' potentials, each of shape (batch, nodes, patterns)."""
        sources = self._sources.transpose(0, 1).contiguous()
        if self._receivers is self._sources:
            return sources, sources
        return self._receivers.transpose(0, 1).contiguous(), sources

    # The cached fields record their history even if they are first read under `no_grad`.
    # `inference_mode(False)` enables gradients too.
    @cached_property
    @torch.inference_mode(False)
    def sources(self) -> Tensor:
        """The sources' fields √area · ∇s, of shape (batch, sources, 2 · elements).

        The last axis holds all x components, followed by all y components.
        """
        return _move_elements_last(self._source_fields)

    @cached_property
    @torch.inference_mode(False)
    def receivers(self) -> Tensor:
        """The receivers' fields √area · ∇r, of shape (batch, receivers, 2 · elements)."""
        if self._receivers is self._sources:
            return self.sources
        if self._is_negated:
            return -self.sources
        return _move_elements_last(self._gradient.apply(self._receivers))

    @cached_property
    @torch.inference_mode(False)
    def _source_fields(self) -> Tensor:
        """The sources' fields, of shape (2 · elements, batch, sources)."""
        return self._gradient.apply(self._sources)

    @accept_numpy
    def jacobian(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Form the Jacobian of the readings `values[:, rows[n], columns[n]]`.

        Args:
            rows: Receiver indices, of shape (n,), or (batch, n) if they differ between samples.
            columns: Source indices, of the same shape.

        Returns:
            The derivatives with respect to σ, of shape (batch, n, elements).
        """
        receiver_x, receiver_y = self.receivers.chunk(2, dim=-1)
        source_x, source_y = self.sources.chunk(2, dim=-1)
        tracked = is_tracked(source_x)
        multiply = Tensor.mul if tracked else Tensor.mul_
        add_product = Tensor.addcmul if tracked else Tensor.addcmul_
        x_term = multiply(_select_fields(receiver_x, rows), _select_fields(source_x, columns))
        return add_product(
            x_term, _select_fields(receiver_y, rows), _select_fields(source_y, columns)
        )

    @reject_complex
    @accept_numpy
    def push(self, change: Tensor) -> Tensor:
        """Compute the Jacobian-vector product J · change.

        Args:
            change: A change of conductivity, of shape (batch, elements).

        Returns:
            The first-order change of the readings, of shape (batch, receivers, sources).

        Raises:
            ValueError: If `change` is complex.
        """
        # The dense product runs over the nodes, which are 4 times fewer than the field components.
        currents = self._gradient.apply_transpose(
            self._source_fields * change.T.repeat(2, 1)[..., None]
        )
        with disable_autocast(change):
            return self._receivers.permute(1, 2, 0) @ currents.transpose(0, 1)

    @reject_complex
    @accept_numpy
    def pull(self, weights: Tensor) -> Tensor:
        """Compute the vector-Jacobian product Jᵀ · weights.

        Args:
            weights: One weight for each reading, of shape (batch, receivers, sources).

        Returns:
            The gradient of `(weights * values).sum()` with respect to σ, of shape
            (batch, elements).

        Raises:
            ValueError: If `weights` is complex.
        """
        with disable_autocast(weights):
            adjoint_potentials = self._receivers.transpose(0, 1) @ weights
        adjoint_fields = self._gradient.apply(adjoint_potentials.transpose(0, 1))
        return adjoint_fields.mul_(self._source_fields).sum(2).unflatten(0, (2, -1)).sum(0).T


def form_jacobian_in_place(
    chunks: Iterable[Linearisation], rows: Tensor, columns: Tensor, conductivity: Tensor
) -> Tensor:
    """Concatenate `chunk.jacobian(rows, columns)` over untracked CPU chunks, without temporaries.

    A run of consecutive columns in one row is a product of slices, which needs no gathering.
    """
    jacobian = allocate_result(conductivity, (len(conductivity), len(rows), conductivity.shape[1]))
    starts_row = np.diff(rows.numpy(), prepend=-1) != 0
    run_starts = np.flatnonzero(starts_row | (np.diff(columns.numpy(), prepend=0) != 1))
    run_lengths = np.diff(run_starts, append=len(rows)).tolist()
    runs = list(
        zip(rows[run_starts].tolist(), columns[run_starts].tolist(), run_lengths, strict=True)
    )
    first_sample = 0
    for chunk in chunks:
        receiver_x, receiver_y = chunk.receivers.chunk(2, dim=-1)
        source_x, source_y = chunk.sources.chunk(2, dim=-1)
        outputs = jacobian.narrow(0, first_sample, len(source_x)).split(run_lengths, dim=1)
        for output, (row, column, length) in zip(outputs, runs, strict=True):
            torch.mul(receiver_x.narrow(1, row, 1), source_x.narrow(1, column, length), out=output)
            output.addcmul_(receiver_y.narrow(1, row, 1), source_y.narrow(1, column, length))
        first_sample += len(source_x)
    return jacobian


def _move_elements_last(fields: Tensor) -> Tensor:
    """Copy (components, batch, patterns) fields to a contiguous (batch, patterns, components)."""
    return fields.flatten(1).T.contiguous().unflatten(0, fields.shape[1:])


def _select_fields(fields: Tensor, pattern_indices: Tensor) -> Tensor:
    # `index_select` is several times faster on a CPU, where Jacobians are formed sample by sample.
    if pattern_indices.ndim == 1 or len(pattern_indices) == 1:
        return fields.index_select(1, pattern_indices.flatten())
    return fields[torch.arange(len(fields), device=fields.device)[:, None], pattern_indices]
