"""The metrics of a posterior, against theory."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import eitbench
from eitbench.metrics.formulas import Comparison
from eitbench.metrics.registry import METRICS
from eitbench.results.schema import summarise_scores


def evaluate_draws(draws, truth):
    region = torch.ones(truth.shape[1:], dtype=torch.bool)
    batch = Comparison(draws.mean(1), truth, region, draws=draws)
    rows = {name: METRICS[name].formula(batch) for name in ("mae", "crps", "spread_ratio")}
    return summarise_scores({name: row.tolist() for name, row in rows.items() if row is not None})


def draw_normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("count", [2, 3, 8, 32])
def test_crps_matches_gaussian_closed_form_for_any_draw_count(count):
    spread, bias = 2, 1.5
    z = bias / spread
    expected = spread * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / math.sqrt(math.pi))
    actual = evaluate_draws(
        spread * draw_normal(8, count, 100, 100), torch.full((8, 100, 100), bias)
    )
    assert actual["metrics"]["crps"] == pytest.approx(expected, rel=0.01)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.floats(-9, 9), min_size=2, max_size=7), st.floats(-9, 9))
def test_crps_equals_sum_over_pairs(values, truth):
    count = len(values)
    pairs = sum(abs(a - b) for a in values for b in values) / (2 * count * (count - 1))
    expected = sum(abs(value - truth) for value in values) / count - pairs
    actual = eitbench.crps(torch.tensor([values]), torch.tensor([truth]))
    assert float(actual) == pytest.approx(expected, abs=1e-5)


def test_crps_of_one_draw_is_mae_and_spread_ratio_is_undefined():
    actual = evaluate_draws(draw_normal(3, 1, 8, 8), draw_normal(3, 8, 8, seed=1))["metrics"]
    assert actual == {"mae": pytest.approx(actual["crps"]), "crps": actual["crps"]}


@pytest.mark.parametrize("count", [2, 16])
def test_spread_ratio_of_calibrated_posterior_is_one(count):
    actual = evaluate_draws(draw_normal(40, count, 32, 32), draw_normal(40, 32, 32, seed=1))
    assert actual["metrics"]["spread_ratio"] == pytest.approx(1, abs=0.02)


def test_spread_ratio_is_pooled_over_samples():
    spreads, errors = torch.tensor([1.0, 3.0]), torch.tensor([4.0, 1.0])
    draws = torch.stack([-spreads, spreads], dim=1)[..., None, None]
    variance = 3 / 2 * 2 * spreads.square().mean()
    expected = (variance / errors.square().mean()).sqrt()
    actual = evaluate_draws(draws, errors[:, None, None])["metrics"]["spread_ratio"]
    assert actual == pytest.approx(float(expected))


def test_spread_ratio_of_identical_draws_is_zero():
    actual = evaluate_draws(torch.ones(2, 3, 4, 4), draw_normal(2, 4, 4))["metrics"]["spread_ratio"]
    assert actual == pytest.approx(0, abs=1e-9)
