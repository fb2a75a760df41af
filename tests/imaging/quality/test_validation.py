"""Data that no conductivity explains are rejected with their cause."""

import numpy as np
import pytest

import eitbench
from eitbench import UsageError
from tests.support.tanks import (
    ADJACENT,
    INCLUSION,
    INCLUSION_PEAK,
    QUADRUPOLES,
    TARGET,
    WATER,
    add_noise,
    assert_inclusions,
    reconstruct_rows,
    simulate_noisy_tank,
    simulate_readings,
)


def reverse_channels(values, drive_count=16):
    return values.reshape(drive_count, -1)[:, ::-1].ravel()


@pytest.mark.parametrize("protocol", [(16, 1, 1), (8, 1, 1), (16, 3, 3)])
def test_screen_recording_names_wrong_order(protocol):
    quadrupoles, data, reference = simulate_noisy_tank(*protocol)
    _, shifted_data, shifted_reference = simulate_noisy_tank(*protocol, from_drive=False)
    count = protocol[0]
    for inputs, message in [
        ((reverse_channels(data, count), reverse_channels(reference, count)), "reverse order"),
        ((shifted_data, reference), "order.*start.* at electrode 1"),
        ((shifted_data, shifted_reference), "order.*start.* at electrode 1"),
        ((np.random.default_rng(0).permutation(data), reference), "order"),
    ]:
        with pytest.raises(UsageError, match=message):
            reconstruct_rows(quadrupoles, *inputs)


INVALID_INPUTS = {
    "Check their units": lambda: (QUADRUPOLES, 1000 * TARGET, WATER),
    "may be differences": lambda: (QUADRUPOLES, TARGET - WATER, WATER),
    "may be differences, from which": lambda: (
        QUADRUPOLES,
        simulate_readings(QUADRUPOLES, (0.4, 0, 0.55, 0.02)) - WATER,
        WATER,
    ),
    "holds only zeros": lambda: (QUADRUPOLES, 0 * TARGET, WATER),
    "violates reciprocity": lambda: (QUADRUPOLES, np.sort(TARGET), np.sort(WATER)),
    "order": lambda: (QUADRUPOLES, TARGET.reshape(16, -1)[np.arange(16) * 7 % 16].ravel(), WATER),
    "cannot tell a point from its mirror image": lambda: simulate_noisy_tank(16, 8, 8),
    "too few": lambda: (QUADRUPOLES[:13], TARGET[:13], WATER[:13]),
    "the reference lacks 156": lambda: (
        QUADRUPOLES,
        TARGET,
        np.where(QUADRUPOLES[:, 0] < 5, WATER, np.nan),
    ),
}


@pytest.mark.parametrize("message", INVALID_INPUTS)
def test_screen_recording_rejects_invalid_data(message):
    with pytest.raises(UsageError, match=message):
        reconstruct_rows(*INVALID_INPUTS[message]())


GAINS = {
    "equalising amplifier": np.abs(WATER) ** -1.1,
    "three-dimensional decay": np.abs(WATER) ** 1.2,
    "per channel": np.geomspace(0.2, 5, 16)[QUADRUPOLES[:, 3] * 7 % 16],
    "per reading": np.random.default_rng(0).lognormal(0, 1, 208),
}


@pytest.mark.parametrize("kind", GAINS)
def test_screen_recording_judges_order_independently_of_gains(kind):
    data, reference = (add_noise(GAINS[kind] * v, 0.003, n) for n, v in enumerate([TARGET, WATER]))
    result = eitbench.reconstruction(data, reference, **ADJACENT)
    assert result.quality.reference_misfit > 0.7
    assert result.quality.dropped_electrodes == []
    assert_inclusions(result.image, INCLUSION_PEAK)
    with pytest.raises(UsageError, match="reverse order"):
        reconstruct_rows(QUADRUPOLES, reverse_channels(data), reverse_channels(reference))


def test_check_protocol_support_rejects_shuffle_of_both_files_despite_drift():
    order = np.random.default_rng(0).permutation(208)
    data = 1.2 * (WATER + 0.3 * (TARGET - WATER))
    with pytest.raises(UsageError, match="order"):
        reconstruct_rows(QUADRUPOLES, data[order], WATER[order])


def test_check_residual_accepts_large_insulators():
    data = simulate_readings(QUADRUPOLES, (0.5, 0, 0.45, 0.1), (-0.5, 0, 0.45, 0.1))
    image = reconstruct_rows(QUADRUPOLES, data, WATER).image
    assert_inclusions(image, (0.5, 0, -1), (-0.5, 0, -1), tolerance=0.15, radius=0.6)


def test_check_ring_closure_rejects_wrong_electrode_count():
    with pytest.raises(UsageError, match="close the ring at electrode 16, not 32"):
        reconstruct_rows(QUADRUPOLES, TARGET, WATER, electrodes=32)


def test_describe_belt_gap_rejects_gap_until_positions_are_given():
    positions = tuple(67.5 - 21 * np.arange(16))
    data = simulate_readings(QUADRUPOLES, (0, 0.5, 0.2, 3), positions=positions)
    reference = simulate_readings(QUADRUPOLES, positions=positions)
    with pytest.raises(UsageError, match=r"spacing.*1 and 16 seem 2\.\d times as far apart"):
        reconstruct_rows(QUADRUPOLES, data, reference)
    np.savetxt("belt.csv", positions)
    result = reconstruct_rows(QUADRUPOLES, data, reference, electrode_positions="belt.csv")
    assert_inclusions(result.image, (0, 0.5, 1), tolerance=0.03)


def test_describe_belt_gap_accepts_insulator_at_boundary():
    rod = -0.85, -0.17, 0.13, 0.01
    data = simulate_readings(QUADRUPOLES, rod, INCLUSION)
    result = reconstruct_rows(QUADRUPOLES, data, simulate_readings(QUADRUPOLES, rod))
    assert_inclusions(result.image, INCLUSION_PEAK)
