"""The noise and the reciprocity error are estimated from the data."""

import numpy as np
import pytest

import eitbench
from eitbench.imaging.reciprocity import ReciprocalPairs
from eitbench.imaging.recording import Patterns
from tests.support.tanks import (
    ADJACENT,
    INCLUSION,
    INCLUSION_PEAK,
    QUADRUPOLES,
    TARGET,
    WATER,
    add_noise,
    assert_inclusions,
    compute_log,
    make_disk_mask,
    reconstruct_rows,
)


@pytest.mark.parametrize("level", [0.002, 0.05])
def test_estimate_noise_recovers_level_and_suppresses_artefacts(level):
    reference = add_noise(WATER, level, 2)
    water = reconstruct_rows(QUADRUPOLES, add_noise(WATER, level, 1), reference)
    assert np.abs(compute_log(water.image)).max() < level
    assert water.quality.noise == pytest.approx(2**0.5 * level, rel=0.2)
    assert water.quality.reciprocity_error == pytest.approx(1, abs=0.4)
    tank = reconstruct_rows(QUADRUPOLES, add_noise(TARGET, level, 1), reference)
    assert_inclusions(tank.image, INCLUSION_PEAK)
    assert water.quality.readings_dropped == tank.quality.readings_dropped == 0


def test_reconstruction_smooths_for_stated_noise_or_noisy_reference():
    options = ADJACENT | {"method": "linear"}
    noise = add_noise(np.tile(WATER, (6, 1)), 0.1, 0) - WATER
    references = WATER + np.vstack([noise, -noise])  # their mean is exact
    sharp = eitbench.reconstruction(TARGET, WATER, **options)
    for smooth in (
        eitbench.reconstruction(TARGET, references, **options),
        eitbench.reconstruction(TARGET, WATER, noise=0.1, **options),
    ):
        assert smooth.quality.noise == pytest.approx(0.1, rel=0.3)
        smooth_minimum = smooth.image[make_disk_mask(INCLUSION[:2], 0.3)].min()
        assert 1.2 * sharp.image[sharp.domain.inside].min() < smooth_minimum


def test_reciprocal_pairs_error_equals_matrix_asymmetry():
    values = np.random.default_rng(0).standard_normal(len(QUADRUPOLES)) + 3
    matrix = np.zeros((16, 16))
    matrix[QUADRUPOLES[:, 3] - 1, QUADRUPOLES[:, 0] - 1] = values
    expected = np.linalg.norm(matrix - matrix.T) / np.linalg.norm(matrix + matrix.T)
    pairs = ReciprocalPairs(Patterns.from_quadrupoles(QUADRUPOLES, 16))
    assert pairs.compute_error(values) == pytest.approx(expected)
