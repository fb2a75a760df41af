"""The data and the reference are converted to real values in the same way."""

import numpy as np
import pytest
import scipy.io

import eitbench
from eitbench import UsageError
from eitbench.imaging.inputs import load_inputs
from eitbench.imaging.readers import read_recording
from eitbench.imaging.readers.options import ReadOptions
from eitbench.imaging.recording import Patterns, Recording
from eitbench.physics.patterns import build_adjacent_patterns
from tests.support.tanks import (
    ADJACENT,
    INCLUSION,
    QUADRUPOLES,
    TARGET,
    WATER,
    make_quadrupoles,
    simulate_potentials,
    simulate_readings,
)


def rotate_phase(values, degrees):
    return values * np.exp(1j * np.radians(degrees))


def save_parts(name, *frames):
    np.savetxt(
        name, np.column_stack([part for frame in frames for part in (frame.real, frame.imag)])
    )
    return name


def reconstruct_linear(data, reference, **options):
    return eitbench.reconstruction(data, reference, method="linear", **ADJACENT | options)


@pytest.fixture(scope="module")
def real_image():
    return reconstruct_linear(TARGET, WATER).image


@pytest.mark.parametrize("phase", [0, -29.5, 89.7, 150])
def test_load_inputs_removes_phase_of_reference(phase, real_image):
    result = reconstruct_linear(rotate_phase(TARGET, phase - 1), rotate_phase(WATER, phase))
    np.testing.assert_allclose(result.image, real_image, atol=0.003)
    assert "real part of the complex values, after removing a phase of" in result.report()


def test_load_inputs_shows_no_conductor_where_only_phases_change(real_image):
    distant_phases = 60 * np.abs(WATER).min() / np.abs(WATER)
    image = reconstruct_linear(rotate_phase(TARGET, distant_phases), WATER + 0j).image
    np.testing.assert_allclose(image, real_image, atol=0.1)


def test_load_inputs_ignores_crosstalk_in_both_files(real_image):
    crosstalk = 0.5j * np.abs(WATER).min() * (-1) ** np.arange(len(WATER))
    image = reconstruct_linear(TARGET + crosstalk, WATER + crosstalk).image
    np.testing.assert_allclose(image, real_image, atol=0.003)


def test_load_inputs_keeps_sign_changes_of_crossing_pairs():
    quadrupoles = make_quadrupoles(drive_step=5, channel_step=5)
    data = simulate_readings(quadrupoles, (0.4, 0, 0.55, 0.02))
    water = simulate_readings(quadrupoles)
    assert (data * water < 0).any()
    inputs = (
        Recording("tank", Patterns.from_quadrupoles(quadrupoles, 16), rotate_phase(v[None], 20))
        for v in (data, water)
    )
    np.testing.assert_allclose(load_inputs(*inputs, ReadOptions())[0].values[0], data)


def test_load_inputs_removes_phase_of_data_if_reference_is_real(real_image):
    image = reconstruct_linear(rotate_phase(TARGET, 20), WATER).image
    np.testing.assert_allclose(image, real_image, atol=1e-4)


@pytest.mark.parametrize("phase", [0, 6, 35, -45, 80])
def test_load_inputs_merges_real_and_imaginary_columns(phase, real_image):
    data = save_parts("data.txt", rotate_phase(TARGET, phase))
    result = reconstruct_linear(data, save_parts("water.txt", rotate_phase(WATER, phase)))
    np.testing.assert_allclose(result.image, real_image, atol=1e-4)
    assert "real and imaginary parts of one frame" in result.report()


def test_load_inputs_rejects_ambiguous_real_and_imaginary_columns():
    data, water = rotate_phase(TARGET, 10), rotate_phase(WATER, 10)
    for inputs in [
        (save_parts("both.txt", water, data), "mean"),
        (save_parts("data.txt", data), WATER),
        (TARGET, save_parts("water.txt", water)),
    ]:
        with pytest.raises(UsageError, match="may be real and imaginary parts"):
            reconstruct_linear(*inputs)


def test_load_inputs_keeps_two_real_frames():
    result = reconstruct_linear(np.stack([TARGET, TARGET / 1.3]), np.stack([WATER, 1.01 * WATER]))
    assert result.image.shape == (2, 128, 128)


def write_npz():
    np.savez("both.npz", tank=TARGET, water=WATER)
    return "both.npz"


def write_structure():
    scipy.io.savemat("both.mat", {"trial": {"tank": TARGET, "water": WATER}})
    return "both.mat"


def write_pattern_matrices():
    patterns = build_adjacent_patterns(16)
    tank, water = (patterns.T @ simulate_potentials(*i) @ patterns for i in ([INCLUSION], []))
    scipy.io.savemat("both.mat", {"Inj": patterns, "Mpat": patterns, "tank": tank, "water": water})
    return "both.mat"


def write_columns():
    rows = np.column_stack([QUADRUPOLES, WATER, TARGET])
    np.savetxt("both.csv", rows, delimiter=",", header="source,sink,plus,minus,water,tank")
    return "both.csv"


@pytest.mark.parametrize(
    ("write", "prefix"),
    [
        (write_npz, ""),
        (write_structure, "trial."),
        (write_pattern_matrices, ""),
        (write_columns, ""),
    ],
)
def test_load_inputs_selects_arrays_in_one_file(write, prefix, real_image):
    path, data = write(), f"{prefix}tank"
    result = reconstruct_linear(path, None, array=data, reference_array=f"{prefix}water")
    np.testing.assert_allclose(result.image, real_image, atol=1e-4)
    with pytest.raises(UsageError, match="--reference-array sand"):
        reconstruct_linear(path, None, array=data, reference_array="sand")


def test_load_inputs_lists_arrays_of_ambiguous_file():
    with pytest.raises(UsageError, match=r"found tank, water\. Select one with --reference-array"):
        reconstruct_linear(TARGET, write_npz())


@pytest.mark.parametrize("selection", ["0:2", ":2", "-3:-1", slice(1, 2)])
def test_load_inputs_selects_reference_frames(selection):
    frames = np.stack([WATER, WATER, TARGET])
    result = reconstruct_linear(frames, None, reference_frames=selection)
    np.testing.assert_allclose(result.image, reconstruct_linear(frames, WATER).image, atol=1e-4)
    assert "to 2 of the recording, counted from 1" in result.report()


INVALID_OPTIONS = {
    "the reference is missing": (None, {}),
    "expected A:B": (None, {"reference_frames": "2"}),
    "0:4: expected a non-empty range within 0:3": ("mean", {"reference_frames": "0:4"}),
    "1:1: expected a non-empty range": ("mean", {"reference_frames": "1:1"}),
    "--reference model has no": ("model", {"reference_frames": "0:1"}),
    "--array tank: the recording has no named arrays": ("mean", {"array": "tank"}),
}


@pytest.mark.parametrize("message", INVALID_OPTIONS)
def test_load_inputs_rejects_invalid_selection(message):
    reference, options = INVALID_OPTIONS[message]
    with pytest.raises(UsageError, match=message):
        reconstruct_linear(np.stack([WATER, WATER, TARGET]), reference, **options)


def test_load_inputs_accepts_recording_objects(real_image):
    data, water = (read_recording(values, protocol="adjacent") for values in (TARGET, WATER))
    np.testing.assert_allclose(reconstruct_linear(data, water, protocol=None).image, real_image)
