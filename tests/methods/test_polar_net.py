from dataclasses import replace

import pytest
import torch

import eitbench
from methods.polar_net.readings import NeighbourAverage, remove_drift, subsample_readings
from methods.polar_net.updates import UpdateProblem, UpdateRule
from tests.support.networks import SMALL_NETWORK_SETTINGS, create_method
from tests.support.tasks import get_training_set, make_small_task


def test_first_network_is_rotation_equivariant():
    train = get_training_set(make_small_task("disks-full"))
    method = create_method("polar-net", **SMALL_NETWORK_SETTINGS["polar-net"], steps=3, batch=4)
    method.fit(train, eitbench.Context())
    observed = train.observe(slice(2))
    quarter = eitbench.Symmetry(train.setup, torch.tensor([8, 8]), torch.tensor([1, 1]))
    rotated, original = (method.cascade(observed, view, 0, None) for view in (quarter, None))
    torch.testing.assert_close(rotated, original.roll(-8, 1), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "task",
    [
        "disks-submatrix-15pct",
        "disks-random-30pct",
        "disks-full-noise1",
        "anomalies-random-50pct-noise1",
        "thorax-full-noise1",
    ],
)
def test_solve_updates_points_towards_truth(task):
    train = get_training_set(make_small_task(task))
    batch = train.batch(slice(8))
    truth = batch.conductivity.log()
    guess = 0.7 * truth
    updates = UpdateProblem(batch.observed, UpdateRule(train, 100)).solve_updates(
        guess, torch.zeros_like(guess)
    )
    alignment = torch.cosine_similarity(updates, (truth - guess)[:, None], dim=2).mean(0)
    assert alignment.max() > 0.7


def test_solve_updates_vanishes_at_truth_without_noise():
    train = get_training_set(make_small_task("disks-random-30pct"))
    batch = train.batch(slice(4))
    truth = batch.conductivity.log()
    updates = UpdateProblem(batch.observed, UpdateRule(train, 100)).solve_updates(
        truth, torch.zeros_like(truth)
    )
    assert updates.abs().max() < 0.02


@pytest.mark.parametrize("task", ["disks-full", "disks-random-30pct"])
def test_subsample_readings_keeps_about_requested_count(task):
    observed = get_training_set(make_small_task(task)).observe(slice(4))
    subsampled = subsample_readings(observed, 60)
    counts = eitbench.Misfit.of(subsampled, model_error=1).counts
    assert counts.min() >= 60 and counts.max() < 80
    assert torch.equal(subsampled.normalised, observed.normalised * subsampled.mask)


def test_neighbour_average_reduces_noise():
    batch = get_training_set(make_small_task("disks-full-noise5")).batch(slice(8))
    subsampled = subsample_readings(batch.observed, 30)
    denoised = NeighbourAverage(subsampled, batch.observed)(
        subsampled, batch.observed, batch.conductivity
    )
    before, after = (
        (each.normalised - batch.normalised)[subsampled.mask].std()
        for each in (subsampled, denoised)
    )
    assert after < 0.4 * before and denoised.noise < 0.4 * subsampled.noise


def test_remove_drift_restores_readings():
    train = get_training_set(make_small_task("anomalies-full-noise1"))
    conductivity = train.conductivity[:4]
    values = train.reference + train.setup.forward(conductivity) - train.setup.background.float()
    observed = train.observe(slice(4))
    drifted = train.setup.normalise(0.9 * values, train.reference)
    restored = remove_drift(replace(observed, normalised=drifted), conductivity)
    torch.testing.assert_close(restored.values, values * observed.mask)


def test_corrector_rounds_reduce_error():
    train = get_training_set(make_small_task("disks-submatrix-15pct", train=200))
    sizes = {"steps": 120, "batch": 8, "corrected": 6, "corrector_width": 32, "rate": 0.01}
    method = create_method(
        "polar-net", **SMALL_NETWORK_SETTINGS["polar-net"] | sizes, checks=1, warmup=5, views=1
    )
    method.fit(train, eitbench.Context())
    batch = train.validation.batch(slice(None))

    def compute_error(rounds):
        method.settings = method.settings.model_copy(update={"rounds": rounds})
        return train.error(method.reconstruct(batch.observed), batch.conductivity).mean()

    assert compute_error(rounds=2) < 0.9 * compute_error(rounds=0)
