"""Detection of readings, drives, channels and electrodes that contradict the other readings.

In a linear Gaussian model, deleting readings changes the residual in closed form, so many
candidate sets can be tested. The selected set minimises the deviance plus a penalty per fault.
One fault can mask another, so the greedy search continues past steps without improvement and
selects the best set afterwards.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from eitbench.imaging.recording import Patterns
from eitbench.toolkit.classical.ridge_svd import RidgeSVD

FaultKind = Literal["reading", "drive", "channel", "electrode"]

DETECTION_ALPHA = 1e-4  # fits all that any conductivity can cause, so only faults remain
# In units of deviance. A single reading must be off by more than five standard deviations.
PENALTIES: dict[FaultKind, float] = {"reading": 28, "drive": 70, "channel": 70, "electrode": 120}
# Bounds on the penalty, as factors by which a deletion must reduce the residual variance. Real
# noise is heteroscedastic: deleting a good electrode has reduced the variance by a factor of 3.
VARIANCE_RATIO_BOUNDS: dict[FaultKind, tuple[float, float]] = {
    "reading": (1, 5),
    "drive": (2.5, 8),
    "channel": (2.5, 8),
    "electrode": (3.2, 12),
}
# The linearisation error, as a fraction of the RMS change, grows linearly with that change.
MIN_LINEARISATION_ERROR, LINEARISATION_ERROR_SLOPE, MAX_LINEARISATION_ERROR = 0.04, 0.2, 0.12
NEGLIGIBLE_RESIDUAL = 0.002  # relative to the readings; it has no visible effect on the image
# An electrode is dead if more than MAX_WEAK_FRACTION of its readings are below WEAK_AMPLITUDE
# times their expected magnitude.
WEAK_AMPLITUDE, MAX_WEAK_FRACTION = 0.2, 0.8
MAX_GROUP_FAULTS = 3
MAX_READING_FAULTS, MAX_READING_FAULT_FRACTION = 40, 0.15
MIN_DEGREES_OF_FREEDOM = 8


@dataclass(frozen=True, eq=False)
class Fault:
    """A set of readings to exclude. `readings` index those that were searched."""

    kind: FaultKind
    readings: np.ndarray
    electrode: int = 0  # counted from 1; set for the kind "electrode" only


@dataclass(frozen=True, eq=False)
class DeletionFit:
    """The ridge fit of whitened changes d after the deletion of some readings.

    The residual is P d, with the precision matrix P = I − B Bᵀ. Each deletion appends columns to B.

    Attributes:
        hat_factor: B, of shape (readings, rank).
        whitened: d, of shape (frames, readings).
        projections: d B.
        is_retained: Whether each reading has not been deleted.
        faults: The faults that were deleted.
    """

    hat_factor: np.ndarray
    whitened: np.ndarray
    projections: np.ndarray
    is_retained: np.ndarray
    faults: tuple[Fault, ...] = ()

    @classmethod
    def from_changes(
        cls, svd: RidgeSVD, changes: np.ndarray, alpha: float = DETECTION_ALPHA
    ) -> "DeletionFit":
        """Fit `changes` with all readings retained."""
        factor, whitened = svd.compute_hat_factor(alpha), changes / svd.noise_profile
        return cls(factor, whitened, whitened @ factor, np.ones(len(factor), bool))

    @cached_property
    def residuals(self) -> np.ndarray:
        """P d, of shape (frames, readings)."""
        return self.whitened - self.projections @ self.hat_factor.T

    @cached_property
    def precisions(self) -> np.ndarray:
        """The diagonal of P."""
        return 1 - sum_squares(self.hat_factor)

    @property
    def degrees_of_freedom(self) -> float:
        """The trace of P."""
        return float(self.precisions.sum())

    @cached_property
    def variance_floors(self) -> np.ndarray:
        """For each frame, the residual variance that linearisation error alone can cause."""
        return _compute_variance_floors(self.whitened)

    @cached_property
    def noise_variances(self) -> np.ndarray:
        """For each frame, the noise variance on the assumption that no fault remains."""
        residual_squares = sum_squares(self.whitened) - sum_squares(self.projections)
        return residual_squares.clip(min=0) / max(self.degrees_of_freedom, 1)

    @property
    def variances(self) -> np.ndarray:
        """For each frame, the noise variance plus its floor."""
        return self.noise_variances + self.variance_floors

    def is_within_variance(self, variance: float) -> np.ndarray:
        """Test for each frame whether the retained readings are consistent with `variance`."""
        floors = _compute_variance_floors(self.whitened[:, self.is_retained])
        return self.noise_variances <= variance + floors

    def delete_fault(self, fault: Fault) -> "DeletionFit":
        """Return the fit without the readings of `fault`."""
        readings = fault.readings[self.is_retained[fault.readings]]
        precision_columns = -self.hat_factor @ self.hat_factor[readings].T
        precision_columns[readings, np.arange(len(readings))] += 1
        cholesky_factor = np.linalg.cholesky(precision_columns[readings])
        new_columns = np.linalg.solve(cholesky_factor, precision_columns.T).T
        is_retained = self.is_retained.copy()
        is_retained[readings] = False
        return DeletionFit(
            np.hstack([self.hat_factor, new_columns]),
            self.whitened,
            np.hstack([self.projections, self.whitened @ new_columns]),
            is_retained,
            (*self.faults, fault),
        )

    def compute_prediction_errors(self, readings: np.ndarray) -> np.ndarray:
        """Return the whitened changes of `readings` minus their prediction from all others."""
        rows = self.hat_factor[readings]
        precision_block = np.eye(len(readings)) - rows @ rows.T
        return np.linalg.solve(precision_block, self.residuals[:, readings].T).T

    def estimate_variance_without(self, fault: Fault) -> float:
        """Approximate the mean variance after `delete_fault`, at much lower cost."""
        readings = fault.readings[self.is_retained[fault.readings]]
        reductions = (self.compute_prediction_errors(readings) * self.residuals[:, readings]).sum(1)
        return float((self.variances - reductions / self.degrees_of_freedom).mean())


def find_faults(full_fit: DeletionFit, patterns: Patterns) -> tuple[Fault, ...]:
    """Find the faults that are common to all frames of `full_fit`."""
    degrees_of_freedom = full_fit.degrees_of_freedom
    penalties = {
        kind: np.clip(penalty, *degrees_of_freedom * np.log(VARIANCE_RATIO_BOUNDS[kind]))
        for kind, penalty in PENALTIES.items()
    }

    def compute_cost(variance: float, faults: Iterable[Fault]) -> float:
        return degrees_of_freedom * np.log(variance) + sum(penalties[f.kind] for f in faults)

    def compute_lower_bound(fit: DeletionFit) -> float:
        return compute_cost(full_fit.variance_floors.mean(), fit.faults)

    groups = _list_group_faults(patterns)
    max_reading_faults = min(MAX_READING_FAULTS, int(MAX_READING_FAULT_FRACTION * len(patterns)))
    best_cost, best_faults = compute_cost(full_fit.variances.mean(), ()), full_fit.faults
    group_fit = full_fit
    for group_count in range(MAX_GROUP_FAULTS + 1):
        if group_count:
            groups = [group for group in groups if group_fit.is_retained[group.readings].any()]
            least_penalty = min((penalties[group.kind] for group in groups), default=np.inf)
            if compute_lower_bound(group_fit) + least_penalty > best_cost:
                break
            costs = [compute_cost(group_fit.estimate_variance_without(g), [g]) for g in groups]
            group_fit = group_fit.delete_fault(groups[np.argmin(costs)])
        fit = group_fit
        for _ in range(max_reading_faults + 1):
            if fit.degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
                break
            if (cost := compute_cost(fit.variances.mean(), fit.faults)) < best_cost:
                best_cost, best_faults = cost, fit.faults
            if compute_lower_bound(fit) > best_cost:
                break
            fit = fit.delete_fault(_find_worst_reading(fit))
    return best_faults


def find_dead_electrodes(
    amplitudes: np.ndarray, patterns: Patterns, is_significant: np.ndarray
) -> np.ndarray:
    """Find the electrodes that measure or drive almost no signal.

    Args:
        amplitudes: Each reading's magnitude over its expected one, of shape (frames, readings).
        patterns: The patterns of those readings.
        is_significant: The readings whose expected magnitude is large enough to be informative.

    Returns:
        A boolean array of shape (frames, electrodes).
    """
    is_weak = (amplitudes < WEAK_AMPLITUDE) & is_significant
    measures, drives = patterns.voltages != 0, (patterns.currents != 0) & patterns.incidence
    weak_counts = is_weak.astype(float) @ measures
    fails_to_measure = weak_counts > MAX_WEAK_FRACTION * measures[is_significant].sum(0)
    # Such an electrode also drives no current, which must not count against its drive partner.
    is_informative = is_significant & (fails_to_measure.astype(float) @ patterns.incidence.T == 0)
    weak_counts = (is_weak & is_informative).astype(float) @ drives
    fails_to_drive = weak_counts > MAX_WEAK_FRACTION * (is_informative.astype(float) @ drives)
    return fails_to_measure | fails_to_drive


def make_electrode_fault(patterns: Patterns, index: int) -> Fault:
    """Return the fault of the electrode at the zero-based `index`."""
    return Fault("electrode", np.flatnonzero(patterns.incidence[:, index]), int(index) + 1)


def collect_readings(faults: Iterable[Fault]) -> np.ndarray:
    """Return the sorted union of the faults' readings."""
    return np.unique(np.concatenate([np.zeros(0, int), *(fault.readings for fault in faults)]))


def sum_squares(rows: np.ndarray) -> np.ndarray:
    """Return the squared norm of each row, without a temporary copy of `rows`."""
    return np.einsum("ij,ij->i", rows, rows)


def _compute_variance_floors(whitened: np.ndarray) -> np.ndarray:
    rms = np.sqrt(sum_squares(whitened) / whitened.shape[1])
    fractions = MIN_LINEARISATION_ERROR + LINEARISATION_ERROR_SLOPE * rms
    return (fractions.clip(max=MAX_LINEARISATION_ERROR) * rms) ** 2 + NEGLIGIBLE_RESIDUAL**2


def _find_worst_reading(fit: DeletionFit) -> Fault:
    retained = np.flatnonzero(fit.is_retained)
    reductions = np.square(fit.residuals[:, retained]).sum(0) / fit.precisions[retained]
    return Fault("reading", retained[[reductions.argmax()]])


def _list_group_faults(patterns: Patterns) -> list[Fault]:
    faults = [make_electrode_fault(patterns, index) for index in range(patterns.electrode_count)]
    faults += [Fault("drive", readings) for readings in patterns.readings_by_drive]
    for channel in range(len(patterns.channels)):
        faults.append(Fault("channel", np.flatnonzero(patterns.channel_indices == channel)))
    return faults
