"""The formulas of the metrics.

Listing commands import this module, so the formulas import torch and scikit-image only when called.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from eitbench.runtime.tensors import accept_numpy

if TYPE_CHECKING:
    from torch import Tensor

ANOMALY_THRESHOLD = 0.01  # of |σ − 1|, above which a pixel belongs to an anomaly
MIN_DENOMINATOR = 1e-30
MIN_CONTRAST_CONDUCTIVITY = -0.5  # keeps (σ − 1) / (σ + 1) away from its pole at −1
SSIM_DATA_RANGE = 2  # scikit-image's default for floats before its version 0.20
# The official score of KTC2023: the Gaussian window, in pixels, and the two constants of SSIM.
KTC_WINDOW_SIGMA, KTC_WINDOW_RADIUS = 80, 160
KTC_C1, KTC_C2 = 1e-4, 9e-4
WATER, RESISTIVE, CONDUCTIVE = range(3)  # class labels


@dataclass(frozen=True)
class Comparison:
    """The input of a metric: a batch of predictions and their ground truth.

    Attributes:
        prediction: Images, class labels or normalised matrices, (batch, rows, columns).
        truth: The ground truth, of the same shape.
        region: The pixels in the domain or the measurable readings, (rows, columns). Both
            `prediction` and `truth` are zero elsewhere.
        observed_mask: For matrices, the readings that the method was given, (batch, rows, columns).
        draws: For a posterior, the draws whose mean is `prediction`, (batch, draws, rows, columns).
    """

    prediction: Tensor
    truth: Tensor
    region: Tensor
    observed_mask: Tensor | None = None
    draws: Tensor | None = None


@accept_numpy
def relative_error(answer: Tensor, truth: Tensor, where: Tensor | None = None) -> Tensor:
    """Compute the relative L2 error ‖answer − truth‖₂ / ‖truth‖₂ of each sample.

    Args:
        answer: The predictions, (batch, …), as a tensor or a NumPy array.
        truth: The ground truth, of the same shape.
        where: A boolean mask that broadcasts to that shape. Both norms are taken over the entries
            at which it is true. None selects all entries.

    Returns:
        The errors, (batch,).

    Example:
        >>> eitbench.relative_error(torch.tensor([[3.0, 5.0]]), torch.tensor([[3.0, 4.0]]))
        tensor([0.2000])
    """
    error = answer - truth
    if where is not None:
        error, truth = error * where, truth * where
    return error.flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1).clamp(min=MIN_DENOMINATOR)


@accept_numpy
def weighted_l2(images: Tensor, truth: Tensor) -> Tensor:
    """Compute (MSE over the anomalies + MSE over the background) / 2 for each sample.

    The domain is the set of pixels with truth > 0. In it, the anomalies are the pixels with
    |truth − 1| > 0.01, and the background is the rest. The MSE over an empty set is zero.

    Args:
        images: The predicted conductivities, (batch, rows, columns), as a tensor or a NumPy array.
        truth: The true conductivities relative to the background, of the same shape.

    Returns:
        The errors, (batch,).

    Example:
        >>> eitbench.weighted_l2(torch.ones(1, 2, 2), torch.tensor([[[1.0, 1.0], [1.0, 3.0]]]))
        tensor([2.])
    """
    squared_error = (images - truth) ** 2

    def average_over(region: Tensor) -> Tensor:
        return (squared_error * region).sum((1, 2)) / region.sum((1, 2)).clamp(min=1)

    inside, is_anomaly = truth > 0, (truth - 1).abs() > ANOMALY_THRESHOLD
    return (average_over(inside & is_anomaly) + average_over(inside & ~is_anomaly)) / 2


@accept_numpy
def crps(draws: Tensor, truth: Tensor) -> Tensor:
    """Compute the continuous ranked probability score of posterior draws at each entry.

    For m draws xᵢ and the truth y, CRPS = Σᵢ |xᵢ − y| / m − Σᵢ Σⱼ |xᵢ − xⱼ| / (2 m (m − 1)). This
    is the fair estimator, whose expectation is the same for all m > 1. For m = 1 it is |x₁ − y|.

    Args:
        draws: The draws, (batch, m, …), as a tensor or a NumPy array.
        truth: The ground truth, (batch, …).

    Returns:
        The scores in the units of `truth`, (batch, …). Lower is better.

    Example:
        >>> eitbench.crps(torch.tensor([[1.0, 3.0]]), torch.tensor([4.0]))
        tensor([1.])
    """
    import torch

    draw_count = draws.shape[1]
    mean_error = (draws - truth[:, None]).abs().mean(1)
    if draw_count == 1:
        return mean_error
    # The k-th smallest draw exceeds k draws and is exceeded by m − 1 − k, so the sum over pairs
    # is a weighted sum of the sorted draws.
    ranks = torch.arange(draw_count, dtype=draws.dtype, device=draws.device)
    rank_weights = 2 * ranks - (draw_count - 1)
    pair_distances = (draws.movedim(1, -1).sort().values * rank_weights).sum(-1)
    return mean_error - pair_distances / (draw_count * (draw_count - 1))


def compute_contrast_error(images: Tensor, truth: Tensor) -> Tensor:
    """Return the relative error of (σ − 1) / (σ + 1), in which σ and 1 / σ count equally."""

    def to_contrast(conductivity: Tensor) -> Tensor:
        return 1 - 2 / (conductivity.clamp(min=MIN_CONTRAST_CONDUCTIVITY) + 1)

    return relative_error(to_contrast(images), to_contrast(truth), truth > 0)


def compute_mae(batch: Comparison) -> Tensor:
    """Return the mean absolute error over the region."""
    return (batch.prediction - batch.truth).abs().sum((1, 2)) / batch.region.sum()


def compute_mean_crps(batch: Comparison) -> Tensor:
    """Return the mean CRPS over the region, which is the MAE for a point estimate."""
    import torch

    if batch.draws is None:
        return compute_mae(batch)
    # One sample at a time, since sorting takes several times the memory of the draws.
    samples = zip(batch.draws.split(1), batch.truth.split(1), strict=True)
    sums = [crps(draws.double(), truth).sum() for draws, truth in samples]
    return torch.stack(sums).clamp(min=0) / batch.region.sum()


def compute_variance_and_error(batch: Comparison) -> Tensor | None:
    """Return the expected and the actual squared error of the posterior mean, as (batch, 2)."""
    import torch

    if batch.draws is None or (draw_count := batch.draws.shape[1]) == 1:
        return None
    predicted = (draw_count + 1) / draw_count * batch.draws.var(1).sum((1, 2))
    actual = (batch.prediction - batch.truth).square().sum((1, 2))
    return torch.stack([predicted, actual], dim=1)


def pool_spread_ratios(rows: list[list[float]]) -> list[float]:
    """Linearise sqrt(mean variance / mean error) in each sample (the delta method).

    The values have the pooled ratio as their mean, and give its confidence interval.
    """
    mean_variance, mean_error = (
        max(fmean(column), MIN_DENOMINATOR) for column in zip(*rows, strict=True)
    )
    ratio = math.sqrt(mean_variance / mean_error)
    influences = [(variance / mean_variance - error / mean_error) / 2 for variance, error in rows]
    offset = fmean(influences)  # nonzero only if a whole column is zero
    return [ratio * (1 + influence - offset) for influence in influences]


def compute_ssim(batch: Comparison) -> Tensor:
    """Return the structural similarity of each image, by scikit-image."""
    from skimage.metrics import structural_similarity

    pairs = zip(batch.prediction.numpy(), batch.truth.numpy(), strict=True)
    scores = [structural_similarity(*pair, data_range=SSIM_DATA_RANGE) for pair in pairs]
    return batch.truth.new_tensor(scores)


def compute_ktc_score(batch: Comparison) -> Tensor:
    """Return the mean SSIM of the resistive and the conductive class, each as a binary image."""
    import torch

    pixels = torch.arange(batch.truth.shape[1], dtype=torch.float64)
    distance = (pixels[:, None] - pixels).abs()
    window = (-(distance**2) / (2 * KTC_WINDOW_SIGMA**2)).exp()
    window = window.where(distance <= KTC_WINDOW_RADIUS, 0)
    window /= window.sum(1, keepdim=True)

    def compute_local_mean(binary_images: Tensor) -> Tensor:
        return window @ binary_images.double() @ window.T

    def compute_class_ssim(label: int) -> Tensor:
        x, y = batch.prediction == label, batch.truth == label
        mean_x, mean_y = compute_local_mean(x), compute_local_mean(y)
        variances = mean_x - mean_x**2 + mean_y - mean_y**2  # x² = x for a binary image
        covariance = compute_local_mean(x & y) - mean_x * mean_y
        luminance = (2 * mean_x * mean_y + KTC_C1) / (mean_x**2 + mean_y**2 + KTC_C1)
        structure = (2 * covariance + KTC_C2) / (variances + KTC_C2)
        return (luminance * structure).mean((1, 2))

    return (compute_class_ssim(RESISTIVE) + compute_class_ssim(CONDUCTIVE)) / 2


def compute_hidden_error(batch: Comparison) -> Tensor | None:
    """Return the relative error over the unobserved readings, or None if there are none."""
    assert batch.observed_mask is not None
    return compute_region_error(batch, batch.region & ~batch.observed_mask)


def compute_block_error(batch: Comparison) -> Tensor | None:
    """Return the relative error over the upper right quarter of the matrix."""
    receiver_count, source_count = batch.region.shape
    upper_right = batch.region.clone()
    upper_right[receiver_count // 2 :, :] = False
    upper_right[:, : source_count // 2] = False
    return compute_region_error(batch, upper_right)


def compute_region_error(batch: Comparison, region: Tensor) -> Tensor | None:
    """Return the relative error over `region`, or None if it is empty."""
    return relative_error(batch.prediction, batch.truth, region) if region.any() else None
