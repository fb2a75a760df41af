import numpy as np
import pytest
import torch

from eitbench.toolkit.classical.ridge_svd import NoiseFit, RidgeSVD, compute_alpha_unit
from eitbench.toolkit.learning.products import solve_ridge


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_solve_ridge_agrees_with_ridge_svd_for_each_target_and_penalty(shape):
    generator, alphas = np.random.default_rng(0), np.array([0.01, 2])
    design, targets = generator.normal(size=shape), generator.normal(size=(shape[0], 3))
    penalties = alphas * compute_alpha_unit(design)
    (solutions,) = solve_ridge(*map(torch.from_numpy, (design[None], targets[None], penalties)))
    svd = RidgeSVD(design, np.ones(len(design)))
    for index, alpha in enumerate(alphas):
        solution = solutions[:, index].numpy()
        residuals = targets - design @ solution
        np.testing.assert_allclose(design.T @ residuals, penalties[index] * solution)
        np.testing.assert_allclose(svd.compute_residuals(targets.T, alpha), residuals.T)


def test_noise_fit_recovers_noise_level():
    generator, profile = np.random.default_rng(0), np.linspace(1, 3, 200)
    design = generator.normal(size=(200, 20))
    changes = generator.normal(size=(10, 20)) @ design.T
    changes += 0.1 * profile * generator.normal(size=changes.shape)
    noise_std = NoiseFit(RidgeSVD(design, profile), changes).noise_std
    np.testing.assert_allclose(noise_std, 0.1 * profile, rtol=0.05)
