"""Estimation of the measurement noise and of the modelling error."""

import numpy as np

from eitbench.imaging.model.linear_problem import LinearProblem
from eitbench.imaging.quality.faults import DeletionFit
from eitbench.imaging.robust_statistics import sample_frames
from eitbench.toolkit.classical.ridge_svd import NoiseFit, RidgeSVD

# The modelling error is a fraction of the power of the change, and grows with the reference misfit.
MIN_MODEL_ERROR, MAX_MODEL_ERROR = 0.05, 0.5
MODEL_ERROR_SLOPE = 2  # per unit of log-misfit variance
MODEL_ERROR_SLOPE_WITH_CONTACTS = 10  # per unit of the misfit that fitted contacts leave

NOISY_CHANNEL_RATIO = 1.8  # a channel with this multiple of the median residual is down-weighted
REWEIGHTING_ITERATIONS = 2  # in the first, a noisy channel's residual leaks into the others
NORMAL_MAD = 0.6745  # the median absolute deviation of a standard normal distribution
PRIOR_FRAME_COUNT = 4  # the weight of the pooled variance in each reading's estimate


def estimate_noise(problem: LinearProblem, changes: np.ndarray) -> NoiseFit:
    """Fit the noise, including the reciprocity error, with a separate level for noisy channels."""
    fit, channels = problem.fit_noise(changes), problem.patterns.channel_indices
    for _ in range(REWEIGHTING_ITERATIONS):
        profile = fit.svd.noise_profile
        squares = np.square(fit.svd.compute_residuals(changes, fit.alpha) / profile).mean(0)
        channel_rms = np.sqrt(np.bincount(channels, squares) / np.bincount(channels))
        ratios = channel_rms / (np.median(channel_rms) or 1)
        if ratios.max() < NOISY_CHANNEL_RATIO:
            break
        profile = profile * np.where(ratios < NOISY_CHANNEL_RATIO, 1, ratios)[channels]
        fit = NoiseFit(problem.decompose_matrix(problem.jacobian, profile), changes)
    return fit


def estimate_reference_noise(
    problem: LinearProblem, reference_frames: np.ndarray, svd: RidgeSVD
) -> np.ndarray | float:
    """Estimate each reading's noise from the variation that no conductivity change explains."""
    changes = problem.compute_changes(sample_frames(reference_frames))
    changes = changes[np.isfinite(changes).all(1)]
    if (frame_count := len(changes)) < 2:
        return 0
    fit = DeletionFit.from_changes(svd, changes - np.median(changes, axis=0))
    variances = (np.median(np.abs(fit.residuals), axis=0) / NORMAL_MAD) ** 2 / fit.precisions
    pooled = frame_count * variances + PRIOR_FRAME_COUNT * variances.mean()
    return np.sqrt(pooled / (frame_count + PRIOR_FRAME_COUNT)) * svd.noise_profile


def estimate_model_error(problem: LinearProblem) -> float:
    """Estimate the modelling error from the reciprocal part of the reference misfit.

    A wrong outline or an inhomogeneous reference affects both readings of a reciprocal pair
    equally, whereas channel gains do not.
    """
    calibration, is_used = problem.calibration, problem.is_used
    if problem.contact_jacobian.size:
        error = MIN_MODEL_ERROR + MODEL_ERROR_SLOPE_WITH_CONTACTS * problem.reference_misfit
        return min(error, MAX_MODEL_ERROR)
    predicted = calibration.homogeneous[is_used]
    measured = predicted * calibration.gains[is_used] / calibration.global_gain
    threshold = np.median(calibration.thresholds[is_used])

    def compute_log_misfits(measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        log_ratios = np.log(np.hypot(measured, threshold) / np.hypot(predicted, threshold))
        return log_ratios - log_ratios.mean()

    if len(pairs := problem.reciprocal_pairs):
        direct, reciprocal = map(
            compute_log_misfits, pairs.split_values(measured), pairs.split_values(predicted)
        )
    else:
        direct = reciprocal = compute_log_misfits(measured, predicted)
    covariance = max(float((direct * reciprocal).mean()), 0)
    return min(MIN_MODEL_ERROR + MODEL_ERROR_SLOPE * covariance, MAX_MODEL_ERROR)
