from dataclasses import replace

import pytest
import torch

import eitbench
from tests.support.tasks import get_training_set, make_small_task

TASKS = "disks-random-30pct-noise5", "disks-arc-25pct", "anomalies-random-50pct-noise1"


def make_non_reciprocal(observed):
    """Electrodes whose voltage patterns are not their current patterns."""
    ring = observed.setup
    setup = eitbench.ElectrodeSetup(
        ring.mesh, ring.centres, ring.widths, ring.impedances, voltages=ring.voltages[:, :11]
    )
    mask = observed.mask[:, :11]
    values = observed.normalised[:, :11]
    return eitbench.Observations(values, mask, setup.background.float(), observed.noise, setup)


@pytest.fixture(params=[*TASKS, "one-sided"])
def observed(request):
    torch.manual_seed(0)
    if request.param == "one-sided":
        return make_non_reciprocal(get_training_set(make_small_task(TASKS[-1])).observe(slice(3)))
    return get_training_set(make_small_task(request.param)).observe(slice(3))


@pytest.mark.parametrize("logarithmic", [True, False])
def test_weighted_jacobian_matches_finite_differences(observed, logarithmic):
    misfit = eitbench.Misfit.of(observed, 0.03, logarithmic)
    log_sigma, change = torch.rand(2, 3, observed.setup.elements)
    before, after = (misfit.linearise(log_sigma + h * change).residual for h in (-0.02, 0.02))
    pushed = misfit.linearise(log_sigma).push(change)
    assert eitbench.relative_error((before - after) / 0.04, pushed).max() < 5e-3


def test_weighted_jacobian_products_match_formed_rows(observed):
    misfit = eitbench.Misfit.of(observed, 0.03)
    log_sigma, change = torch.rand(2, 3, observed.setup.elements)
    jacobian = misfit.linearise(log_sigma)
    pushed, pulled = jacobian.push(change), jacobian.pull(jacobian.residual)
    sensitivity = jacobian.sensitivity()
    for sample, (rows, residual) in enumerate(jacobian.rows()):
        used = misfit.used[sample]
        assert not pushed[sample][~used].any()
        for product, formed in (
            (pushed[sample][used], rows @ change[sample]),
            (pulled[sample], residual @ rows),
            (sensitivity[sample], rows.square().sum(0)),
        ):
            assert (product - formed).norm() < 1e-3 * formed.norm()


def test_weighted_jacobian_pull_avoids_scipy_on_several_threads(observed, monkeypatch):
    jacobian = eitbench.Misfit.of(observed, 0.03).linearise(torch.zeros(3, observed.setup.elements))
    single_threaded = jacobian.pull(jacobian.residual)
    monkeypatch.delattr("eitbench.toolkit.classical.stiffness.strmm")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert eitbench.relative_error(jacobian.pull(jacobian.residual), single_threaded).max() < 1e-4


def test_tikhonov_direct_and_krylov_solutions_agree(observed, monkeypatch):
    jacobian = eitbench.Misfit.of(observed, 0.03).linearise(torch.zeros(3, observed.setup.elements))
    variances = 0.5 + torch.rand(observed.setup.elements)
    penalties = jacobian.sensitivity().mean(1, keepdim=True) * torch.tensor([0.3, 10])
    exact = jacobian.tikhonov(variances, penalties, steps=50)
    monkeypatch.setattr("eitbench.toolkit.classical.jacobian.MAX_DIRECT_READINGS", 0)
    assert eitbench.relative_error(jacobian.tikhonov(variances, penalties, 50), exact).max() < 0.01


def test_misfit_residual_at_truth_has_unit_variance():
    torch.manual_seed(0)
    batch = get_training_set(make_small_task("disks-random-30pct-noise5")).batch(slice(20))
    misfit = eitbench.Misfit.of(batch.observed, model_error=1e-4)
    residual = misfit.linearise(batch.conductivity.log()).residual
    assert residual[misfit.used].std() == pytest.approx(1, abs=0.05)


def test_misfit_parts_separate_few_readings_from_many():
    observed = get_training_set(make_small_task("disks-full")).observe(slice(4))
    mask = observed.mask.clone()
    mask[::2, 5:] = False
    misfit = eitbench.Misfit.of(replace(observed, mask=mask), 0.01)
    parts = [(samples.tolist(), part.few) for samples, part in misfit.parts()]
    assert parts == [([0, 2], True), ([1, 3], False)]


def test_weighted_jacobian_batched_products_match_cpu_products(observed, monkeypatch):
    log_sigma, change = torch.rand(2, 3, observed.setup.elements)

    def compute_products():
        jacobian = eitbench.Misfit.of(observed, 0.03, max_readings=400).linearise(log_sigma)
        penalties = jacobian.sensitivity().mean(1, keepdim=True)
        steps = jacobian.tikhonov(torch.ones_like(change), penalties, steps=1)
        *_, (last_rows, _) = jacobian.rows()
        return jacobian.normal(change), penalties, steps, last_rows[None]

    on_cpu = compute_products()
    monkeypatch.setattr("eitbench.runtime.devices.HOST_DEVICE_TYPES", ())
    for actual, expected in zip(compute_products(), on_cpu, strict=True):
        assert actual.shape == expected.shape
        assert eitbench.relative_error(actual, expected).max() < 1e-3
