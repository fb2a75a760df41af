"""The table of metrics, from which scoring, result files, rankings and the site are derived."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from eitbench.metrics import formulas

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Metric:
    """The definition of one metric.

    Attributes:
        name: Its key in result files and on the command line.
        label: Its column heading.
        description: Its definition in one line, for the site and the manual.
        answer: The type of answer that it scores: "image", "classes" or "completed".
        formula: Returns a value for each sample, or None where the metric is undefined. A metric
            without a formula is never reported, and serves only as a `loss`.
        higher_is_better: Whether it is maximised.
        ideal: The best value of a metric that is neither minimised nor maximised.
        is_posterior_metric: Whether tables show it only if one of their rows is a posterior.
        range: The bounds of a per-sample value.
        loss: The function of (images, truth) that `TrainingSet.error` evaluates. Only a metric
            with a loss can rank a task.
        pool_rows: For a metric that is not a mean over samples: converts the formula's rows for a
            whole split to per-sample values whose mean is the metric.
    """

    name: str
    label: str
    description: str
    answer: str
    formula: Callable[[formulas.Comparison], Tensor | None] | None
    higher_is_better: bool = False
    ideal: float | None = None
    is_posterior_metric: bool = False
    range: tuple[float, float] = (0, math.inf)
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    pool_rows: Callable[[list[list[float]]], list[float]] | None = None

    @property
    def sign(self) -> int:
        """The factor, 1 or −1, that turns the metric into an error to be minimised."""
        return -1 if self.higher_is_better else 1


# The order matters: a completer that ran alone is ranked by the first matrix metric that it has.
_DEFINITIONS = [
    Metric(
        "re",
        "RE",
        "relative L2 error over the pixels in the domain",
        answer="image",
        formula=lambda batch: formulas.relative_error(batch.prediction, batch.truth),
        loss=formulas.relative_error,
    ),
    Metric(
        "mae",
        "MAE",
        "mean absolute error over the pixels in the domain",
        answer="image",
        formula=formulas.compute_mae,
    ),
    Metric(
        "ssim",
        "SSIM",
        "structural similarity of the whole image",
        answer="image",
        formula=formulas.compute_ssim,
        higher_is_better=True,
        range=(-1, 1),
    ),
    Metric(
        "weighted_l2",
        "Weighted L2",
        "half the mean squared error over the anomalies, plus half that over the background",
        answer="image",
        formula=lambda batch: formulas.weighted_l2(batch.prediction, batch.truth),
        loss=formulas.weighted_l2,
    ),
    Metric(
        "crps",
        "CRPS",
        "continuous ranked probability score of a posterior's draws; for a single image, its MAE",
        answer="image",
        formula=formulas.compute_mean_crps,
        is_posterior_metric=True,
    ),
    Metric(
        "spread_ratio",
        "Spread ratio",
        "spread of a posterior's draws over the error of their mean; 1 if it is calibrated",
        answer="image",
        formula=formulas.compute_variance_and_error,
        pool_rows=formulas.pool_spread_ratios,
        range=(-math.inf, math.inf),
        ideal=1,
        is_posterior_metric=True,
    ),
    Metric(
        "contrast",
        "Contrast error",
        "relative error of (σ − 1) / (σ + 1), by which `reconstruct` tunes its method",
        answer="image",
        formula=None,
        loss=formulas.compute_contrast_error,
    ),
    Metric(
        "ktc_score",
        "KTC score",
        "the SSIM of three-class images by which KTC2023 was judged",
        answer="classes",
        formula=formulas.compute_ktc_score,
        higher_is_better=True,
        range=(-1, 1),
        loss=formulas.compute_contrast_error,  # a differentiable surrogate
    ),
    Metric(
        "hidden_re",
        "Hidden RE",
        "relative error of the normalised matrix, over the readings that were not observed",
        answer="completed",
        formula=formulas.compute_hidden_error,
    ),
    Metric(
        "completion_re",
        "Matrix RE",
        "relative error of the whole normalised matrix",
        answer="completed",
        formula=lambda batch: formulas.compute_region_error(batch, batch.region),
    ),
    Metric(
        "block_re",
        "Block RE",
        "relative error of the upper right quarter of the normalised matrix",
        answer="completed",
        formula=formulas.compute_block_error,
    ),
]
METRICS = {metric.name: metric for metric in _DEFINITIONS}


def list_metrics(answer_type: str) -> list[Metric]:
    """List the metrics that are reported for the answer type `answer_type`, such as "image"."""
    return [
        metric for metric in METRICS.values() if metric.answer == answer_type and metric.formula
    ]
