"""Statistics of readings that are insensitive to a few outliers, and the sampling of frames."""

import numpy as np

MAX_OPPOSITE_SIGN_FRACTION = 0.02
PHASE_WEIGHT_QUANTILE = 0.9  # of the magnitudes; larger values get no more weight
FRAME_SAMPLE_SIZE = 24
GOLDEN_RATIO = (1 + 5**0.5) / 2


def compute_misfit(measured: np.ndarray, predicted: np.ndarray) -> float:
    """Return 2 ‖m − g p‖₁ / (‖m‖₁ + ‖g p‖₁), where g is the gain of `fit_gain`."""
    fitted = fit_gain(measured, predicted) * predicted
    mean_norm = (np.abs(measured).sum() + np.abs(fitted).sum()) / 2
    return float(np.abs(measured - fitted).sum() / mean_norm) if mean_norm else np.inf


def fit_gain(measured: np.ndarray, predicted: np.ndarray) -> float:
    """Return the g that minimises ‖measured − g · predicted‖₁."""
    is_nonzero = predicted != 0
    ratios = measured[is_nonzero] / predicted[is_nonzero]
    return compute_weighted_quantile(ratios, np.abs(predicted[is_nonzero]), 0.5)


def compute_weighted_quantile(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """Return the weighted quantile, or 0 if all weights are zero."""
    if not weights.any():
        return 0
    # np.quantile has the same result, but takes ten times as long on so few values.
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative, quantile * cumulative[-1])]])


def have_same_sign(values: np.ndarray) -> bool:
    """Test whether at most `MAX_OPPOSITE_SIGN_FRACTION` of the values have the rarer sign."""
    positive_count, negative_count = np.count_nonzero(values > 0), np.count_nonzero(values < 0)
    max_count = MAX_OPPOSITE_SIGN_FRACTION * (positive_count + negative_count)
    return bool(min(positive_count, negative_count) <= max_count)


def estimate_phase(values: np.ndarray) -> float:
    """Return the common phase of complex values of either sign, from −π/2 to π/2."""
    values = values[np.isfinite(values)]
    if not values.size:
        return 0
    magnitudes = np.abs(values)
    weights = magnitudes.clip(max=np.quantile(magnitudes, PHASE_WEIGHT_QUANTILE)) ** 2
    return float(np.angle(weights @ np.exp(2j * np.angle(values))) / 2)  # doubling removes signs


def average_frames(frames: np.ndarray) -> np.ndarray:
    """Average each reading over the frames in which it is finite. Without any, the mean is 0."""
    return np.nansum(frames, axis=0) / np.isfinite(frames).sum(0).clip(min=1)


def sample_frames(frames: np.ndarray) -> np.ndarray:
    """Select frames by a golden-ratio sequence, which avoids aliasing with periodic signals."""
    if len(frames) <= FRAME_SAMPLE_SIZE:
        return frames
    fractions = np.arange(FRAME_SAMPLE_SIZE) * GOLDEN_RATIO % 1
    return frames[(fractions * len(frames)).astype(int)]
