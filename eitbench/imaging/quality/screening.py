"""The pipeline from measured values to validated changes: polarity, gains, faults and checks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eitbench.errors import UsageError
from eitbench.imaging.model.calibration import calibrate_gains
from eitbench.imaging.model.forward_model import NEAR_ZERO_FRACTION, ForwardModel
from eitbench.imaging.model.linear_problem import LinearProblem
from eitbench.imaging.quality import validation
from eitbench.imaging.quality.channel_order import check_alternative_orders
from eitbench.imaging.quality.deformation import remove_deformation
from eitbench.imaging.quality.drive_order import check_drive_order
from eitbench.imaging.quality.electrode_spacing import describe_belt_gap
from eitbench.imaging.quality.faults import (
    DeletionFit,
    Fault,
    collect_readings,
    find_dead_electrodes,
    find_faults,
    make_electrode_fault,
    sum_squares,
)
from eitbench.imaging.quality.frame_repair import average_valid_frames, repair_frames
from eitbench.imaging.quality.report import ScreeningLog
from eitbench.imaging.recording import Recording
from eitbench.imaging.robust_statistics import (
    average_frames,
    compute_weighted_quantile,
    fit_gain,
    have_same_sign,
    sample_frames,
)

MAX_FAULT_SEARCHES = 3
AMPLITUDE_QUANTILE = 0.75  # of |data / reference|; above the median, to ignore dead electrodes
MIN_AMPLITUDE = 0.002  # of the expected magnitude; a smaller reading is disconnected
NOISE_FLOOR_QUANTILE = 0.25  # of the readings' absolute noise
MAX_RATIO_WEIGHT_DROP = 0.5  # a larger drop under the estimated noise floor causes recalibration


@dataclass(frozen=True, eq=False)
class ScreenedData:
    """Validated difference data.

    Attributes:
        problem: The linear model of the readings that are used.
        changes: Their repaired changes, of shape (frames, used readings). Lost frames are NaN.
        sample_indices: Representative frames that are not lost, including the largest change.
        deformation_power: The mean square of the change that was removed as a deformation.
        reference_frames: The values of the reference, of shape (frames, all readings).
        log: What was excluded or changed.
    """

    problem: LinearProblem
    changes: np.ndarray
    sample_indices: np.ndarray
    deformation_power: float
    reference_frames: np.ndarray
    log: ScreeningLog


def screen_recording(
    model: ForwardModel, data: Recording, reference: Recording | None, dropped_electrodes: list[int]
) -> ScreenedData:
    """Validate `data` against a `reference` that is aligned to it, and exclude faulty readings.

    Without a reference, the homogeneous model is fitted to the data and serves as one.

    Raises:
        UsageError: If no conductivity explains the data, or if they do not determine one.
    """
    log = ScreeningLog(data, dropped_electrodes=list(dropped_electrodes))
    validation.check_ring_closure(data.patterns)
    is_used = data.patterns.incidence[:, np.array(dropped_electrodes, int) - 1].sum(1) == 0
    if reference is not None:
        is_used &= _find_referenced_readings(reference, is_used, log)
    validation.check_identifiability(data.patterns[is_used])
    values = _correct_polarity(data, model, is_used, log)
    if reference is None:
        reference_frames = _simulate_reference(model, values, is_used, log)[None]
    else:
        reference_frames = _correct_polarity(reference, model, is_used, log)
    is_significant = is_used & (np.abs(model.homogeneous) > 2 * NEAR_ZERO_FRACTION * model.envelope)
    mean_reference = average_valid_frames(reference_frames, data.patterns, is_significant)
    sample = sample_frames(values)
    if np.isnan(sample).any():
        sample = np.where(np.isnan(sample), average_frames(values), sample)

    problem = LinearProblem.from_reference(model, mean_reference, is_used)
    if log.has_model_signs:  # the model's sign is unreliable for readings near zero
        is_near_zero = ~problem.calibration.is_significant[is_used]
        problem = problem.exclude_readings(np.flatnonzero(is_near_zero))
    problem = _exclude_dead_readings(problem, np.median(sample, axis=0), log)
    _check_electrode_spacing(problem, log)
    check_alternative_orders(problem, sample)
    problem = _exclude_persistent_faults(problem, _select_best_frames(problem, sample), log)
    changes = problem.compute_changes(values)
    repair_frames(problem, changes, log)
    if (
        reference is data
    ):  # the mean must include the repaired readings, and exclude the faulty ones
        changes -= changes.mean(0, where=np.isfinite(changes[:, :1]))
    powers = sum_squares(changes)
    peak_index = np.nanargmax(powers)
    sample_indices = np.union1d(sample_frames(np.flatnonzero(np.isfinite(powers))), peak_index)
    deformation_power = remove_deformation(problem, changes, sample_indices, log)
    if not deformation_power:
        dominant_change = _compute_dominant_change(problem, changes[sample_indices])
        check_drive_order(problem, dominant_change)
        validation.check_protocol_support(problem, dominant_change, log)
    return ScreenedData(problem, changes, sample_indices, deformation_power, reference_frames, log)


def accept_recording(model: ForwardModel, data: Recording, reference: Recording) -> ScreenedData:
    """Calibrate one complete frame against a one-frame `reference`, without validating it."""
    is_used = np.ones(len(data.patterns), bool)
    problem = LinearProblem.from_reference(model, reference.values[0], is_used)
    changes = problem.compute_changes(data.values)
    return ScreenedData(problem, changes, np.arange(1), 0, reference.values, ScreeningLog(data))


def _compute_dominant_change(problem: LinearProblem, changes: np.ndarray) -> np.ndarray:
    """Return the largest frame of the weighted rank-1 approximation, which has less noise."""
    weighted = changes / problem.fit_noise(changes).svd.noise_profile
    scores = np.linalg.svd(weighted, full_matrices=False).U[:, 0]
    return scores[np.abs(scores).argmax()] * scores @ changes


def _find_referenced_readings(
    reference: Recording, is_used: np.ndarray, log: ScreeningLog
) -> np.ndarray:
    """Return the mask of the readings that the reference has, and log the others."""
    is_present = np.isfinite(reference.values).any(0)
    missing = np.flatnonzero(is_used & ~is_present)
    if len(missing) > is_used.sum() / 2:
        raise UsageError(
            f"the reference lacks {len(missing)} of the data's readings, such as "
            f"{reference.patterns.describe_reading(missing[0])}: check that both have one protocol"
        )
    log.add_faults(_make_reading_faults(~is_present[is_used]), is_used, "not in the reference")
    return is_present


def _simulate_reference(
    model: ForwardModel, values: np.ndarray, is_used: np.ndarray, log: ScreeningLog
) -> np.ndarray:
    """Fit the gain of the homogeneous model, and its contact impedances, to the mean frame."""
    mean = average_frames(sample_frames(values))
    calibration = calibrate_gains(model, mean, is_used, noise_floor=0)
    log.warnings.append(
        f"the reference is a simulated homogeneous domain with a fitted gain of "
        f"{calibration.global_gain:.3g}, so errors of the channel gains and of the geometry appear "
        "in the image"
    )
    contact_voltages = mean - calibration.bulk_reference
    return calibration.global_gain * model.homogeneous + contact_voltages


def _correct_polarity(
    recording: Recording, model: ForwardModel, is_used: np.ndarray, log: ScreeningLog
) -> np.ndarray:
    """Return the values in the model's sign convention. No conductivity inverts most signs."""
    values = recording.values
    mean, homogeneous = average_frames(sample_frames(values))[is_used], model.homogeneous[is_used]
    if not mean.any():
        raise UsageError(f"{recording.name} holds only zeros")
    if not have_same_sign(mean * homogeneous) and have_same_sign(values):
        log.has_model_signs = True
        return np.abs(values) * np.sign(model.homogeneous)
    return -values if fit_gain(mean, homogeneous) < 0 else values


def _exclude_dead_readings(
    problem: LinearProblem, median_frame: np.ndarray, log: ScreeningLog
) -> LinearProblem:
    """Exclude readings without signal, which the residual misses if both files have them."""
    calibration, patterns, is_used = problem.calibration, problem.patterns, problem.is_used
    reference, data = calibration.reference[is_used], median_frame[is_used]
    expected = (calibration.expected_gains * calibration.homogeneous)[is_used]
    is_nonzero = (reference != 0) & (data != 0)
    ratios = np.abs(data[is_nonzero] / reference[is_nonzero])
    ratio = compute_weighted_quantile(ratios, np.abs(expected[is_nonzero]), AMPLITUDE_QUANTILE)
    validation.check_amplitude_ratio(ratio, data, reference)

    is_significant = calibration.is_significant[is_used]
    reference_amplitudes, data_amplitudes = np.ones((2, len(reference)))
    np.divide(reference, expected, out=reference_amplitudes, where=is_significant)
    np.divide(data, ratio * reference, out=data_amplitudes, where=is_significant & (reference != 0))
    amplitudes = np.minimum(np.abs(reference_amplitudes), np.abs(data_amplitudes))
    (is_dead,) = find_dead_electrodes(amplitudes[None], patterns, is_significant)
    if is_dead.sum() > patterns.electrode_count / 2:
        raise UsageError(f"{is_dead.sum()} of {len(is_dead)} electrodes have almost no signal")
    faults = [make_electrode_fault(patterns, index) for index in np.flatnonzero(is_dead).tolist()]
    is_on_dead_electrode = patterns.incidence[:, is_dead].any(1)
    faults += _make_reading_faults((amplitudes < MIN_AMPLITUDE) & ~is_on_dead_electrode)
    problem = _exclude_faults(problem, faults, "almost no signal", log)
    return LinearProblem.from_reference(problem.model, calibration.reference, problem.is_used)


def _check_electrode_spacing(problem: LinearProblem, log: ScreeningLog) -> None:
    """Reject a belt gap. With explicit positions only warn, since inclusions can mimic a gap."""
    if gap := describe_belt_gap(problem):
        if not problem.model.has_explicit_positions:
            raise UsageError(f"{gap}. Give their positions with --electrode-positions")
        log.warnings.append(gap)


def _exclude_persistent_faults(
    problem: LinearProblem, sample: np.ndarray, log: ScreeningLog
) -> LinearProblem:
    """Exclude the faults that all frames of `sample` share."""
    faults = _search_faults(problem, sample)
    reduced = problem.exclude_readings(collect_readings(faults))
    validation.check_residual(reduced, sample)

    # Noise corrupts the ratios of small readings, which would then be taken for faults.
    relative_noise = reduced.fit_noise(reduced.compute_changes(sample)).noise_std
    absolute_noise = relative_noise * reduced.calibration.measured_scales[reduced.is_used]
    noise_floor = float(np.quantile(absolute_noise, NOISE_FLOOR_QUANTILE))
    recalibrated = LinearProblem.from_reference(
        problem.model, problem.calibration.reference, problem.is_used, noise_floor
    )
    weight_drops = problem.calibration.ratio_weights - recalibrated.calibration.ratio_weights
    if weight_drops.max() > MAX_RATIO_WEIGHT_DROP:
        problem, faults = recalibrated, _search_faults(recalibrated, sample)

    for _ in range(MAX_FAULT_SEARCHES):  # a large fault masks smaller ones
        if not faults:
            break
        problem = _exclude_faults(problem, faults, "inconsistent with the other readings", log)
        faults = _search_faults(problem, sample)
    return problem


def _exclude_faults(
    problem: LinearProblem, faults: Sequence[Fault], reason: str, log: ScreeningLog
) -> LinearProblem:
    log.add_faults(faults, problem.is_used, reason)
    problem = problem.exclude_readings(collect_readings(faults))
    validation.check_identifiability(problem.patterns)
    return problem


def _select_best_frames(problem: LinearProblem, sample: np.ndarray) -> np.ndarray:
    """Select the half with the smaller residuals, which has only the persistent faults."""
    fit = DeletionFit.from_changes(problem.uniform_svd, problem.compute_changes(sample))
    return sample[fit.variances <= np.median(fit.variances)]


def _search_faults(problem: LinearProblem, sample: np.ndarray) -> tuple[Fault, ...]:
    changes = problem.compute_changes(sample)
    fit = DeletionFit.from_changes(problem.fit_noise(changes).svd, changes)
    return find_faults(fit, problem.patterns)


def _make_reading_faults(is_faulty: np.ndarray) -> list[Fault]:
    return [Fault("reading", index) for index in np.argwhere(is_faulty)]
