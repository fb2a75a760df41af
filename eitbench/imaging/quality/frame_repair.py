"""Repair of transient faults in a recording: missing values, spikes and electrode dropouts.

A faulty reading is replaced by its prediction from the other readings of the frame. In a linear
Gaussian model that equals deleting it, and one reconstruction matrix still serves all frames.
Intact frames extend the model as templates. They carry the recording's systematic modelling error,
which would otherwise vanish in the repaired frames and make the images jump.
"""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import binary_dilation

from eitbench.errors import UsageError
from eitbench.imaging.model.linear_problem import PLAUSIBLE_ALPHA, LinearProblem
from eitbench.imaging.quality.faults import (
    DETECTION_ALPHA,
    DeletionFit,
    Fault,
    collect_readings,
    find_dead_electrodes,
    find_faults,
    make_electrode_fault,
)
from eitbench.imaging.quality.report import ScreeningLog
from eitbench.imaging.quality.validation import MAX_UNEXPLAINED_FRACTION
from eitbench.imaging.recording import Patterns
from eitbench.imaging.robust_statistics import sample_frames
from eitbench.toolkit.classical.ridge_svd import RidgeSVD

FRAME_CHUNK_SIZE = 256  # one chunk fits in the CPU cache
BASELINE_QUANTILE = 0.25  # of the frames' residual variances
MAX_VARIANCE_RATIO = 2  # a frame whose variance exceeds the baseline by more is searched for faults
MIN_DROPOUT_CHANGE = 0.6  # a frame without a change of this magnitude has no dropout
NOMINAL_QUANTILE = 0.9  # of a reading's magnitudes: its value while its electrodes work
MAX_MISSING_FRACTION = 0.6  # of the readings of a frame
TEMPLATE_PRIOR_SCALE = 100  # the prior effect of the templates, relative to the conductivity's


def repair_frames(problem: LinearProblem, changes: np.ndarray, log: ScreeningLog) -> None:
    """Impute the faulty readings of `changes` in place, and set irreparable frames to NaN."""
    is_missing = np.isnan(changes)
    log.incomplete_frames = (np.flatnonzero(is_missing.any(1)) + 1).tolist()
    for fault, frames in _find_dropouts(problem, changes):
        is_missing[np.ix_(frames, fault.readings)] = True
        log.add_transient_faults([fault], problem.is_used, frames)
    changes[is_missing] = 0
    svd = problem.fit_noise(sample_frames(changes)).svd
    is_lost = is_missing.mean(1) > MAX_MISSING_FRACTION
    _impute_missing(svd, DETECTION_ALPHA, changes, is_missing)

    suspects = _repair_outliers(problem, svd, changes, is_missing, log)
    unexplained = problem.compute_unexplained_fractions(changes[suspects])
    is_lost[suspects] |= unexplained > MAX_UNEXPLAINED_FRACTION
    if is_lost.all():
        raise UsageError(
            f"{log.recording.name}: no frame has enough readings that a conductivity explains"
        )
    is_repaired = is_missing.any(1)
    templates = changes[_select_templates(is_repaired, ~is_repaired & ~is_lost)]
    if templates.any():
        _impute_with_templates(problem, svd.noise_profile, templates, changes, is_missing)
    changes[is_lost] = np.nan
    log.lost_frames = (np.flatnonzero(is_lost) + 1).tolist()


def average_valid_frames(
    frames: np.ndarray, patterns: Patterns, is_significant: np.ndarray
) -> np.ndarray:
    """Average each reading over the frames in which it is finite and its electrodes work."""
    nominal = np.quantile(np.nan_to_num(np.abs(sample_frames(frames))), NOMINAL_QUANTILE, axis=0)
    amplitudes = np.abs(frames) / np.where(nominal > 0, nominal, np.nan)
    is_dead = find_dead_electrodes(amplitudes, patterns, is_significant)
    is_valid = np.isfinite(frames) & (is_dead.astype(np.float32) @ patterns.incidence.T == 0)
    return frames.sum(0, where=is_valid) / is_valid.sum(0).clip(min=1)


def _select_templates(is_repaired: np.ndarray, is_intact: np.ndarray) -> np.ndarray:
    """Select intact frames from the whole recording, and from next to the repaired frames."""
    if not is_repaired.any():
        return np.zeros(0, int)
    is_adjacent = is_intact & binary_dilation(is_repaired)
    return np.union1d(*(sample_frames(np.flatnonzero(mask)) for mask in (is_intact, is_adjacent)))


def _repair_outliers(
    problem: LinearProblem,
    svd: RidgeSVD,
    changes: np.ndarray,
    is_missing: np.ndarray,
    log: ScreeningLog,
) -> np.ndarray:
    """Search the frames with an unusual residual, and return their indices.

    Their faulty readings are imputed in `changes`, and marked in `is_missing`.
    """
    chunks = np.array_split(changes, len(changes) // FRAME_CHUNK_SIZE + 1)
    fits = (DeletionFit.from_changes(svd, chunk) for chunk in chunks)
    variances, floors = np.hstack([(fit.variances, fit.variance_floors) for fit in fits])
    baseline = np.quantile(variances, BASELINE_QUANTILE, method="lower")
    pending = suspects = np.flatnonzero(variances > MAX_VARIANCE_RATIO * (baseline + floors))
    while len(pending):
        # Later frames often share the faults of the first, and then need no search of their own.
        frames = pending[:FRAME_CHUNK_SIZE]
        faults = find_faults(DeletionFit.from_changes(svd, changes[frames[:1]]), problem.patterns)
        if faults:
            readings = collect_readings(faults)
            fit = DeletionFit.from_changes(svd, changes[frames])
            is_resolved = _match_fault(fit, readings, baseline)
            _impute_readings(svd, DETECTION_ALPHA, changes, frames[is_resolved], readings)
            is_missing[np.ix_(frames[is_resolved], readings)] = True
            log.add_transient_faults(faults, problem.is_used, frames[is_resolved])
        else:
            log_ratios = np.log(variances[frames] / variances[frames[0]])
            is_similar = np.abs(log_ratios) < np.log(MAX_VARIANCE_RATIO)
            is_consecutive = np.diff(frames, prepend=frames[0] - 1) == 1
            is_resolved = np.logical_and.accumulate(is_similar & is_consecutive)
        pending = np.delete(pending, np.flatnonzero(is_resolved))
    return suspects


def _match_fault(fit: DeletionFit, readings: np.ndarray, baseline: float) -> np.ndarray:
    """Select the first frame, and all others whose only faults are among `readings`."""
    worst_readings = (np.square(fit.residuals) / fit.precisions).argmax(1)
    reduced_fit = fit.delete_fault(Fault("reading", readings))
    is_match = np.isin(worst_readings, readings)
    is_match &= reduced_fit.is_within_variance(MAX_VARIANCE_RATIO * baseline)
    is_match[0] = True
    return is_match


def _find_dropouts(
    problem: LinearProblem, changes: np.ndarray
) -> Iterator[tuple[Fault, np.ndarray]]:
    """Yield each electrode that is dead in some frames, with the indices of those frames."""
    calibration, patterns = problem.calibration, problem.patterns
    is_significant = calibration.is_significant[problem.is_used]
    normalised_reference = (calibration.homogeneous / calibration.scales)[problem.is_used]
    suspects = np.flatnonzero((np.abs(changes) > MIN_DROPOUT_CHANGE).any(1))
    amplitudes = np.abs(1 + changes[suspects] / np.where(is_significant, normalised_reference, 1))
    is_dead = find_dead_electrodes(amplitudes, patterns, is_significant)
    for index in np.flatnonzero(is_dead.any(0)).tolist():
        yield make_electrode_fault(patterns, index), suspects[is_dead[:, index]]


def _impute_with_templates(
    problem: LinearProblem,
    noise_profile: np.ndarray,
    templates: np.ndarray,
    changes: np.ndarray,
    is_missing: np.ndarray,
) -> None:
    """Impute in place, under a prior with the mean and the covariance of `templates` added."""
    mean = templates.mean(0)
    scale = TEMPLATE_PRIOR_SCALE * np.linalg.norm(problem.jacobian) / np.linalg.norm(templates)
    matrix = np.hstack([problem.jacobian, scale * (templates - mean).T])
    changes -= mean
    svd = problem.decompose_matrix(matrix, noise_profile)
    _impute_missing(svd, PLAUSIBLE_ALPHA, changes, is_missing)
    changes += mean


def _impute_missing(
    svd: RidgeSVD, alpha: float, changes: np.ndarray, is_missing: np.ndarray
) -> None:
    frames = np.flatnonzero(is_missing.any(1))
    masks, mask_indices = np.unique(is_missing[frames], axis=0, return_inverse=True)
    for index, mask in enumerate(masks):
        _impute_readings(svd, alpha, changes, frames[mask_indices == index], np.flatnonzero(mask))


def _impute_readings(
    svd: RidgeSVD, alpha: float, changes: np.ndarray, frames: np.ndarray, readings: np.ndarray
) -> None:
    fit = DeletionFit.from_changes(svd, changes[frames], alpha)
    errors = fit.compute_prediction_errors(readings)
    changes[np.ix_(frames, readings)] -= errors * svd.noise_profile[readings]
