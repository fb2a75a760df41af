"""Transient faults affect only their own frames."""

import numpy as np

import eitbench
from tests.support.tanks import (
    ADJACENT,
    QUADRUPOLES,
    TARGET,
    WATER,
    add_noise,
    compute_log,
    simulate_lungs,
)


def test_repair_frames_confines_transient_faults():
    clean = add_noise(WATER + np.outer(np.linspace(0.2, 0.4, 40), TARGET - WATER), 0.001, 0)
    faulty = clean.copy()
    faulty[3, 50] *= 2
    faulty[5, 7] = np.nan
    faulty[10] = np.random.default_rng(0).permutation(faulty[10])
    faulty[28:, (QUADRUPOLES == 11).any(1)] = 0
    expected = compute_log(eitbench.reconstruction(clean, WATER, **ADJACENT).image)
    result = eitbench.reconstruction(faulty, WATER, **ADJACENT)
    assert (result.quality.lost_frames, result.quality.readings_dropped) == ([11], 0)
    assert "= 4,5,2,1 in frame 4" in result.report()
    assert "electrode 11 in 12 frames from 29 to 40" in result.report()
    assert np.isnan(result.image[10]).all()
    errors = np.delete(compute_log(result.image) - expected, 10, axis=0)
    assert np.abs(errors).max() < 0.1 * np.abs(expected).max()


def test_average_valid_frames_ignores_dropout():
    clean = add_noise(WATER + 0.2 * np.outer(np.tile([1, -1], 15), TARGET - WATER), 0.001, 0)
    faulty = clean.copy()
    faulty[12:, (QUADRUPOLES == 11).any(1)] = 0
    expected = eitbench.reconstruction(clean, "mean", **ADJACENT).image
    actual = eitbench.reconstruction(faulty, "mean", **ADJACENT).image
    assert np.abs(actual - expected).max() < 0.02


def test_screen_recording_takes_mean_of_repaired_frames():
    clean = add_noise(WATER + np.outer(np.linspace(0, 0.3, 30), TARGET - WATER), 0.001, 0)
    faulty = clean.copy()
    faulty[18:, (QUADRUPOLES == 3).any(1)] = 0  # the electrode nearest to the inclusion
    expected = compute_log(eitbench.reconstruction(clean, "mean", **ADJACENT).image)
    actual = compute_log(eitbench.reconstruction(faulty, "mean", **ADJACENT).image)
    assert np.abs(actual - expected).max() < 0.1 * np.abs(expected).max()


def test_repair_frames_causes_no_jumps_under_modelling_error():
    reference, inflated = (simulate_lungs(sigma, "thorax") for sigma in (0.4, 0.25))
    # A response that differs between readings is what a 3-D chest has, and no 2-D model explains.
    response = add_noise(inflated - reference, 0.15, 0)
    clean = add_noise(reference + np.outer(np.linspace(0, 1, 40), response), 0.001, 1)
    faulty = clean.copy()
    faulty[np.ix_([30, 31, 36], (QUADRUPOLES == 13).any(1))] = 0
    expected = compute_log(eitbench.reconstruction(clean, reference, **ADJACENT).image)
    result = eitbench.reconstruction(faulty, reference, **ADJACENT)
    assert "electrode 13 in 3 frames" in result.report()
    assert np.abs(compute_log(result.image) - expected).max() < 0.02 * np.abs(expected).max()
