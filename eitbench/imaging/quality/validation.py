"""Checks that reject data which no conductivity explains, or which do not determine one."""

import numpy as np

from eitbench.errors import UsageError
from eitbench.imaging.model.linear_problem import PLAUSIBLE_ALPHA, LinearProblem
from eitbench.imaging.quality.channel_order import ORDER_HINT, has_correlated_residual
from eitbench.imaging.quality.report import ScreeningLog
from eitbench.imaging.recording import Patterns
from eitbench.imaging.robust_statistics import compute_misfit, fit_gain

PATTERN_TOLERANCE = 1e-5
MAX_AMPLITUDE_RATIO = 5  # between the data and the reference, in either direction
# An ellipse of 1 × 0.65 that is modelled as a disk has 0.44; shuffled values have about 0.9.
MAX_REFERENCE_MISFIT = 0.7
# Of the change, and of the deviation from the model. Unrelated values have about 1.
MAX_RECIPROCITY_ERROR = 0.25
MAX_SUPPORTING_RESIDUAL = 0.6  # of the change; white noise has about 0.8
MAX_ASYMMETRY = 0.3  # of the reference; unrelated values have about 1
MAX_UNEXPLAINED_FRACTION = 0.25  # of the mean magnitude of the readings
MAX_PROPORTIONAL_MISFIT = 0.5  # between data and a reference that differ only in their unit
MAX_DIFFERENCE_GAIN = 0.5  # of differences from a baseline, relative to that baseline

DIFFERENCES_HINT = (
    "The values may be differences, from which a baseline is already subtracted: "
    "give the raw readings, or add the reference to them"
)


def check_identifiability(patterns: Patterns) -> None:
    """Reject too few readings, and patterns that a half turn or a reflection leaves invariant."""
    count = patterns.electrode_count
    if len(patterns) < count:
        raise UsageError(
            f"only {len(patterns)} valid readings avoid the driven electrodes, which is too few "
            f"for an image: expected at least {count}"
        )
    identity = np.arange(count)
    reflections = [np.roll(identity[::-1], shift) for shift in range(count)]
    for permutation in np.roll(identity, count // 2), *reflections:
        drive_parities = _compute_parities(patterns.drives, permutation)[patterns.drive_indices]
        channel_parities = _compute_parities(patterns.channels, permutation)
        if (drive_parities * channel_parities[patterns.channel_indices] == 1).all():
            raise UsageError(
                "this pattern cannot tell a point from its mirror image, as when drives and "
                "channels are both opposite pairs: measure between neighbouring electrodes too"
            )


def check_ring_closure(patterns: Patterns) -> None:
    """Reject an electrode count above that at which the channels wrap around to electrode 1."""
    last, count = int(patterns.quadrupoles.max()), patterns.electrode_count
    channel_pairs = np.sort(patterns.quadrupoles[:, 2:])
    if last < count and (channel_pairs == (1, last)).all(1).any():
        raise UsageError(
            f"the data close the ring at electrode {last}, not {count}: check --electrodes"
        )


def check_amplitude_ratio(ratio: float, data: np.ndarray, reference: np.ndarray) -> None:
    """Reject `data` whose magnitude is `ratio` times that of `reference`, if that is extreme."""
    if 1 / MAX_AMPLITUDE_RATIO < ratio < MAX_AMPLITUDE_RATIO:
        return
    is_proportional = compute_misfit(data, reference) < MAX_PROPORTIONAL_MISFIT
    hint = "Check their units" if is_proportional or ratio > 1 else DIFFERENCES_HINT
    raise UsageError(f"the data are {ratio:.2g} times the size of the reference. {hint}")


def check_protocol_support(problem: LinearProblem, change: np.ndarray, log: ScreeningLog) -> None:
    """Reject a recording in which no gain-free evidence supports the stated protocol.

    Gains, three-dimensional currents and organs can put a valid reference far from the model. But
    they cancel in the relative `change`, which must then be reciprocal or fit a conductivity.
    """
    pairs, calibration = problem.reciprocal_pairs, problem.calibration
    uniform = problem.jacobian[:, -1]  # a uniform change is the same in any order
    local = change - uniform * (change @ uniform) / (uniform @ uniform)
    reciprocity_error = pairs.compute_error(local * calibration.scales[problem.is_used])
    if reciprocity_error is not None and reciprocity_error < MAX_RECIPROCITY_ERROR:
        return
    if _has_reciprocal_structure(problem, change):
        return
    if has_correlated_residual(problem, local):
        message = "no conductivity explains the change, and its residual is too smooth to be noise"
        if reciprocity_error is not None:
            raise UsageError(
                f"{message}. It also violates reciprocity by {reciprocity_error:.0%}: check the "
                f"order of the drives and of their values. {ORDER_HINT}"
            )
        log.warnings.append(f"{message}: check the order of the drives and of their values")
    if problem.reference_misfit <= MAX_REFERENCE_MISFIT:
        return
    svd = problem.fit_noise(change[None]).svd
    residual = np.linalg.norm(
        svd.compute_residuals(local[None], PLAUSIBLE_ALPHA) / svd.noise_profile
    )
    residual /= np.linalg.norm(local / svd.noise_profile) or 1
    asymmetry = pairs.compute_asymmetry(calibration.reference[problem.is_used])
    if residual > MAX_SUPPORTING_RESIDUAL and (asymmetry is None or asymmetry > MAX_ASYMMETRY):
        raise UsageError(
            f"the reference misses the model by {problem.reference_misfit:.0%}, reciprocity does "
            f"not confirm it, and {residual:.0%} of the change fits no conductivity. Check the "
            "protocol, the number of electrodes and the order of the values"
        )


def check_residual(problem: LinearProblem, values: np.ndarray) -> None:
    """Reject frames whose median unexplained fraction exceeds `MAX_UNEXPLAINED_FRACTION`."""
    data, reference = values[0, problem.is_used], problem.calibration.reference[problem.is_used]
    data, reference = np.abs(data), np.abs(reference)
    gain = fit_gain(data, reference)
    if gain < MAX_DIFFERENCE_GAIN and compute_misfit(data, reference) > MAX_PROPORTIONAL_MISFIT:
        raise UsageError(
            f"the data are about {gain:.0%} of the reference, and not proportional to it. "
            f"{DIFFERENCES_HINT}. Otherwise, check their order"
        )
    changes = problem.compute_changes(values)
    unexplained = float(np.median(problem.compute_unexplained_fractions(changes)))
    if unexplained <= MAX_UNEXPLAINED_FRACTION:
        return
    if compute_misfit(np.sort(data), np.sort(reference)) < compute_misfit(data, reference) / 2:
        hint = f"The data seem to be in another order than the reference, or shuffled. {ORDER_HINT}"
    else:
        hint = "Check that both files have the same order, protocol, signs and currents"
    raise UsageError(
        f"no conductivity explains the data: the residual is {unexplained:.0%} of their "
        f"magnitude, expected at most {MAX_UNEXPLAINED_FRACTION:.0%}. {hint}"
    )


def _has_reciprocal_structure(problem: LinearProblem, change: np.ndarray) -> bool:
    """Test whether the data deviate from the model reciprocally, as they do on a chest.

    The gains of the drives and of the channels are removed from the log ratios first.
    """
    calibration, is_used, patterns = problem.calibration, problem.is_used, problem.patterns
    homogeneous, gains = calibration.homogeneous[is_used], calibration.expected_gains[is_used]
    difference = change * (calibration.gains * calibration.scales)[is_used]
    data, floor = (
        (calibration.reference[is_used] + difference) / gains,
        calibration.thresholds[is_used],
    )
    log_ratios = np.log(np.hypot(data, floor) / np.hypot(homogeneous, floor))
    for groups in patterns.drive_indices, patterns.channel_indices:
        log_ratios -= (np.bincount(groups, log_ratios) / np.bincount(groups))[groups]
    error = problem.reciprocal_pairs.compute_error(log_ratios * homogeneous)
    return error is not None and error < MAX_RECIPROCITY_ERROR


def _compute_parities(patterns: np.ndarray, permutation: np.ndarray) -> np.ndarray:
    """Return 1 for each row that `permutation` preserves, −1 if it negates the row, or else 0."""
    permuted = patterns[:, permutation]
    is_even = np.abs(permuted - patterns).max(1) < PATTERN_TOLERANCE
    is_odd = np.abs(permuted + patterns).max(1) < PATTERN_TOLERANCE
    return np.select([is_even, is_odd], [1, -1])
