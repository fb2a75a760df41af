"""Detection of a gap in the electrode belt that the geometry options do not describe."""

import numpy as np
from scipy.optimize import least_squares

from eitbench.imaging.analytic_disk import compute_disk_readings
from eitbench.imaging.model.linear_problem import LinearProblem

MIN_GAP_RATIO = 1.5  # of a belt gap's width to that of its neighbours
MIN_RELATIVE_PROMINENCE = 4  # of a belt gap, against the median prominence of all gaps
MAX_REMAINING_MISFIT = 0.5  # the fraction of the misfit that the fitted gaps may leave
# An insulator at the boundary also widens one gap, but narrows its neighbours by more than this
# fraction of its prominence.
MAX_NEIGHBOUR_NARROWING = 0.15
PRIOR_WEIGHT = 0.05  # regularises the gaps that the readings do not determine
MIN_MISFIT = 0.01  # a belt gap always causes more
MAX_LOG_STRETCH = 3


def describe_belt_gap(problem: LinearProblem) -> str | None:
    """Fit the electrode spacings to the reference, and describe a gap if one stands out.

    A wrong outline changes all spacings smoothly, which normalised data tolerate. A belt gap
    changes a single spacing.
    """
    calibration, positions = problem.calibration, problem.model.arc_positions
    is_informative = problem.is_used & (calibration.ratio_weights == 1)
    if is_informative.sum() < 2 * len(positions):
        return None
    patterns = problem.model.patterns[is_informative]
    ring_order = np.argsort(positions % (2 * np.pi))
    stated_gaps = np.diff(positions[ring_order], append=positions[ring_order[0]]) % (2 * np.pi)

    def compress_readings(readings: np.ndarray) -> np.ndarray:
        return np.arcsinh(readings / calibration.thresholds[is_informative])

    def predict_readings(log_stretches: np.ndarray) -> np.ndarray:
        gaps = stated_gaps * np.exp(log_stretches)
        angles = np.empty(len(positions))
        angles[ring_order] = 2 * np.pi * (gaps.cumsum() - gaps) / gaps.sum()
        return compress_readings(compute_disk_readings(patterns, angles))

    unstretched, homogeneous = np.zeros(len(positions)), calibration.homogeneous[is_informative]
    reference = calibration.reference[is_informative] / calibration.global_gain
    deviation = compress_readings(reference) - compress_readings(homogeneous)
    target, signs = predict_readings(unstretched) + deviation, np.sign(homogeneous)

    def compute_residuals(log_stretches: np.ndarray) -> np.ndarray:
        log_ratios = signs * (predict_readings(log_stretches) - target)
        return np.concatenate([log_ratios - log_ratios.mean(), PRIOR_WEIGHT * log_stretches])

    initial_misfit = np.abs(compute_residuals(unstretched)).mean()
    if initial_misfit < MIN_MISFIT:
        return None
    bounds = -MAX_LOG_STRETCH, MAX_LOG_STRETCH
    fit = least_squares(compute_residuals, unstretched, bounds=bounds, ftol=1e-3, max_nfev=12)
    neighbour_means = (np.roll(fit.x, 1) + np.roll(fit.x, -1)) / 2
    second_neighbour_means = (np.roll(fit.x, 2) + np.roll(fit.x, -2)) / 2
    prominences = fit.x - neighbour_means
    widest = int(prominences.argmax())
    prominence = prominences[widest]
    narrowing = second_neighbour_means[widest] - neighbour_means[widest]
    if (
        prominence < np.log(MIN_GAP_RATIO)
        or prominence < MIN_RELATIVE_PROMINENCE * np.median(np.abs(prominences))
        or np.abs(fit.fun).mean() > MAX_REMAINING_MISFIT * initial_misfit
        or narrowing > MAX_NEIGHBOUR_NARROWING * prominence
    ):
        return None
    first, second = sorted(ring_order.take([widest, widest + 1], mode="wrap") + 1)
    return (
        f"the reference shows another spacing of the electrodes: {first} and {second} seem "
        f"{np.exp(prominence):.1f} times as far apart as stated, as at a belt's gap"
    )
