"""Confidence intervals, paired tests and ranks that account for both test samples and seeds.

All use Student's t distribution with the Welch–Satterthwaite degrees of freedom. The variance over
samples and the variance over seeds are added as if independent. That counts their interaction
twice, so the intervals are conservative.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import stdev
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

SIGNIFICANCE_LEVEL = 0.05
MIN_SAMPLE_COUNT = 10  # for an interval or a test
MIN_POSITIVE = 1e-12  # replaces zero in a logarithm or a denominator

Interval = tuple[float, float]
#: A variance and its degrees of freedom, as scalars or as arrays that broadcast.
VarianceTerm = tuple[Any, Any]


class SeedError(NamedTuple):
    """The standard error of a score that is due to the choice of seeds."""

    standard_error: float = 0
    degrees_of_freedom: float = math.inf

    @classmethod
    def from_scores(cls, scores: Sequence[float]) -> "SeedError":
        """Estimate the standard error of the mean of `scores`, which has one score per seed."""
        return cls(stdev(scores) / math.sqrt(len(scores)), len(scores) - 1)

    @property
    def variance_term(self) -> VarianceTerm:
        return self.standard_error**2, self.degrees_of_freedom


class Rank(NamedTuple):
    """The range of ranks that is consistent with the pairwise tests."""

    best: int
    worst: int

    def __str__(self) -> str:
        return str(self.best) if self.best == self.worst else f"{self.best}–{self.worst}"


class PairedDifference(NamedTuple):
    """A score minus a baseline's, with its 95% confidence interval and two-sided p-value."""

    value: float
    interval: Interval
    p_value: float


@dataclass(frozen=True, eq=False)
class Estimate:
    """A score, with the information that its sampling distribution is computed from.

    Attributes:
        value: The score.
        samples: Per-sample contributions to the score, for each of several independent test sets.
            The score has the sampling variance of the sum of their means.
        seed_error: The standard error over seeds.
    """

    value: float
    samples: dict[Hashable, np.ndarray]
    seed_error: SeedError = field(default_factory=SeedError)

    @property
    def has_enough_samples(self) -> bool:
        return sum(map(len, self.samples.values())) >= MIN_SAMPLE_COUNT

    @property
    def interval(self) -> Interval | None:
        """The 95% confidence interval, or None with fewer than `MIN_SAMPLE_COUNT` samples."""
        if not self.has_enough_samples:
            return None
        terms = [*map(_compute_variance_of_mean, self.samples.values())]
        return _compute_interval(self.value, [*terms, self.seed_error.variance_term])

    def scale_by(self, factor: float) -> "Estimate":
        """Return the estimate of `factor` times the score."""
        samples = {test_set: factor * values for test_set, values in self.samples.items()}
        standard_error, degrees_of_freedom = self.seed_error
        seed_error = SeedError(abs(factor) * standard_error, degrees_of_freedom)
        return Estimate(factor * self.value, samples, seed_error)

    def to_logarithm(self) -> "Estimate":
        """Return the estimate of the score's logarithm, by the delta method."""
        value = max(self.value, MIN_POSITIVE)
        relative = self.scale_by(1 / value)
        return Estimate(math.log(value), relative.samples, relative.seed_error)


def sum_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Add estimates. Tasks can share a fit, so their seed errors count as fully correlated."""
    samples: dict[Hashable, Any] = defaultdict(float)
    for estimate in estimates:
        for test_set, values in estimate.samples.items():
            samples[test_set] = samples[test_set] + values
    seed_error = SeedError(
        sum(estimate.seed_error.standard_error for estimate in estimates),
        min(estimate.seed_error.degrees_of_freedom for estimate in estimates),
    )
    return Estimate(sum(estimate.value for estimate in estimates), dict(samples), seed_error)


def compute_paired_difference(estimate: Estimate, baseline: Estimate) -> PairedDifference:
    """Compare two scores on the same samples. The difference is `estimate` minus `baseline`."""
    value = estimate.value - baseline.value
    terms = [
        _compute_variance_of_mean(values - baseline.samples[test_set])
        for test_set, values in estimate.samples.items()
    ]
    terms += [estimate.seed_error.variance_term, baseline.seed_error.variance_term]
    p_value = float(_compute_p_value(value, terms))
    return PairedDifference(value, _compute_interval(value, terms), p_value)


def compute_p_values(estimates: Sequence[Estimate]) -> np.ndarray:
    """Return the (n, n) p-values of `compute_paired_difference` for all pairs of n estimates."""
    values = np.array([estimate.value for estimate in estimates])
    return _compute_p_value(values[:, None] - values, list(_iter_pairwise_variances(estimates)))


def compute_ranks(errors: Sequence[Estimate]) -> list[Rank]:
    """Rank scores on the same samples, of which lower is better.

    A rank runs from 1 + the number of significantly better scores, to n − the number of
    significantly worse ones. With too few samples for a test, every difference counts.
    """
    if not errors:
        return []
    values = np.array([error.value for error in errors])
    is_better = values[:, None] < values
    if errors[0].has_enough_samples:
        is_better &= compute_p_values(errors) < SIGNIFICANCE_LEVEL
    best, worst = 1 + is_better.sum(axis=0), len(errors) - is_better.sum(axis=1)
    return list(map(Rank, best.tolist(), worst.tolist()))


def _compute_variance_of_mean(values: np.ndarray) -> VarianceTerm:
    return values.var(ddof=1) / len(values), len(values) - 1


def _iter_pairwise_variances(estimates: Sequence[Estimate]) -> Iterator[VarianceTerm]:
    """Yield the variance terms of all pairwise differences, each broadcastable to (n, n)."""
    for test_set, values in estimates[0].samples.items():
        covariance = np.atleast_2d(np.cov([estimate.samples[test_set] for estimate in estimates]))
        variances = covariance.diagonal()
        difference_variances = (variances[:, None] + variances - 2 * covariance).clip(min=0)
        yield difference_variances / len(values), len(values) - 1
    variances, degrees = np.array([estimate.seed_error.variance_term for estimate in estimates]).T
    yield variances, degrees
    yield variances[:, None], degrees[:, None]


def _combine_variances(terms: list[VarianceTerm]) -> tuple[Any, Any]:
    """Return the standard error of a sum and its Welch–Satterthwaite degrees of freedom."""
    total = sum(variance for variance, _ in terms)
    divisor = np.where(total > 0, total, 1)
    inverse_degrees = sum((variance / divisor) ** 2 / degrees for variance, degrees in terms)
    return np.sqrt(total), 1 / np.maximum(inverse_degrees, MIN_POSITIVE)


def _compute_interval(value: float, terms: list[VarianceTerm]) -> Interval:
    standard_error, degrees_of_freedom = _combine_variances(terms)
    half_width = float(standard_error * stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2))
    return value - half_width, value + half_width


def _compute_p_value(difference: Any, terms: list[VarianceTerm]) -> Any:
    standard_error, degrees_of_freedom = _combine_variances(terms)
    with np.errstate(divide="ignore", invalid="ignore"):  # identical scores give 0 / 0, and p = 1
        t_statistic = np.nan_to_num(np.abs(difference) / standard_error)
    return 2 * stdtr(degrees_of_freedom, -t_statistic)
