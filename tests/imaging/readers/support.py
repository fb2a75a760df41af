"""Helpers of the readers' tests."""

import numpy as np

import eitbench
from eitbench.imaging.recording import Patterns, Recording, align_recording
from eitbench.physics.patterns import build_adjacent_patterns
from tests.support.tanks import INCLUSION, QUADRUPOLES, simulate_potentials, simulate_readings

POTENTIALS = simulate_potentials(INCLUSION) @ build_adjacent_patterns(16)  # [electrode, drive]


def read_source(source, protocol=None, **options):
    return eitbench.read_recording(source, protocol=protocol, **options)


def save_matrix(values, name="t.txt", **options):
    np.savetxt(name, values, **options)
    return name


def assert_readings(recording, frame_factors=(1,), quadrupoles=QUADRUPOLES):
    """Assert that `recording` holds the readings of `INCLUSION`, times a factor per frame."""
    expected = simulate_readings(quadrupoles, INCLUSION)
    patterns = Patterns.from_quadrupoles(quadrupoles, 16)
    actual = align_recording(recording, Recording("expected", patterns, expected[None], unit=1))
    assert len(recording.patterns) == len(quadrupoles)
    np.testing.assert_allclose(actual.values, np.outer(frame_factors, expected), 1e-4)
