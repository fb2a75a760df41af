"""The calibrated forward model, linearised at the reference and restricted to the used readings."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eitbench.imaging.model.calibration import Calibration, calibrate_gains
from eitbench.imaging.model.forward_model import ForwardModel
from eitbench.imaging.reciprocity import ReciprocalPairs
from eitbench.imaging.recording import Patterns
from eitbench.toolkit.classical.ridge_svd import NoiseFit, RidgeSVD

ADDITIVE_NOISE_RATIOS = 1, 6  # candidates for additive / multiplicative noise at the median reading
CONTACT_PRIOR_SCALE = 30  # prior effect of the contact impedances, relative to the conductivity's
PLAUSIBLE_ALPHA = 0.01  # fits what a plausible conductivity can cause


@dataclass(frozen=True, eq=False)
class LinearProblem:
    """The linear model of the normalised changes, which have shape (frames, used readings)."""

    model: ForwardModel
    calibration: Calibration
    is_used: np.ndarray

    @classmethod
    def from_reference(
        cls, model: ForwardModel, reference: np.ndarray, is_used: np.ndarray, noise_floor: float = 0
    ) -> "LinearProblem":
        """Calibrate `model` against the measured `reference`."""
        return cls(model, calibrate_gains(model, reference, is_used, noise_floor), is_used)

    @cached_property
    def patterns(self) -> Patterns:
        """The patterns of the used readings."""
        return self.model.patterns[self.is_used]

    @cached_property
    def reciprocal_pairs(self) -> ReciprocalPairs:
        """The reciprocal pairs among the used readings."""
        return ReciprocalPairs(self.patterns)

    @cached_property
    def jacobian(self) -> np.ndarray:
        """The derivatives of the changes with respect to the model's parameters."""
        return self.normalise_columns(self.model.jacobian)

    @cached_property
    def contact_jacobian(self) -> np.ndarray:
        """The derivatives of the changes with respect to the contact impedances."""
        return self.normalise_columns(self.model.contact_jacobian)

    @cached_property
    def uniform_svd(self) -> RidgeSVD:
        """The decomposition for purely multiplicative noise, which is equal for all changes."""
        return self.decompose_matrix(self.jacobian, np.ones(len(self.jacobian)))

    @property
    def reference_misfit(self) -> float:
        """The relative distance of the reference from the homogeneous model."""
        return self.calibration.compute_reference_misfit(self.is_used)

    def exclude_readings(self, indices: np.ndarray) -> "LinearProblem":
        """Return the problem without the used readings at `indices`."""
        if not len(indices):
            return self
        is_used = self.is_used.copy()
        is_used[np.flatnonzero(is_used)[indices]] = False
        return replace(self, is_used=is_used)

    def compute_changes(self, values: np.ndarray) -> np.ndarray:
        """Convert measured values, of shape (frames, all readings), into changes."""
        return self.calibration.compute_changes(values).compress(self.is_used, axis=1)

    def normalise_columns(self, columns: np.ndarray) -> np.ndarray:
        """Convert an (all readings, n) array in model units into the units of the changes."""
        return columns[self.is_used] / self.calibration.scales[self.is_used, None]

    def append_contacts(self, matrix: np.ndarray) -> np.ndarray:
        """Append the columns of the contact impedances, as nuisance parameters."""
        contacts = self.contact_jacobian
        if contacts.any():
            contacts = contacts * CONTACT_PRIOR_SCALE * np.linalg.norm(matrix)
            contacts /= np.linalg.norm(self.contact_jacobian)
        return np.hstack([matrix, contacts])

    def decompose_matrix(self, matrix: np.ndarray, noise_profile: np.ndarray) -> RidgeSVD:
        """Decompose `matrix`, whose first columns are those of the basis, with the contacts."""
        return RidgeSVD(self.append_contacts(matrix), noise_profile, len(self.model.basis))

    def fit_noise(self, changes: np.ndarray) -> NoiseFit:
        """Select the most likely mixture of multiplicative and additive noise."""
        fits = (NoiseFit(svd, changes) for svd in self._candidate_svds)
        return min(fits, key=lambda fit: fit.deviance)

    def compute_unexplained_fractions(self, changes: np.ndarray) -> np.ndarray:
        """Return each frame's mean absolute residual, relative to the mean reference magnitude."""
        scales = self.calibration.measured_scales[self.is_used]
        # A high contrast is closer to linear after compression, and a sign change before it.
        compressed, _ = self.calibration.compress_changes(changes, self.is_used)
        residuals = self.uniform_svd.compute_residuals(
            np.stack([changes, compressed]), PLAUSIBLE_ALPHA
        )
        # The fit absorbs this fraction of the power even of white noise.
        leverage = np.square(self.uniform_svd.compute_hat_factor(PLAUSIBLE_ALPHA)).sum(1).mean()
        return (np.abs(residuals) @ scales).min(0) / scales.sum() / np.sqrt(1 - leverage)

    @cached_property
    def _candidate_svds(self) -> list[RidgeSVD]:
        scales = self.calibration.measured_scales[self.is_used]
        svds = [self.uniform_svd]
        for ratio in ADDITIVE_NOISE_RATIOS:
            profile = np.hypot(1, ratio * np.median(scales) / scales)
            svds.append(self.decompose_matrix(self.jacobian, profile / np.median(profile)))
        return svds
