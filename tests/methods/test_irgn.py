import pytest
import torch

import eitbench
from methods.irgn import steps
from methods.irgn.irgn import Irgn, IrgnSettings
from methods.irgn.prior import Prior
from tests.support.tasks import get_training_set, make_small_task


def fit_method(train, **settings):
    torch.manual_seed(0)
    irgn = Irgn()
    irgn.settings = IrgnSettings(lengths=(0.3,), model_errors=(0.03,), **settings)
    irgn.fit(train, eitbench.Context())
    return irgn


def test_step_problem_direct_and_iterative_solutions_agree():
    torch.manual_seed(0)
    train = get_training_set(make_small_task("disks-random-30pct-noise5"))
    misfit, prior = eitbench.Misfit.of(train.observe(slice(2)), 0.01), Prior(train.setup, 0.3, 150)
    z = 0.3 * torch.randn(2, 150)
    units = misfit.precision(0.05)[:, None]
    problem = steps.StepProblem(misfit.linearise(prior.to_field(z)), prior, z, units)
    iterative = problem.solve_iteratively(0.01, eitbench.ConjugateGradients(60, 0, tolerance=1e-5))
    torch.testing.assert_close(iterative, problem.solve_directly([0.01])[:, 0], atol=2e-3, rtol=0)


def test_prior_has_matern_covariance_that_patches_approximate():
    torch.manual_seed(0)
    setup = get_training_set(make_small_task("disks-full", nodes=64, train=2)).setup
    prior, identity = Prior(setup, 0.3, 200), torch.eye(setup.elements)
    basis, centroids = prior.project_rows(identity), torch.tensor(setup.mesh.centroids).float()
    distance = 3**0.5 * torch.cdist(centroids, centroids) / 0.3
    assert (basis @ basis.T - (1 + distance) * (-distance).exp()).abs().max() < 0.04
    assert (prior.project_approximately(identity) - basis).norm() < 0.06 * basis.norm()


def test_irgn_shortcut_halves_steps_at_equal_error():
    train = get_training_set(make_small_task("anomalies-full-noise1"))
    short, whole = fit_method(train), fit_method(train, shortcut=False)
    assert len(short.choice.steps) <= len(whole.choice.steps) / 2
    held_out = train.batch(slice(20))
    images = (train.setup.to_image(each.reconstruct(held_out.observed)) for each in (short, whole))
    first, second = (train.error(each, held_out.images).mean().item() for each in images)
    assert first == pytest.approx(second, rel=0.01)
