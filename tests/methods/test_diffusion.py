import pytest
import torch

import eitbench
from methods.diffusion.diffusion import project_matrices
from methods.diffusion.samplers import SAMPLERS, compute_noise_levels
from methods.diffusion.spaces import Subspace
from tests.support.networks import SMALL_NETWORK_SETTINGS, create_method
from tests.support.tasks import get_training_set, make_small_task


@pytest.mark.parametrize(("sampler", "steps"), [("heun", 40), ("ddpm", 600), ("few-step", 40)])
def test_samplers_recover_a_gaussians_conditional(sampler, steps):
    joint = torch.tensor(
        [[0.5, 0.2, 0.3], [0.2, 0.3, -0.05], [0.3, -0.05, 0.6]], dtype=torch.float64
    )
    gain = joint[:2, 2] / joint[2, 2]
    mean, covariance = gain * 1.5, joint[:2, :2] - gain.outer(joint[2, :2])  # given x₃ = 1.5

    def denoise(x, sigma):
        return mean + (x - mean) @ torch.linalg.solve(
            covariance + sigma**2 * torch.eye(2), covariance
        )

    draws = SAMPLERS[sampler](
        denoise, lambda: torch.randn(20_000, 2).double(), compute_noise_levels(steps)
    )
    torch.testing.assert_close(draws.mean(0), mean, atol=0.02, rtol=0)
    torch.testing.assert_close(draws.T.cov(), covariance, atol=0, rtol=0.05)


def test_project_matrices_imposes_dtn_structure_and_fixes_true_matrices():
    train = get_training_set(make_small_task("disks-full"))
    observed, clean = train.observe(slice(3)), train.normalised[:3]
    physical = train.setup.denormalise(
        project_matrices(clean + 0.1 * torch.randn_like(clean), observed)
    )
    torch.testing.assert_close(physical, physical.mT)
    assert physical.sum(2).abs().max() < 1e-5
    torch.testing.assert_close(project_matrices(clean, observed), clean, atol=1e-4, rtol=1e-5)


def test_subspace_is_orthonormal_and_spans_gaussian_components():
    gaussian = eitbench.GaussianModel(get_training_set(make_small_task("disks-full")), rank=8)
    space, codes = Subspace(gaussian), torch.randn(5, 8)
    torch.testing.assert_close(space.to_coordinates(space.to_matrices(codes)), codes)
    changes = gaussian.decode(codes) - gaussian.decode(torch.zeros(1, 8))
    kept = space.to_matrices(space.to_coordinates(changes))
    torch.testing.assert_close(kept, changes, atol=1e-4, rtol=0)


@pytest.mark.parametrize("mask", ["random-15pct", "hierarchical-15pct", "arc-25pct-noise5"])
def test_diffusion_fills_hidden_readings_better_than_the_mean_matrix(mask):
    train = get_training_set(make_small_task(f"disks-{mask}", train=200))
    short_fit = {
        "steps": 20,
        "batch": 4,
        "checks": 1,
        "warmup": 0,
        "gaussian_rank": 32,
        "samples": 4,
    }
    method = create_method("diffusion", **SMALL_NETWORK_SETTINGS["diffusion"] | short_fit)
    method.fit(train, eitbench.Context())
    observed, truth = train.validation.observe(), train.validation.normalised
    error = eitbench.relative_error(method.complete(observed), truth, ~observed.mask).mean()
    baseline_error = eitbench.relative_error(train.normalised.mean(0), truth, ~observed.mask).mean()
    assert error < 0.8 * baseline_error


def test_diffusion_temperature_scales_spread_of_draws():
    train = get_training_set(make_small_task("disks-submatrix-1pct", train=100))
    short_fit = {"steps": 2, "batch": 4, "checks": 1, "warmup": 0, "gaussian_rank": 32}
    method = create_method(
        "diffusion",
        **SMALL_NETWORK_SETTINGS["diffusion"] | short_fit | {"samples": 8, "posterior": True},
    )
    method.fit(train, eitbench.Context())
    observed = train.validation.observe(slice(2))

    def measure_spread(temperature):
        method.settings = method.settings.model_copy(update={"temperature": temperature})
        return method.complete(observed).array.std(1).mean()

    assert measure_spread(0.001) < 0.01 * measure_spread(1) and measure_spread(
        1
    ) < 0.7 * measure_spread(2)
