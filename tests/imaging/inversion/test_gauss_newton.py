"""The default solvers image valid data, for any reference, protocol and outline."""

import numpy as np
import pytest
import scipy.io

import eitbench
from tests.support.tanks import (
    GEOMETRY,
    INCLUSION,
    INCLUSION_PEAK,
    QUADRUPOLES,
    TARGET,
    WATER,
    assert_inclusions,
    compute_log,
    make_disk_mask,
    make_ellipse,
    make_quadrupoles,
    reconstruct_rows,
    simulate_lungs,
    simulate_potentials,
    simulate_readings,
)


def test_reconstruction_is_invariant_to_channel_gains():
    gains = 1000 * np.exp(0.3 * np.random.default_rng(0).standard_normal(len(QUADRUPOLES)))
    clean = reconstruct_rows(QUADRUPOLES, TARGET, WATER)
    scaled = reconstruct_rows(QUADRUPOLES, gains * TARGET, gains * WATER)
    assert_inclusions(clean.image, INCLUSION_PEAK, tolerance=0.03, min_amplitude=np.log(4))
    assert np.abs(compute_log(scaled.image) - compute_log(clean.image)).max() < 0.1
    assert clean.quality.reference_misfit < 0.05 < 0.15 < scaled.quality.reference_misfit
    assert clean.quality.readings_dropped == scaled.quality.readings_dropped == 0


def test_reconstruction_shows_drift_as_uniform_change():
    image = reconstruct_rows(QUADRUPOLES, TARGET / 1.08, WATER).image
    assert np.median(image[make_disk_mask((-0.4, -0.3), 0.4)]) == pytest.approx(1.08, abs=0.01)
    assert_inclusions(image / 1.08, INCLUSION_PEAK)


@pytest.mark.parametrize(
    ("true_outline", "stated_outline"), [(None, None), ("thorax", "thorax"), ("thorax", None)]
)
def test_reconstruction_separates_lungs_that_are_in_reference(true_outline, stated_outline):
    data, reference = simulate_lungs(0.27, true_outline), simulate_lungs(0.3, true_outline)
    result = reconstruct_rows(QUADRUPOLES, data, reference, outline=stated_outline)
    peaks = (-0.45, 0, -1), (0.45, 0, -1)
    assert_inclusions(result.image, *peaks, tolerance=0.15, min_amplitude=0.05, radius=0.6)
    log_image = compute_log(result.image)
    assert log_image[make_disk_mask((0, 0), 0.1)].mean() > 0.6 * log_image.min()
    assert np.array_equal(result.image > 0, result.domain.inside)
    assert result.quality.readings_dropped == 0


@pytest.mark.parametrize(
    ("count", "drive_step", "channel_step"), [(8, 1, 1), (16, 8, 1), (20, 3, 3)]
)
def test_reconstruction_takes_signs_of_magnitudes_from_model(count, drive_step, channel_step):
    quadrupoles = make_quadrupoles(count, drive_step, channel_step)
    data, reference = simulate_readings(quadrupoles, INCLUSION), simulate_readings(quadrupoles)
    result = reconstruct_rows(quadrupoles, np.abs(data), np.abs(reference))
    assert_inclusions(result.image, INCLUSION_PEAK)
    assert ("signs were taken from the model" in result.report()) == (drive_step > 1)


def test_reconstruction_recovers_contrast_under_trigonometric_patterns():
    angles = np.outer(2 * np.pi * np.arange(16) / 16, np.arange(1, 9))
    currents = np.hstack([np.cos(angles), np.sin(angles[:, :-1])])
    for name, inclusions in ("data.mat", [(0.3, 0.3, 0.35, 2)]), ("water.mat", []):
        potentials = simulate_potentials(*inclusions) @ currents
        scipy.io.savemat(name, {"CurrentPattern": currents, "Uel": potentials})
    result = eitbench.reconstruction("data.mat", "water.mat", **GEOMETRY)
    assert_inclusions(result.image, (0.3, 0.3, 1))
    assert result.image[make_disk_mask((0.3, 0.3), 0.2)].mean() == pytest.approx(2, rel=0.2)
    assert result.quality.reciprocity_error < 1e-6


def test_reconstruction_localises_inclusion_in_outline_from_file():
    outline = make_ellipse(0.65)
    data = simulate_readings(QUADRUPOLES, INCLUSION, outline=outline)
    reference = simulate_readings(QUADRUPOLES, outline=outline)
    np.savetxt("outline.txt", 150 * np.array(outline) + 400)
    result = reconstruct_rows(QUADRUPOLES, data, reference, outline="outline.txt")
    assert_inclusions(result.image, INCLUSION_PEAK, tolerance=0.05)
    np.testing.assert_allclose(result.electrodes[[0, 4]], [(0, 0.65), (1, 0)], atol=1e-3)


def test_reconstruction_images_against_simulated_reference():
    result = eitbench.reconstruction(-300 * TARGET, "model", protocol="adjacent", **GEOMETRY)
    assert_inclusions(result.image, INCLUSION_PEAK, tolerance=0.05, min_amplitude=1)
    assert np.median(result.image[result.domain.inside]) == pytest.approx(1, abs=0.1)
    assert "simulated homogeneous domain with a fitted gain of 3" in result.report()
