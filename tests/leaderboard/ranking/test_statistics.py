"""Intervals, paired tests and ranks, checked against SciPy and by simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from eitbench.leaderboard.ranking.statistics import (
    SIGNIFICANCE_LEVEL,
    Estimate,
    SeedError,
    compute_p_values,
    compute_paired_difference,
    compute_ranks,
    sum_estimates,
)


def make_estimate(scores):
    """Return the estimate of the mean of `scores`, whose shape is (seeds, samples)."""
    seed_error = SeedError.from_scores(scores.mean(1).tolist()) if len(scores) > 1 else SeedError()
    return Estimate(scores.mean(), {"test": scores.mean(0)}, seed_error)


def assert_matches_scipy(scores, baseline_scores, expected):
    estimates = make_estimate(scores), make_estimate(baseline_scores)
    difference = compute_paired_difference(*estimates)
    assert difference.value == pytest.approx(scores.mean() - baseline_scores.mean())
    assert difference.interval == pytest.approx(expected.confidence_interval())
    assert difference.p_value == pytest.approx(expected.pvalue)
    p_values = compute_p_values(estimates)
    assert [p_values[0, 1], p_values[1, 0]] == pytest.approx([expected.pvalue] * 2)


def test_interval_of_one_seed_matches_one_sample_t_test():
    scores = np.random.default_rng(0).normal(2, 0.5, (1, 30))
    expected = stats.ttest_1samp(scores[0], 0).confidence_interval()
    assert make_estimate(scores).interval == pytest.approx(expected)


def test_paired_difference_of_one_seed_matches_paired_t_test():
    scores, baseline = np.random.default_rng(0).normal(2, 0.5, (2, 1, 30))
    assert_matches_scipy(scores, baseline, stats.ttest_rel(scores[0], baseline[0]))


def test_paired_difference_matches_welch_t_test_if_only_seeds_vary():
    scores, baseline = np.array([0.3, 0.35, 0.33]), np.array([0.4, 0.6, 0.45, 0.5])
    expected = stats.ttest_ind(scores, baseline, equal_var=False)
    assert_matches_scipy(scores[:, None].repeat(20, 1), baseline[:, None].repeat(20, 1), expected)


def test_paired_difference_of_identical_scores_is_zero_with_p_one():
    estimate = make_estimate(np.random.default_rng(0).normal(2, 0.5, (1, 30)))
    assert compute_paired_difference(estimate, estimate) == (0, (0, 0), 1)


@pytest.mark.parametrize("seed_std", [0, 0.01, 0.2])
def test_intervals_and_tests_have_their_nominal_error_rates(seed_std):
    rng, true_mean, true_difference = np.random.default_rng(1), 0.2, 0.05
    covers_mean, covers_difference, rejects_equal = [], [], []
    for _ in range(400):
        difficulty = rng.gamma(4, true_mean / 4, 100)
        first, second = (
            difficulty + rng.normal(0, seed_std, (3, 1)) + rng.normal(0, 0.03, (3, 100))
            for _ in range(2)
        )
        baseline = make_estimate(first)
        low, high = baseline.interval
        covers_mean.append(low < true_mean < high)
        difference = compute_paired_difference(make_estimate(second + true_difference), baseline)
        low, high = difference.interval
        covers_difference.append(low < true_difference < high)
        assert (low < 0 < high) == (difference.p_value > SIGNIFICANCE_LEVEL)
        p_value = compute_p_values([baseline, make_estimate(second)])[0, 1]
        rejects_equal.append(p_value < SIGNIFICANCE_LEVEL)
    assert 0.92 < np.mean(covers_mean) < 0.99
    assert np.mean(covers_difference) > 0.92  # conservative, as the module's docstring explains
    assert np.mean(rejects_equal) < 0.08


def test_interval_of_geometric_mean_agrees_with_bootstrap():
    rng = np.random.default_rng(2)
    tasks = rng.gamma(4, 0.1, 400) * rng.uniform(0.5, 1.5, (3, 400))  # with shared phantoms
    logarithms = [make_estimate(scores[None]).to_logarithm() for scores in tasks]
    interval = np.exp(sum_estimates(logarithms).scale_by(1 / 3).interval)
    resampled = stats.gmean(tasks[:, rng.integers(400, size=(2000, 400))].mean(2))
    assert interval == pytest.approx(np.percentile(resampled, [2.5, 97.5]), rel=0.005)


@given(st.lists(st.floats(0, 0.1), min_size=1, max_size=8), st.integers(0, 99))
def test_compute_ranks_contains_sort_position_and_widens_by_each_tie(means, seed):
    noise = np.random.default_rng(seed).normal(0, 0.05, (len(means), 1, 20))
    scores = noise + np.reshape(means, (-1, 1, 1))
    estimates = sorted(map(make_estimate, scores), key=lambda estimate: estimate.value)
    # Each estimate also ties with itself.
    tie_counts = (compute_p_values(estimates) >= SIGNIFICANCE_LEVEL).sum(1) - 1
    ranks = compute_ranks(estimates)
    for position, (rank, tie_count) in enumerate(zip(ranks, tie_counts, strict=True), 1):
        assert rank.best <= position <= rank.worst == rank.best + tie_count
