"""Batches of a training set: augmentation and sparse observations."""

from dataclasses import replace

import pytest
import torch

import eitbench
from tests.support.tasks import get_training_set, make_small_task


@pytest.mark.parametrize("name", ["disks-full", "anomalies-full-noise1"])
def test_augmented_batch_has_matrices_that_match_its_images(name):
    train = get_training_set(make_small_task(name, train=12, nodes=128))
    setup, centroids = train.setup, train.batch(slice(1)).centroids[0]

    def solve_normalised(conductivity):
        return setup.normalise(setup.forward(conductivity))

    # Smooth the phantoms, since a rotated discontinuity would be discretised differently.
    smooth = train.conductivity @ (-torch.cdist(centroids, centroids).square() / 0.05).softmax(0)
    train = replace(
        train,
        conductivity=smooth,
        images=setup.to_image(smooth),
        normalised=solve_normalised(smooth),
    )
    batch = train.batch(slice(12), augment=True)
    expected = solve_normalised(setup.to_elements(batch.images))
    assert eitbench.relative_error(batch.normalised, expected, setup.measurable).max() < 0.025
    assert eitbench.relative_error(train.normalised, expected, setup.measurable).median() > 0.1
    assert (
        eitbench.relative_error(eitbench.sample_images(batch.images, batch.centroids), smooth).max()
        < 0.015
    )
    assert torch.equal(batch.symmetry.inverse().matrices(batch.normalised), train.normalised)


def test_augmented_batch_of_asymmetric_dataset_is_unchanged():
    train = get_training_set(make_small_task("shepp-logan-full"))
    assert torch.equal(train.batch(slice(8), augment=True).images, train.images[:8])


@pytest.mark.parametrize("name", ["disks-submatrix-1pct", "disks-random-2pct"])
def test_batch_with_sparse_mask_observes_values_of_full_matrices(name):
    batch = get_training_set(make_small_task(name)).draw(8, augment=True)
    assert eitbench.few_readings(batch.observed.mask)
    assert torch.equal(batch.observed.normalised, batch.normalised * batch.observed.mask)
