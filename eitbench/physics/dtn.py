"""The setup that measures the Dirichlet-to-Neumann (DtN) matrix on a mesh's boundary nodes."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from eitbench.domain.domain import Domain
from eitbench.domain.mesh import Mesh
from eitbench.physics.autodiff import suspend_transforms
from eitbench.physics.constants import Constant
from eitbench.physics.operators import Operators
from eitbench.physics.setup import Measurement, Setup
from eitbench.runtime.tensors import accept_numpy, reject_complex

# Reference readings below these fractions of the mean diagonal reading count as zero. Readings
# between distant terminals are tiny but accurate, so in general only rounding errors count.
ROUNDING_TOLERANCE = 1e-13
# A reading that should be of the order of the diagonal is this small only by cancellation.
CANCELLATION_TOLERANCE = 1e-3


class DtNSetup(Setup):
    """The continuum model: reading [i, j] is the current at terminal i for a unit potential at j.

    With the stiffness matrix K split into interior (I) and boundary (B) nodes, the DtN matrix is
    the Schur complement Λ = K_BB − K_BI K_II⁻¹ K_IB. The measurement is PᵀΛP, where P interpolates
    linearly from the terminals to all boundary nodes.

    Args:
        domain: The domain, or a mesh, whose boundary then defines the domain.
        stride: Every `stride`-th boundary node is a terminal. With 1, P is the identity. With 2, a
            refined mesh has the terminals of the original mesh.

    Raises:
        ValueError: If `stride` is less than 1.

    Example:
        >>> import eitbench
        >>> mesh = eitbench.load_task("disks-full").setup.mesh
        >>> eitbench.DtNSetup(mesh, stride=4).shape
        (32, 32)
    """

    @reject_complex
    def __init__(self, domain: Domain | Mesh, stride: int = 1) -> None:
        super().__init__(domain)
        if stride < 1:
            raise ValueError(f"stride must be at least 1, but is {stride}")
        node_count = len(self.mesh.boundary)
        terminals = np.arange(0, node_count, stride)
        distances = _get_cyclic_distances(np.arange(node_count), terminals, node_count)
        self._operators = Operators(self.domain)
        self._stride = stride
        self._interpolation = Constant(np.maximum(1 - distances / stride, 0))
        with suspend_transforms():
            self.measurable = torch.ones(len(terminals), len(terminals), dtype=torch.bool)
        self.reciprocal = True
        uniform_angles = 2 * np.pi * terminals / node_count
        arc_positions = self.domain.boundary_places[terminals]
        is_uniform = np.allclose(np.exp(1j * arc_positions), np.exp(1j * uniform_angles))
        self.angles = uniform_angles if is_uniform and self.domain.outline.is_circle else None

    @reject_complex
    @accept_numpy
    def scale(self, reference: Tensor) -> Tensor:
        """Return the reference, with its zeros replaced by the mean off-diagonal reading.

        Zeros arise where a terminal is coupled only to its two neighbours, such as at a corner
        whose element has no interior node, or on a structured mesh.

        Args:
            reference: The measurement of the homogeneous domain, of shape (terminals, terminals).

        Returns:
            A nonzero scale for each reading, of the same shape.

        Raises:
            ValueError: If `reference` is complex.
        """
        magnitudes = reference.abs()
        mean_diagonal = magnitudes.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]
        is_adjacent = self._is_adjacent.like(reference)
        distant_currents = magnitudes.masked_fill(is_adjacent, 0).sum(-1, keepdim=True)
        is_isolated = distant_currents < CANCELLATION_TOLERANCE * mean_diagonal
        can_cancel = is_adjacent | is_isolated | is_isolated.mT
        is_zero = magnitudes <= ROUNDING_TOLERANCE * mean_diagonal
        is_zero = is_zero | (can_cancel & (magnitudes < CANCELLATION_TOLERANCE * mean_diagonal))
        # Each row sums to zero, which gives the mean of the off-diagonal readings.
        return torch.where(is_zero, mean_diagonal / (1 - self.shape[0]), reference)

    @cached_property
    def _is_adjacent(self) -> Constant:
        """The mask of the readings between a terminal and itself or its two neighbours."""
        terminals = np.arange(self.shape[0])
        return Constant(_get_cyclic_distances(terminals, terminals, len(terminals)) <= 1)

    @property
    def _receiver_sign(self) -> int:
        return 1

    def _measure(self, admittance: Tensor) -> Measurement:
        interpolation = self._interpolation.like(admittance).expand(len(admittance), -1, -1)
        values = admittance if self._stride == 1 else interpolation.mT @ admittance @ interpolation
        return Measurement(values, interpolation, interpolation)

    def _backpropagate_measurement(
        self, adjoint: Tensor, receivers: Tensor, sources: Tensor
    ) -> Tensor:
        if self._stride == 1:
            return adjoint
        return super()._backpropagate_measurement(adjoint, receivers, sources)


def _get_cyclic_distances(rows: np.ndarray, columns: np.ndarray, period: int) -> np.ndarray:
    offsets = (rows[:, None] - columns) % period
    return np.minimum(offsets, period - offsets)
