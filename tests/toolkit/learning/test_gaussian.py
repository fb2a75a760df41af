from dataclasses import replace

import pytest
import torch

import eitbench
from tests.support.tasks import get_training_set, make_small_task


@pytest.mark.parametrize("rank", [10, 39], ids=["more readings", "more components"])
def test_gaussian_model_condition_matches_closed_form(rank):
    train = get_training_set(make_small_task("disks-random-2pct"))
    model, observed = eitbench.GaussianModel(train, rank), train.validation.observe(slice(1))
    values, counts = (each.flatten()[model.distinct] for each in eitbench.symmetrised(observed))
    is_observed, basis = counts > 0, model.basis.double()
    covariance = (
        basis[is_observed] @ basis[is_observed].T + (model.residual[is_observed] + 1e-3).diag()
    )
    misfit = (values.log() - model.mean)[is_observed].double()
    expected = basis[is_observed].T @ torch.linalg.solve(covariance, misfit)
    actual = model.condition(observed, jitter=1e-3, most=int(is_observed.sum()) + 3)[0]
    torch.testing.assert_close(actual, expected.float(), atol=1e-3, rtol=1e-3)


def test_gaussian_model_pools_use_every_reading():
    train = get_training_set(make_small_task("disks-random-30pct-noise5", train=200, nodes=64))
    model, batch = eitbench.GaussianModel(train, rank=48), train.validation.batch(slice(None))
    observed = batch.observed

    def compute_error(code):
        return (model.decode(code) - batch.normalised.log()).square().mean().sqrt()

    exact = model.condition(observed, most=observed.mask[0].numel())
    assert compute_error(model.condition(observed)) < 1.35 * compute_error(exact)
    pooled = model.condition(observed[:1], most=16)
    for row, column in observed.mask[0].nonzero()[::97]:
        changed = observed.normalised[:1].clone()
        changed[0, row, column] *= 2
        assert not torch.equal(
            model.condition(replace(observed[:1], normalised=changed), most=16), pooled
        )


def test_gaussian_model_draws_have_posterior_covariance():
    train = get_training_set(make_small_task("disks-random-2pct"))
    model, observed = eitbench.GaussianModel(train, rank=6), train.validation.observe(slice(1))
    is_observed = eitbench.symmetrised(observed)[1].flatten()[model.distinct] > 0
    design = model.basis[is_observed] / (model.residual[is_observed, None] + 0.1).sqrt()
    (draws,) = model.draw(observed, 20_000, jitter=0.1, most=100)
    covariance = (design.T @ design + torch.eye(6)).inverse()
    torch.testing.assert_close(draws.T.cov(), covariance, atol=0.02, rtol=0.03)
    (mean,) = model.condition(observed, jitter=0.1, most=100)
    torch.testing.assert_close(draws.mean(0), mean, atol=0.03, rtol=0)


def test_gaussian_model_of_full_rank_reproduces_training_matrices():
    train = get_training_set(make_small_task("disks-random-2pct"))
    model = eitbench.GaussianModel(train, rank=len(train))
    decoded = model.decode(model.encode(train.normalised))
    torch.testing.assert_close(decoded, train.normalised.log(), atol=1e-2, rtol=0)


@pytest.mark.parametrize("task", ["disks-random-15pct-noise5", "ktc2023-level1"])
def test_symmetrised_at_indices_matches_whole_matrix(task):
    setup = eitbench.load_task(task).setup
    mask = torch.rand(3, *setup.shape) < 0.3
    values = torch.rand(mask.shape) * mask
    observed = eitbench.Observations(values, mask, torch.ones(setup.shape), 0, setup)
    indices = torch.randint(mask[0].numel(), (3, 50))
    whole = [each.flatten(1).gather(1, indices) for each in eitbench.symmetrised(observed)]
    torch.testing.assert_close(eitbench.symmetrised(observed, indices), whole)
