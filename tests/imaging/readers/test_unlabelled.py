"""Values without electrode numbers are labelled by their protocol."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eitbench import UsageError
from eitbench.physics.patterns import build_adjacent_patterns
from tests.imaging.readers.support import POTENTIALS, assert_readings, read_source, save_matrix
from tests.support.tanks import (
    INCLUSION,
    QUADRUPOLES,
    TARGET,
    make_quadrupoles,
    simulate_readings,
    write_lines,
)


@given(
    st.sampled_from([("adjacent", 1, 1), ("opposite", 8, 1), ("skip-2", 3, 3), ("skip-4", 5, 1)]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_infer_layout_recovers_order(protocol, from_drive, driven, is_transposed):
    name, *steps = protocol
    values = simulate_readings(make_quadrupoles(16, *steps, from_drive, driven), INCLUSION)
    frames = np.outer([1, 2, 3], values)
    recording = read_source(frames.T if is_transposed else frames, name)
    assert_readings(recording, (1, 2, 3), make_quadrupoles(16, *steps))


def join_values(values, delimiter=","):
    return delimiter.join(map(str, values))


WRITERS = {
    "vector": lambda: save_matrix(TARGET, header="voltage"),
    "row per drive": lambda: save_matrix(
        TARGET.reshape(16, 13), delimiter=";", header="a title", footer="the end"
    ),
    "numbered": lambda: save_matrix(np.column_stack([np.arange(208), TARGET]), delimiter=","),
    "text columns": lambda: write_lines(
        ["label,u,note", "-,V,", *(f"E{n},{value},fine" for n, value in enumerate(TARGET))]
    ),
    "decimal commas": lambda: write_lines(str(value).replace(".", ",") for value in TARGET),
    "Python list": lambda: write_lines([str(TARGET.tolist())]),
    "list of NumPy scalars": lambda: write_lines([f"v = {list(TARGET)}"]),
    "printed matrix": lambda: write_lines([repr(TARGET.reshape(16, 13))]),
    "MATLAB matrix": lambda: write_lines(
        ["v = [", *(f"{join_values(row, ' ')};" for row in TARGET.reshape(16, 13)), "];"]
    ),
    "label": lambda: write_lines(["current: 5", f"magnitudes : {join_values(TARGET)},"]),
    "serial monitor": lambda: write_lines([f"12:00:01.5 -> frame 3:\t{join_values(TARGET, ' ')}"]),
    "time of day": lambda: write_lines([f"12:00:01,{join_values(TARGET)}"]),
    "units row": lambda: write_lines(["real,imag", "-,V", *(f"{value},0" for value in TARGET)]),
    "potentials": lambda: save_matrix((POTENTIALS + np.arange(16)).T.ravel()),
}


@pytest.mark.parametrize("layout", WRITERS)
def test_label_values_accepts_layout(layout):
    assert_readings(read_source(WRITERS[layout](), "adjacent"))


def test_infer_layout_splits_blocks_of_drives():
    path = save_matrix(np.outer([1, 1.1, 1.2], TARGET).reshape(48, 13))
    assert_readings(read_source(path, "adjacent"), (1, 1.1, 1.2))
    lines = Path(path).read_text().splitlines()
    labelled = ["Frame 1", *lines[:16], "Frame 2", *lines[16:32], "Frame 3", *lines[32:]]
    assert_readings(read_source(write_lines(labelled), "adjacent"), (1, 1.1, 1.2))


@pytest.mark.parametrize("frame_count", [1, 2, 40])  # 8 electrodes have 40 readings
def test_infer_layout_recognises_half_frames(frame_count):
    is_listed = QUADRUPOLES[:, 0] < QUADRUPOLES[:, 3]
    factors = np.linspace(1, 1.05, frame_count)
    recording = read_source(np.outer(factors, TARGET[is_listed]), "adjacent")
    assert_readings(recording, factors, QUADRUPOLES[is_listed])


@pytest.mark.parametrize("from_drive", [False, True])
def test_infer_layout_uses_reciprocity_if_gains_equalise_magnitudes(from_drive):
    quadrupoles = make_quadrupoles(from_drive=from_drive)
    ratios = simulate_readings(quadrupoles, INCLUSION) / simulate_readings(quadrupoles)
    patterns = read_source(ratios, "adjacent").patterns
    np.testing.assert_array_equal(patterns.quadrupoles, quadrupoles)


def test_label_values_uses_file_of_current_patterns():
    protocol = save_matrix(build_adjacent_patterns(16).T.ravel(), "currents.txt")
    path = save_matrix([0.2, *(0.2 * POTENTIALS.T.ravel())])
    assert_readings(read_source(path, protocol, electrodes=16))


INVALID_FILES = {
    "207×1 values, but a frame of adjacent with 16 electrodes has .*208": (TARGET[:-1], "adjacent"),
    "line 10: a value is 'x'": ([*TARGET[:9], "x", *TARGET[10:]], "adjacent"),
    "line 2: voltage is 'x'": (["real,imag", "x,0", *(f"{v},0" for v in TARGET[1:])], "adjacent"),
    "line 1: a value is '#DIV": (["#DIV/0!,1", *(f"{v},{v}" for v in TARGET[1:])], "adjacent"),
    "misses the protocol skip-2 by ..%, but adjacent by only": (TARGET, "skip-2"),
    "'adjacant': expected adjacent": (TARGET, "adjacant"),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_label_values_rejects_invalid_file(message):
    lines, protocol = INVALID_FILES[message]
    with pytest.raises(UsageError, match=message):
        read_source(write_lines(map(str, lines)), protocol)
