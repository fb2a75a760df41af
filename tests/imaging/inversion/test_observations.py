"""The method `gauss-newton` is the default algorithm of `reconstruct`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import eitbench
from tests.support.tanks import INCLUSION_PEAK, assert_inclusions, write_table


@pytest.fixture(scope="module")
def observed():
    task = eitbench.load_task("anomalies-full-noise1")
    is_inclusion = np.linalg.norm(task.setup.mesh.centroids - INCLUSION_PEAK[:2], axis=1) < 0.25
    return eitbench.observe(task, torch.tensor(np.where(is_inclusion, 0.2, 1))[None], seed=0)


@pytest.mark.parametrize("method", ["gauss-newton", "gauss-newton:linear"])
def test_gauss_newton_equals_reconstruct(method, observed):
    image = eitbench.fit("anomalies-full-noise1", method, quiet=True).predict(observed)[0].numpy()
    assert_inclusions(image, INCLUSION_PEAK)
    channels, drives = observed.mask[0].nonzero().T.numpy()
    quadrupoles = np.column_stack([drives, drives + 1, channels, channels + 1]) % 16 + 1
    paths = [
        write_table(name, quadrupoles, matrix.double().numpy()[channels, drives])
        for name, matrix in (("data.csv", observed.values[0]), ("water.csv", observed.reference))
    ]
    centres = np.degrees(observed.setup.centres)
    options = {"first_electrode": centres[0], "clockwise": centres[1] < centres[0]}
    expected = eitbench.reconstruction(*paths, method=method, noise=observed.noise, **options)
    np.testing.assert_allclose(image, expected.image, atol=0.01)


@pytest.mark.parametrize(("linear", "expected_count"), [(True, 2), (False, 8)])
def test_reconstruct_observations_counts_its_solves(linear, expected_count, observed):
    initial_count = observed.setup.solves
    eitbench.reconstruct_observations(observed, linear)
    assert observed.setup.solves - initial_count == expected_count


@pytest.mark.parametrize("reading_count", [0, 1, 5])
def test_reconstruct_observations_images_too_few_readings(reading_count, observed):
    mask = observed.mask & (observed.mask.flatten(1).cumsum(1) <= reading_count).view_as(
        observed.mask
    )
    (image,) = eitbench.reconstruct_observations(replace(observed, mask=mask))
    assert 0.2 < image[observed.setup.inside].min() <= image.max() < 2
