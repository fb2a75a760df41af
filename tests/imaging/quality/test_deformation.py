"""A boundary that moves between the reference and the data is named, and makes no stripes."""

import numpy as np
import pytest

import eitbench
from tests.support.tanks import (
    ADJACENT,
    INCLUSION,
    QUADRUPOLES,
    TARGET,
    WATER,
    add_noise,
    assert_inclusions,
    compute_log,
    make_ellipse,
    simulate_readings,
)

SQUEEZED = make_ellipse(0.7)
NOTE = "the boundary has another shape"


@pytest.mark.parametrize("frame_count", [1, 30])
def test_remove_deformation_leaves_squeezed_tank_flat(frame_count):
    frames = np.tile(WATER, (frame_count, 1))
    frames[-1] = simulate_readings(QUADRUPOLES, outline=SQUEEZED)
    result = eitbench.reconstruction(add_noise(frames, 0.002, 0), WATER, **ADJACENT)
    assert np.abs(compute_log(result.image)).max() < 0.1
    assert NOTE in result.report()


def test_remove_deformation_accepts_squeezed_reference():
    reference = simulate_readings(QUADRUPOLES, outline=SQUEEZED)
    result = eitbench.reconstruction(add_noise(WATER, 0.002, 0), reference, **ADJACENT)
    assert np.abs(compute_log(result.image)).max() < 0.1
    assert NOTE in result.report()


def test_remove_deformation_preserves_inclusion():
    data = simulate_readings(QUADRUPOLES, INCLUSION, outline=SQUEEZED)
    result = eitbench.reconstruction(data, WATER, **ADJACENT)
    assert_inclusions(result.image, (0.4, 0.3 / 0.7, -1), tolerance=0.12, min_amplitude=1)
    assert NOTE in result.report()


def simulate_bar(conductivity):
    return simulate_readings(QUADRUPOLES, *((x / 6, 0, 0.12, conductivity) for x in range(-3, 4)))


@pytest.mark.parametrize(
    "simulate",
    [
        lambda: simulate_bar(0.01),
        lambda: simulate_bar(50),
        lambda: WATER / 1.3,
        lambda: TARGET / 1.5,
    ],
    ids=["plastic bar", "metal bar", "drift", "drift and inclusion"],
)
def test_remove_deformation_ignores_conductivity_changes(simulate):
    result = eitbench.reconstruction(simulate(), WATER, method="linear", **ADJACENT)
    assert NOTE not in result.report()
