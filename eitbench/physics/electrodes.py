"""The setup of the complete electrode model, whose terminals are the electrodes."""

from contextlib import nullcontext

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from eitbench.domain.domain import Domain
from eitbench.domain.mesh import Mesh
from eitbench.physics.autodiff import carries_derivative, read_values, suspend_transforms
from eitbench.physics.constants import Constant, TrackedTensor
from eitbench.physics.contact import compute_contacts, wrap_angles
from eitbench.physics.operators import Operators
from eitbench.physics.patterns import build_adjacent_patterns, find_undriven_readings
from eitbench.physics.setup import Measurement, Setup
from eitbench.physics.solver import Elimination, Factor
from eitbench.runtime.tensors import accept_numpy, reject_complex

MIN_RELATIVE_SCALE = 0.01  # of the largest measurable reference reading
OVERLAP_TOLERANCE = 1e-9  # radians
PATTERN_SUM_TOLERANCE = 1e-6  # relative to the sum of a pattern's magnitudes


class ElectrodeSetup(Setup):
    """The complete electrode model: reading [k, j] is voltage pattern k under current pattern j.

    Electrode l covers an arc of the outline, which need not start or end at a mesh node. On that
    arc, u + z_l σ ∂u/∂n = U_l, and the current ∫ σ ∂u/∂n ds is prescribed. No current crosses the
    rest of the boundary. Reading [k, j] is `voltages[:, k] @ U` for the currents `currents[:, j]`.

    `centres`, `widths` and `impedances` may be tensors that require gradients. The setup is then a
    node of the autograd graph: build a new one after each optimiser step.

    Args:
        domain: The domain, or a mesh, whose boundary then defines the domain.
        centres: The arc position of each electrode's centre, of shape (electrodes,). An arc
            position is the counter-clockwise distance along the outline, scaled to 2π for the
            whole outline. On the disk, it is the polar angle in radians.
        widths: The electrodes' widths in the same unit: one number, or one for each electrode.
        impedances: The contact impedances z: one number, or one for each electrode.
        currents: Current patterns of shape (electrodes, sources), whose columns each sum to zero.
            The default is the adjacent patterns.
        voltages: Voltage patterns of shape (electrodes, receivers), likewise.
        measurable: Which readings exist, as a boolean array of shape (receivers, sources). The
            default excludes the voltages that involve a current-carrying electrode.
        noise_floor: The part of the noise that is equal on all readings, as a fraction of the
            largest reference reading. See `noise_profile`.

    Raises:
        ValueError: If an argument is complex, is not finite or has the wrong shape, a width or an
            impedance is not positive, electrodes overlap, or a pattern does not sum to zero or
            requires gradients.

    Example:
        >>> import eitbench, torch
        >>> mesh = eitbench.load_task("disks-full").setup.mesh
        >>> centres = (torch.arange(16) * torch.pi / 8).requires_grad_()
        >>> setup = eitbench.ElectrodeSetup(mesh, centres, widths=0.2, impedances=0.01)
        >>> setup.forward(torch.ones(1, setup.elements))[0, 2, 0].backward()
        >>> centres.grad.shape
        torch.Size([16])
    """

    @reject_complex
    def __init__(
        self,
        domain: Domain | Mesh,
        centres: ArrayLike | Tensor,
        widths: ArrayLike | Tensor,
        impedances: ArrayLike | Tensor,
        currents: np.ndarray | None = None,
        voltages: np.ndarray | None = None,
        measurable: np.ndarray | None = None,
        noise_floor: float = 0,
    ) -> None:
        super().__init__(domain)
        self.centres, self.widths, self.impedances = _read_electrodes(centres, widths, impedances)
        self.currents = _read_patterns("currents", currents, len(self.centres))
        self.voltages = _read_patterns("voltages", voltages, len(self.centres))
        mask = _read_measurable(measurable, self.currents, self.voltages)
        self.noise_floor = noise_floor
        self.reciprocal = self._receiver_sign is not None and np.array_equal(mask, mask.T)
        self.angles = self._find_ring_angles(mask)
        with suspend_transforms():
            self.measurable = torch.tensor(mask)
        self._measurable = Constant(mask)
        self._patterns = Constant(self.voltages), Constant(self.currents)
        self._attach_electrodes(centres, widths, impedances)

    def refined(self) -> "ElectrodeSetup":
        """Build the same setup on a mesh whose triangles are each split into four.

        Returns:
            A setup with the same electrodes and patterns, and four times as many elements.
        """
        parameters: tuple[np.ndarray | Tensor, ...] = self.centres, self.widths, self.impedances
        if self._has_tracked_parameters:
            parameters = tuple(parameter.tensor for parameter in self._tracked_parameters)
        centres, widths, impedances = parameters
        protocol = self.currents, self.voltages, read_values(self.measurable), self.noise_floor
        return ElectrodeSetup(self.domain.refined(), centres, widths, impedances, *protocol)

    @reject_complex
    @accept_numpy
    def scale(self, reference: Tensor) -> Tensor:
        """Return the reference, with each magnitude raised to at least 1% of the largest.

        Args:
            reference: The measurement of the homogeneous domain, of shape (receivers, sources).

        Returns:
            A nonzero scale for each reading, with the shape and the signs of `reference`.

        Raises:
            ValueError: If `reference` is complex.
        """
        min_magnitude = MIN_RELATIVE_SCALE * self._get_max_magnitude(reference)
        return reference.abs().clamp(min=min_magnitude).copysign(reference)

    def model_scale(self, reference: Tensor) -> Tensor:
        """Return `scale(reference)`: an instrument's errors are additive, and cancel in changes.

        Args:
            reference: The reference measurement of the data, of shape (receivers, sources).

        Returns:
            A nonzero scale for each reading, of the same shape.

        Raises:
            ValueError: If `reference` is complex.
        """
        return self.scale(reference)

    @reject_complex
    @accept_numpy
    def noise_profile(self, reference: Tensor) -> Tensor | float:
        """Return the standard deviation of each normalised reading at a noise level of 1.

        With a noise floor, it is (|reference| + noise_floor · max |reference|) / |scale|.

        Args:
            reference: The measurement of the homogeneous domain, of shape (receivers, sources).

        Returns:
            A tensor of the same shape, or 1.0 if `noise_floor` is zero.

        Raises:
            ValueError: If `reference` is complex.
        """
        if not self.noise_floor:
            return 1.0
        deviation = reference.abs() + self.noise_floor * self._get_max_magnitude(reference)
        return deviation / self.scale(reference).abs()

    @property
    def _receiver_sign(self) -> int | None:
        return -1 if np.array_equal(self.currents, self.voltages) else None

    @property
    def _has_tracked_parameters(self) -> bool:
        return isinstance(self._contact_matrices, TrackedTensor)

    def _attach_electrodes(self, *parameters: ArrayLike | Tensor) -> None:
        """Build the contacts and the operators for the centres, widths and impedances."""
        is_tracked = any(map(carries_derivative, parameters))
        with nullcontext() if is_tracked else suspend_transforms(), torch.device("cpu"):
            tensors = [_expand_to_tensor(value, len(self.centres)) for value in parameters]
            nodes, matrices = compute_contacts(self.domain, *tensors)
        if is_tracked:
            self._tracked_parameters = tuple(map(TrackedTensor, tensors))
        self._contact_matrices = (
            TrackedTensor(matrices) if is_tracked else Constant(read_values(matrices))
        )
        self._operators = Operators(self.domain, nodes)

    def _eliminate(self, conductivity: Tensor) -> Elimination:
        contact_matrices = self._contact_matrices.like(conductivity)
        return self._operators.solver.eliminate_nodes(conductivity, contact_matrices)

    def _measure(self, admittance: Tensor) -> Measurement:
        voltages, currents = (patterns.like(admittance) for patterns in self._patterns)
        lower = torch.linalg.cholesky_ex(admittance).L

        def solve_potentials(patterns: Tensor) -> Tensor:
            intermediate = torch.linalg.solve_triangular(lower, patterns, upper=False)
            return torch.linalg.solve_triangular(lower.mT, intermediate, upper=True)

        sources = solve_potentials(currents)
        receivers = sources if self.reciprocal else solve_potentials(voltages)
        return Measurement(voltages.T @ sources, -receivers, sources)

    def _extend_potentials(self, factors: list[Factor], terminal_potentials: Tensor) -> Tensor:
        potentials = super()._extend_potentials(factors, terminal_potentials)
        boundary = self._operators.solver.boundary.like(potentials)
        return potentials - potentials.index_select(0, boundary).mean(0)

    def _get_max_magnitude(self, reference: Tensor) -> Tensor:
        return reference.abs().where(self._measurable.like(reference), 0).max()

    def _find_ring_angles(self, measurable: np.ndarray) -> np.ndarray | None:
        """Return the angles of the adjacent pairs if the setup has rotational symmetry."""
        step = 2 * np.pi / len(self.centres)
        is_symmetric = (
            self.domain.outline.is_circle
            and self.reciprocal
            and np.array_equal(self.currents, build_adjacent_patterns(len(self.centres)))
            and np.allclose(np.exp(1j * np.diff(self.centres)), np.exp(1j * step))
            and np.ptp(self.widths) == 0
            and np.ptp(self.impedances) == 0
            and np.array_equal(measurable, np.roll(measurable, (1, 1), (0, 1)))
        )
        return self.centres + step / 2 if is_symmetric else None


def _read_electrodes(
    centres: ArrayLike | Tensor, widths: ArrayLike | Tensor, impedances: ArrayLike | Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Validate the electrodes, and return three arrays of shape (electrodes,)."""
    centres = read_values(centres)
    if centres.ndim != 1 or len(centres) < 2 or not np.isfinite(centres).all():
        raise ValueError(
            f"centres must be a vector of two or more finite numbers, but is {centres}"
        )
    widths = _read_positive_values("widths", widths, len(centres))
    impedances = _read_positive_values("impedances", impedances, len(centres))
    distances = np.abs(wrap_angles(centres[:, None] - centres))
    np.fill_diagonal(distances, np.inf)
    min_distances = (widths[:, None] + widths) / 2
    overlapping_pairs = np.argwhere(distances < min_distances - OVERLAP_TOLERANCE)
    if len(overlapping_pairs):
        first, second = overlapping_pairs[0]
        raise ValueError(
            f"electrodes overlap: the centres of electrodes {first + 1} and {second + 1} are "
            f"{distances[first, second]:.3g} radians apart, but their widths require "
            f"{min_distances[first, second]:.3g}. Reduce the widths"
        )
    return centres, widths, impedances


def _read_positive_values(name: str, value: ArrayLike | Tensor, electrode_count: int) -> np.ndarray:
    values = read_values(value)
    if values.shape not in ((), (1,), (electrode_count,)):
        raise ValueError(
            f"{name} must be one number or {electrode_count} numbers, one for each electrode, "
            f"but has shape {values.shape}"
        )
    if not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name} must be positive and finite, but is {values}")
    return np.full(electrode_count, values)


def _read_patterns(name: str, patterns: np.ndarray | None, electrode_count: int) -> np.ndarray:
    if patterns is None:
        return build_adjacent_patterns(electrode_count)
    if carries_derivative(patterns):
        raise ValueError(
            f"{name} must not require gradients. The readings are linear in the patterns: pass "
            "fixed patterns, and multiply the result of forward by the coefficients to optimise"
        )
    patterns = read_values(patterns)
    if patterns.ndim != 2 or len(patterns) != electrode_count:
        raise ValueError(
            f"{name} must have shape ({electrode_count}, patterns), with one row for each "
            f"electrode, but has shape {patterns.shape}"
        )
    sums = patterns.sum(0)
    is_balanced = np.isfinite(sums) & (abs(sums) <= PATTERN_SUM_TOLERANCE * abs(patterns).sum(0))
    if not is_balanced.all():
        column = is_balanced.argmin()
        raise ValueError(
            f"each pattern of {name} must sum to zero, but pattern {column + 1} sums to "
            f"{sums[column]:g}"
        )
    return patterns


def _read_measurable(
    measurable: np.ndarray | None, currents: np.ndarray, voltages: np.ndarray
) -> np.ndarray:
    if measurable is None:
        return find_undriven_readings(currents, voltages)
    mask, expected_shape = read_values(measurable) != 0, (voltages.shape[1], currents.shape[1])
    if mask.shape != expected_shape:
        raise ValueError(
            f"measurable must have shape {expected_shape}, with a row for each voltage pattern "
            f"and a column for each current pattern, but has shape {mask.shape}"
        )
    return mask


def _expand_to_tensor(value: ArrayLike | Tensor, electrode_count: int) -> Tensor:
    """Copy `value` to a float64 vector on the CPU, keeping its autograd history."""
    tensor = value if isinstance(value, Tensor) else torch.tensor(read_values(value))
    return tensor.to("cpu", torch.float64).expand(electrode_count).clone()
