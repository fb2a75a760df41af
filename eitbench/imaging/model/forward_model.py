"""The complete electrode model of a recording, parametrised by RBF coefficients."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.ndimage import map_coordinates

from eitbench.domain.domain import Domain
from eitbench.imaging.analytic_disk import compute_disk_readings
from eitbench.imaging.recording import Patterns
from eitbench.physics.electrodes import ElectrodeSetup
from eitbench.tasks.geometry import SetupSpec
from eitbench.toolkit.classical.rbf_basis import RbfBasis

FINITE_DIFFERENCE_STEP = 1e-6  # radians
NEAR_ZERO_FRACTION = 0.1  # a reading below this fraction of its envelope counts as near zero
MAX_LOG_CONDUCTIVITY = 6


class ForwardModel:
    """The map from parameters to readings.

    The parameter vector holds the RBF coefficients of log σ, followed by its constant offset.

    Attributes:
        arc_positions: The electrode centres along the outline, in radians.
        has_explicit_positions: Whether each electrode's position is known, and not assumed.
        homogeneous: The readings for σ = 1, of shape (readings,).
        jacobian: Their derivatives at σ = 1, of shape (readings, parameters).
        envelope: Σ |∂ reading / ∂ log σ| over the elements, which is the magnitude that a reading
            would have without cancellation.
        contact_jacobian: The derivatives with respect to the contact impedances, of shape
            (readings, electrodes that are both driven and measured in one reading).
    """

    def __init__(
        self,
        domain: Domain,
        arc_positions: np.ndarray,
        widths: ArrayLike,
        impedances: ArrayLike,
        patterns: Patterns,
        has_explicit_positions: bool = True,
    ) -> None:
        self.domain, self.arc_positions, self.patterns = domain, arc_positions, patterns
        self.has_explicit_positions = has_explicit_positions
        self.basis = RbfBasis(domain)
        self._setup = ElectrodeSetup(
            domain, arc_positions, widths, impedances, patterns.drives.T, patterns.channels.T
        )
        self._matrix_indices = (
            torch.from_numpy(patterns.channel_indices),
            torch.from_numpy(patterns.drive_indices),
        )
        constant = np.ones((len(self.basis.element_values), 1), np.float32)
        self._design_matrix = torch.from_numpy(np.hstack([self.basis.element_values, constant]))

        zero = np.zeros(self._design_matrix.shape[1])
        element_jacobian = self._compute_element_jacobian(zero)
        self.homogeneous = self.predict_readings(zero)
        self.jacobian = (element_jacobian @ self._design_matrix).double().numpy()
        self.envelope = element_jacobian.abs_().sum(1).double().numpy()
        contact_jacobian = patterns.currents * patterns.voltages
        self.contact_jacobian = contact_jacobian[:, contact_jacobian.any(0)]

    @classmethod
    def from_spec(cls, spec: SetupSpec, patterns: Patterns) -> "ForwardModel":
        """Model the domain and the electrodes of `spec` under `patterns`."""
        electrodes = spec.electrodes
        assert electrodes is not None
        return cls(
            spec.build_domain(),
            np.radians(electrodes.centres),
            np.radians(electrodes.effective_width),
            electrodes.impedance,
            patterns,
            has_explicit_positions=electrodes.positions is not None,
        )

    @property
    def solve_count(self) -> int:
        """The number of forward problems that this model has solved."""
        return self._setup.solves

    def render_images(self, parameters: np.ndarray) -> np.ndarray:
        """Convert (frames, parameters) into conductivity images."""
        return self.basis.render_images(parameters[:, :-1], offsets=parameters[:, -1])

    def to_field(self, parameters: torch.Tensor) -> torch.Tensor:
        """Convert (..., parameters) into log σ on the elements, in float32."""
        return parameters.float() @ self._design_matrix.T

    def predict_readings(self, parameters: np.ndarray) -> np.ndarray:
        """Solve the forward problem for one parameter vector."""
        matrix = self._setup.forward(self._compute_conductivity(parameters))[0]
        return matrix[self._matrix_indices].numpy()

    def simulate_images(self, images: np.ndarray) -> np.ndarray:
        """Solve the forward problem for conductivity images of shape (frames, rows, columns)."""
        x, y = self.domain.mesh.centroids.T
        indices = locate_pixels(x, y, images.shape[1:])
        sigma = [
            map_coordinates(self.extend_image(image), indices, order=1, mode="nearest")
            for image in images.astype(float)
        ]
        limit = np.exp(MAX_LOG_CONDUCTIVITY)
        matrices = self._setup.forward(torch.from_numpy(np.clip(sigma, 1 / limit, limit)))
        return matrices[:, *self._matrix_indices].numpy()

    def extend_image(self, image: np.ndarray) -> np.ndarray:
        """Fill each pixel outside the domain from the nearest one inside, for interpolation."""
        return image.ravel()[self.domain.nearest_inside].reshape(image.shape)

    def compute_jacobian(self, parameters: np.ndarray) -> np.ndarray:
        """Differentiate the readings at `parameters`, giving shape (readings, parameters)."""
        return (self._compute_element_jacobian(parameters) @ self._design_matrix).double().numpy()

    @cached_property
    def disk_scales(self) -> np.ndarray:
        """The factors from the analytic disk's readings to this model's, damped near zero."""
        on_disk = compute_disk_readings(self.patterns, self.arc_positions)
        damping = (NEAR_ZERO_FRACTION * self.envelope) ** 2
        return (self.homogeneous * on_disk + damping) / (on_disk**2 + damping)

    @cached_property
    def movement_jacobian(self) -> np.ndarray:
        """The derivatives with respect to the arc positions, from the analytic disk."""
        perturbed = self.arc_positions + FINITE_DIFFERENCE_STEP * np.eye(len(self.arc_positions))
        differences = compute_disk_readings(self.patterns, perturbed)
        differences -= compute_disk_readings(self.patterns, self.arc_positions)
        return (differences * self.disk_scales / FINITE_DIFFERENCE_STEP).T

    def _compute_element_jacobian(self, parameters: np.ndarray) -> torch.Tensor:
        """Differentiate the readings with respect to each element's log σ, in float32."""
        sigma = self._compute_conductivity(parameters).float()
        return self._setup.linearise(sigma).jacobian(*self._matrix_indices)[0].mul_(sigma)

    def _compute_conductivity(self, parameters: np.ndarray) -> torch.Tensor:
        log_sigma = self.to_field(torch.from_numpy(parameters))
        return log_sigma.double().clamp(-MAX_LOG_CONDUCTIVITY, MAX_LOG_CONDUCTIVITY).exp()[None]


def locate_pixels(x: np.ndarray, y: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the fractional row and column of points in an image that spans [−1, 1]²."""
    height, width = shape
    return np.stack([(1 - y) * (height - 1) / 2, (1 + x) * (width - 1) / 2])
