"""The base class of all measurement setups: forward map, derivatives and normalisation."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eitbench.domain.domain import Domain
from eitbench.domain.mesh import Mesh
from eitbench.physics.adjoint import ForwardWithAdjoint
from eitbench.physics.autodiff import is_tracked, is_transformed, suspend_transforms
from eitbench.physics.constants import Constant, TrackedTensor
from eitbench.physics.linearisation import Linearisation, form_jacobian_in_place
from eitbench.physics.memory import allocate_result
from eitbench.physics.operators import Operators
from eitbench.physics.pixels import sample_images
from eitbench.physics.solver import Elimination, Factor
from eitbench.runtime.tensors import accept_numpy, disable_autocast, reject_complex


class Measurement(NamedTuple):
    """Readings, and the terminal potentials R and S with d(values) = Rᵀ · d(admittance) · S."""

    values: Tensor  # (batch, receivers, sources)
    receivers: Tensor  # R: (batch, terminals, receivers)
    sources: Tensor  # S: (batch, terminals, sources)


class Setup(ABC):
    """A domain and a measurement protocol on it.

    A conductivity has one positive value for each mesh element. A measurement is a matrix of
    readings, with a row for each receiver pattern and a column for each source pattern. The
    methods take tensors or NumPy arrays, and compute on the device and in the dtype of their input.

    Args:
        domain: The domain, or a mesh, whose boundary then defines the domain.
    """

    #: Which readings exist: a boolean tensor of shape (receivers, sources).
    measurable: Tensor
    #: Whether the receiver and source patterns are equal, which makes the matrix symmetric.
    reciprocal: bool
    #: The polar angle of each row and column in radians, if rotating the domain by one angular
    #: step shifts the matrix by one along its diagonal. Otherwise None.
    angles: np.ndarray | None
    _operators: Operators

    def __init__(self, domain: Domain | Mesh) -> None:
        #: The outline, the mesh and the pixel grid.
        self.domain = Domain.around(domain) if isinstance(domain, Mesh) else domain
        #: The mesh of `domain`.
        self.mesh = self.domain.mesh
        with suspend_transforms():
            #: The (x, y) coordinates of the pixels: a float32 tensor of shape (128, 128, 2).
            self.pixels = torch.tensor(self.domain.pixels, dtype=torch.float32)
            #: Which pixels lie inside the domain: a boolean tensor of shape (128, 128).
            self.inside = torch.tensor(self.domain.inside)
        #: The element centroids. `centroids.like(tensor)` is a tensor of shape (elements, 2).
        self.centroids = Constant(self.mesh.centroids)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one measurement: (receivers, sources)."""
        receiver_count, source_count = self.measurable.shape
        return receiver_count, source_count

    @property
    def elements(self) -> int:
        """The number of mesh elements."""
        return len(self.mesh.triangles)

    @property
    def solves(self) -> int:
        """The number of conductivities for which this setup and its copies have solved."""
        return self._operators.solve_count

    @property
    def background(self) -> Tensor:
        """The measurement at conductivity 1: a float64 tensor of shape (receivers, sources)."""
        return self.get_background(torch.empty(0, dtype=torch.float64, device="cpu"))

    def get_background(self, like: Tensor) -> Tensor:
        """Return `background` on another device or in another dtype, copying it only once.

        Args:
            like: A tensor with the required device and dtype.

        Returns:
            The cached copy, of shape (receivers, sources). Do not modify it in place.
        """
        return self._background.like(like)

    def record_solves(self, count: int) -> None:
        """Add to `solves`, for solves that ran without Python, as in a replayed CUDA graph.

        Args:
            count: The number of solves to add. It is negative to undo the count of a capture.
        """
        self._operators.solve_count += count

    def prepare(self) -> None:
        """Build the solver and the interpolation operators now, instead of on first use."""
        _ = self._operators.solver, self._operators.gradient, self._operators.rasteriser

    @reject_complex
    @accept_numpy
    def forward(self, conductivity: Tensor) -> Tensor:
        """Solve the forward problem ∇·(σ∇u) = 0 for each source, and return the readings.

        The result is differentiable to any order, in reverse mode, in forward mode and under the
        transforms of `torch.func`.

        Args:
            conductivity: Positive float32 or float64 values σ, of shape (batch, elements).

        Returns:
            The readings, of shape (batch, receivers, sources).

        Raises:
            ValueError: If `conductivity` has another shape or dtype, or is not positive.

        Example:
            >>> import eitbench, torch
            >>> setup = eitbench.load_task("disks-full").setup
            >>> conductivity = torch.ones(2, setup.elements, requires_grad=True)
            >>> values = setup.forward(conductivity)
            >>> values.shape
            torch.Size([2, 128, 128])
            >>> values.square().sum().backward()
            >>> conductivity.grad.shape
            torch.Size([2, 2774])
        """
        self._check_conductivity(conductivity)
        self.record_solves(len(conductivity))
        with disable_autocast(conductivity):
            if self._has_tracked_parameters or is_transformed(conductivity):
                return self._compute_values(conductivity)
            if conductivity.requires_grad and torch.is_grad_enabled():
                return ForwardWithAdjoint.apply(conductivity, self)
            return self._compute_values_untracked(conductivity)

    @reject_complex
    @accept_numpy
    def jacobian(self, conductivity: Tensor, entries: Tensor | None = None) -> Tensor:
        """Form the Jacobian of selected readings with respect to the conductivity.

        The result is itself differentiable, in the same ways as `forward`.

        Args:
            conductivity: Positive float32 or float64 values, of shape (batch, elements).
            entries: A boolean mask of shape (receivers, sources) that selects the readings. The
                default is `measurable`.

        Returns:
            The derivatives, of shape (batch, selected readings, elements). The readings are in
            row-major order, as in `forward(conductivity)[:, entries]`.

        Raises:
            ValueError: If a shape is wrong, or `conductivity` is not real and positive.

        Example:
            >>> import eitbench, torch
            >>> setup = eitbench.load_task("anomalies-full").setup
            >>> setup.jacobian(torch.ones(1, setup.elements)).shape
            torch.Size([1, 208, 2774])
        """
        self._check_conductivity(conductivity)
        entries = self.measurable if entries is None else entries
        if entries.shape != self.shape:
            raise ValueError(
                f"entries must have shape {self.shape}, but has shape {tuple(entries.shape)}"
            )
        rows, columns = entries.to(conductivity.device).nonzero().T
        if self._receiver_sign is None:
            receivers, rows = rows.unique(return_inverse=True)
            sources, columns = columns.unique(return_inverse=True)
        else:  # by reciprocity, one set of potentials serves the rows and the columns
            sources, (rows, columns) = torch.stack([rows, columns]).unique(return_inverse=True)
            receivers = sources
        chunk_size = self._operators.solver.get_chunk_size(conductivity, len(sources))
        chunks = conductivity.split(chunk_size)
        linearisations = (self.linearise(chunk, receivers, sources) for chunk in chunks)
        if len(chunks) == 1:
            return next(linearisations).jacobian(rows, columns)
        if conductivity.is_cpu and not (self._has_tracked_parameters or is_tracked(conductivity)):
            return form_jacobian_in_place(linearisations, rows, columns, conductivity)
        return torch.cat([chunk.jacobian(rows, columns) for chunk in linearisations])

    @reject_complex
    @accept_numpy
    def linearise(
        self, conductivity: Tensor, receivers: Tensor | None = None, sources: Tensor | None = None
    ) -> Linearisation:
        """Compute the readings and their Jacobian in factored form.

        The result is differentiable in the same ways as `forward`. Detach `conductivity` if no
        derivative of the result is required, which saves time and memory.

        Args:
            conductivity: Positive float32 or float64 values, of shape (batch, elements).
            receivers: Indices of the receiver patterns, of shape (n,), or (batch, n) if they differ
                between samples. The default is all receivers.
            sources: Indices of the source patterns, likewise. On a reciprocal setup, passing the
                same tensor as for `receivers` saves one of the two back-substitutions.

        Returns:
            The linearisation of the selected rows and columns of the measurement.

        Raises:
            ValueError: If `conductivity` has another shape or dtype, or is not positive.
        """
        self._check_conductivity(conductivity)
        self.record_solves(len(conductivity))
        with disable_autocast(conductivity):
            admittance, factors = self._eliminate(conductivity)
            measurement = self._measure(admittance)

            def extend_patterns(potentials: Tensor, indices: Tensor | None) -> Tensor:
                return self._extend_potentials(factors, _select_patterns(potentials, indices, 2))

            source_potentials = extend_patterns(measurement.sources, sources)
            sign = self._receiver_sign if _are_same_indices(receivers, sources) else None
            if sign is None:
                receiver_potentials = extend_patterns(measurement.receivers, receivers)
            else:
                receiver_potentials = source_potentials if sign > 0 else -source_potentials
        values = _select_patterns(_select_patterns(measurement.values, receivers, 1), sources, 2)
        gradient = self._operators.gradient
        return Linearisation(values, receiver_potentials, source_potentials, gradient, sign == -1)

    @abstractmethod
    def scale(self, reference: Tensor) -> Tensor:
        """Return the unit of each reading in normalised = 1 + (value − reference) / scale.

        The scale equals the reference, except where a reference reading is too close to zero to
        divide by.

        Args:
            reference: The measurement of the homogeneous domain, of shape (receivers, sources).

        Returns:
            A nonzero scale for each reading, of the same shape.

        Raises:
            ValueError: If `reference` is complex.
        """

    @reject_complex
    @accept_numpy
    def model_scale(self, reference: Tensor) -> Tensor:
        """Return the unit in which this model's readings compare with normalised data.

        Data that are normalised by `reference` are modelled as
        1 + (forward(σ) − background) / model_scale(reference).

        Args:
            reference: The reference measurement of the data, of shape (receivers, sources).

        Returns:
            A nonzero scale for each reading, of the same shape.

        Raises:
            ValueError: If `reference` is complex.
        """
        return self.scale(self.get_background(reference))

    @reject_complex
    def noise_profile(self, reference: Tensor) -> Tensor | float:
        """Return the standard deviation of each normalised reading at a noise level of 1.

        Args:
            reference: The measurement of the homogeneous domain, of shape (receivers, sources).

        Returns:
            A tensor of the same shape, or a number if all readings have the same deviation.

        Raises:
            ValueError: If `reference` is complex.
        """
        return 1.0

    @reject_complex
    @accept_numpy
    def normalise(self, values: Tensor, reference: Tensor | None = None) -> Tensor:
        """Convert readings in physical units to 1 + (values − reference) / scale(reference).

        Args:
            values: Readings of shape (…, receivers, sources).
            reference: The measurement of the homogeneous domain. The default is `background`.

        Returns:
            Normalised readings of the same shape, which are 1 for the homogeneous domain.

        Raises:
            ValueError: If an argument is complex.
        """
        reference = self._resolve_reference(reference, values)
        return 1 + (values - reference) / self.scale(reference)

    @reject_complex
    @accept_numpy
    def denormalise(self, normalised: Tensor, reference: Tensor | None = None) -> Tensor:
        """Convert normalised readings to physical units. This is the inverse of `normalise`.

        Args:
            normalised: Normalised readings of shape (…, receivers, sources).
            reference: The measurement of the homogeneous domain. The default is `background`.

        Returns:
            Readings in physical units, of the same shape.

        Raises:
            ValueError: If an argument is complex.
        """
        reference = self._resolve_reference(reference, normalised)
        return reference + (normalised - 1) * self.scale(reference)

    @reject_complex
    @accept_numpy
    def to_image(self, conductivity: Tensor) -> Tensor:
        """Interpolate element values linearly from the centroids to the pixels.

        Args:
            conductivity: Any real values of shape (batch, elements).

        Returns:
            Images of shape (batch, 128, 128), with row 0 at the top and zeros outside the domain.

        Raises:
            ValueError: If `conductivity` is complex.
        """
        return self._operators.rasteriser(conductivity)

    @reject_complex
    @accept_numpy
    def to_elements(self, images: Tensor) -> Tensor:
        """Sample images at the element centroids by bilinear interpolation.

        Args:
            images: Images of shape (batch, 128, 128).

        Returns:
            Element values of shape (batch, elements).

        Raises:
            ValueError: If `images` is complex.
        """
        return sample_images(images, self.centroids.like(images), domain=self.domain)

    @abstractmethod
    def _measure(self, admittance: Tensor) -> Measurement:
        """Apply the protocol to admittance matrices of shape (batch, terminals, terminals)."""

    @property
    @abstractmethod
    def _receiver_sign(self) -> int | None:
        """The sign in R = ±S for the potentials of `_measure`, or None if the patterns differ."""

    @property
    def _has_tracked_parameters(self) -> bool:
        """Whether derivatives are required for parameters of the setup itself."""
        return False

    def _eliminate(self, conductivity: Tensor) -> Elimination:
        """Reduce the finite element system to the terminals."""
        return self._operators.solver.eliminate_nodes(conductivity)

    def _extend_potentials(self, factors: list[Factor], terminal_potentials: Tensor) -> Tensor:
        """Extend (batch, terminals, patterns) potentials to (nodes, batch, patterns)."""
        return self._operators.solver.extend_potentials(factors, terminal_potentials)

    def _backpropagate_measurement(
        self, adjoint: Tensor, receivers: Tensor, sources: Tensor
    ) -> Tensor:
        """Map ∂loss/∂values to ∂loss/∂admittance, given the potentials of `_measure`."""
        return receivers @ adjoint @ sources.mT

    def _solve_chunk(self, conductivity: Tensor) -> Tensor:
        return self._measure(self._eliminate(conductivity).admittance).values

    def _compute_values(self, conductivity: Tensor) -> Tensor:
        """Evaluate the forward map with operations that torch can differentiate."""
        chunks = conductivity.split(self._operators.solver.get_chunk_size(conductivity))
        return torch.cat([self._solve_chunk(chunk) for chunk in chunks])

    def _compute_values_untracked(self, conductivity: Tensor) -> Tensor:
        """Evaluate the forward map in one buffer at a time, which stays in the CPU cache."""
        chunk_size = self._operators.solver.get_chunk_size(conductivity)
        values = allocate_result(conductivity, (len(conductivity), *self.shape))
        with torch.inference_mode():
            for start in range(0, len(values), chunk_size):
                rows = slice(start, start + chunk_size)
                values[rows] = self._solve_chunk(conductivity[rows])
        return values

    @cached_property
    def _background(self) -> Constant | TrackedTensor:
        def solve_homogeneous() -> Tensor:
            ones = torch.ones(1, self.elements, dtype=torch.float64, device="cpu")
            return self._solve_chunk(ones)[0]

        if self._has_tracked_parameters:
            with torch.inference_mode(False):  # keeps the history if first read under `no_grad`
                return TrackedTensor(solve_homogeneous())
        with suspend_transforms():
            return Constant(solve_homogeneous().clone())

    def _resolve_reference(self, reference: Tensor | None, like: Tensor) -> Tensor:
        return self.get_background(like) if reference is None else reference.to(like)

    def _check_conductivity(self, conductivity: Tensor) -> None:
        if conductivity.ndim != 2 or conductivity.shape[1] != self.elements:
            raise ValueError(
                f"conductivity must have shape (batch, {self.elements}), with one value for each "
                f"mesh element, but has shape {tuple(conductivity.shape)}"
            )
        if conductivity.dtype not in (torch.float32, torch.float64):
            raise ValueError(
                f"conductivity must be float32 or float64, but is {conductivity.dtype}: "
                "convert it with .float() or .double()"
            )
        is_capturing = conductivity.is_cuda and torch.cuda.is_current_stream_capturing()
        if is_capturing or conductivity.is_meta or not conductivity.numel():
            return  # there is no value that the host can read
        minimum = torch.func.debug_unwrap(conductivity).detach().min().item()
        if not minimum > 0:
            raise ValueError(
                f"conductivity must be positive everywhere, but its minimum is {minimum:g}: "
                "clamp it, or optimise its logarithm"
            )


def _are_same_indices(first: Tensor | None, second: Tensor | None) -> bool:
    """Compare by identity, and by value only where that needs no synchronisation."""
    if first is None or second is None or first is second:
        return first is second
    is_readable = all(index.is_cpu and not is_transformed(index) for index in (first, second))
    return is_readable and torch.equal(first, second)


def _select_patterns(matrices: Tensor, indices: Tensor | None, dim: int) -> Tensor:
    """Select rows (`dim` 1) or columns (`dim` 2) by indices of shape (n,) or (batch, n)."""
    if indices is None:
        return matrices
    if indices.ndim == 1:
        return matrices[:, indices] if dim == 1 else matrices[:, :, indices]
    indices = torch.atleast_2d(indices)
    return matrices.take_along_dim(indices[:, :, None] if dim == 1 else indices[:, None, :], dim)
