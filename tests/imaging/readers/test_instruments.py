"""The native formats of instruments."""

import numpy as np
import pytest

from eitbench import UsageError
from tests.imaging.readers.support import POTENTIALS, assert_readings, read_source
from tests.support.tanks import QUADRUPOLES, TARGET, make_quadrupoles, write_draeger, write_lines

IS_RECIPROCAL = QUADRUPOLES[:, 3] < QUADRUPOLES[:, 0]


def test_parse_goe_mf_accepts_full_and_half_frames():
    frames = np.zeros((2, 256), "<f4")
    frames[:, :208] = np.outer([1, 2], TARGET)
    frames.tofile("t.get")
    assert_readings(read_source("t.get"), (1, 2))
    frames[:, np.flatnonzero(IS_RECIPROCAL)] = 0
    frames.tofile("t.get")
    assert_readings(read_source("t.get"), (1, 2), QUADRUPOLES[~IS_RECIPROCAL])


def make_sciospec_lines(voltages, mode=None, frame_number=1):
    """Format (channels, drives) voltages. Without a mode, use the shorter, older header."""
    header = [2, f"setup_{frame_number:05}", "date", 1e4, 1e4, 1, 1, 0.005, 20, 0]
    header += [] if mode is None else [1.0, 1, mode, 1, 1]
    header.append(f"MeasurementChannels: {','.join(map(str, range(1, 17)))}")
    lines = [str(len(header) + 1), *map(str, header)]
    for drive, column in enumerate(voltages.T):
        interleaved = np.zeros((32, 2))
        interleaved[:16] = 0.005 * np.outer(column, [1, 0.1])
        lines += [f"{drive + 1} {(drive + 1) % 16 + 1}", "\t".join(map(str, interleaved.ravel()))]
    return lines


def test_parse_sciospec_accepts_frame_and_rejects_truncation():
    lines = make_sciospec_lines(POTENTIALS + np.arange(16))
    assert_readings(read_source(write_lines(lines, "t.eit")), [1 + 0.1j])
    with pytest.raises(UsageError, match="not a complete Sciospec frame"):
        read_source(write_lines(lines[:-1], "t.eit"))


@pytest.mark.parametrize(("mode", "step"), [(2, 1), (3, 3), (4, 5)])
def test_parse_sciospec_accepts_differential_modes(mode, step):
    voltages = POTENTIALS - np.roll(POTENTIALS, -step, axis=0)
    recording = read_source(write_lines(make_sciospec_lines(voltages, mode), "t.eit"))
    assert_readings(recording, [1 + 0.1j], make_quadrupoles(channel_step=step))


def test_parse_sciospec_times_frames_by_their_numbers():
    paths = [write_lines(make_sciospec_lines(POTENTIALS, 1, n), f"{n}.eit") for n in (1, 41)]
    recording = read_source(paths)
    assert (recording.frame_rate, recording.times.tolist()) == (20, [0, 2])
    assert read_source(paths[::-1]).times is None


def test_parse_sheffield_undoes_amplification():
    source, _, _, minus = QUADRUPOLES[~IS_RECIPROCAL].T
    factors = np.array([849, 213, 87, 45, 28, 21, 19, 21, 28, 45, 87, 213, 849])[minus - source - 2]
    np.outer([1, 2], TARGET[~IS_RECIPROCAL] / factors).astype("<f4").tofile("t.RAW")
    assert_readings(read_source("t.RAW"), (1, 2), QUADRUPOLES[~IS_RECIPROCAL])


@pytest.mark.parametrize(("version", "frame_bytes"), [(32, 5200), (51, 5495)])
def test_parse_draeger_reads_frames_and_rate_but_no_patient_data(version, frame_bytes):
    path = write_draeger("t.eit", np.outer([1, 2, 3], TARGET), version, frame_bytes)
    recording = read_source(path)
    assert_readings(recording, (1, 2, 3))
    assert (recording.frame_rate, recording.times.tolist()) == (20, [0, 0.05, 0.1])
    assert "Patient" not in repr(recording)
    path.write_bytes(path.read_bytes()[:-3000])
    truncated = read_source(path)
    assert_readings(truncated, (1, 2))
    assert truncated.notes == ("t.eit ends within a frame, which was left out",)


@pytest.mark.parametrize("version", [31, 77])
def test_parse_draeger_names_unread_format(version):
    with pytest.raises(UsageError, match=rf"format {version}, .*not read.*32 or 51.*EIDORS"):
        read_source(write_draeger("t.eit", [TARGET], version))


def test_parse_draeger_rejects_missing_frames():
    with pytest.raises(UsageError, match="ends before its first frame"):
        read_source(write_draeger("t.eit", []))


@pytest.mark.parametrize(("name", "message"), [("t.eit", "Swisstom"), ("t.dat", "an instrument")])
def test_read_sources_names_unsupported_binary_format(name, message):
    np.arange(5000).tofile(name)
    with pytest.raises(UsageError, match=f"binary format.*{message}.*eidors_readdata"):
        read_source(name, "adjacent")
