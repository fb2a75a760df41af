"""Parsers for the native formats of instruments. All binary numbers are little-endian."""

import re
from dataclasses import replace
from itertools import takewhile

import numpy as np

from eitbench.errors import UsageError, get_first_line
from eitbench.imaging.readers.protocols import Layout
from eitbench.imaging.recording import Patterns, Recording, check_electrode_count

EIDORS_HINT = (
    "Load it in EIDORS with eidors_readdata, and save the values with their stimulation and "
    "meas_select as a .mat file"
)
FULL_LAYOUT = Layout(
    16, drive_step=1, channel_step=1, starts_at_drive=True, includes_driven=False, drive_count=16
)
HALF_LAYOUT = replace(FULL_LAYOUT, includes_reciprocal=False)

GOE_MF_FRAME_LENGTH = 256  # float32 values: the readings, then currents and auxiliary inputs
FIRST_RECIPROCAL_INDEX = 38  # of the first reading that is the reciprocal of an earlier one

# The factors that undo the amplification of the channels 2 to 14 electrodes from the drive.
SHEFFIELD_FACTORS = 849, 213, 87, 45, 28, 21, 19, 21, 28, 45, 87, 213, 849

DRAEGER_SIGNATURE, DRAEGER_SIGNATURE_WINDOW = b"---Draeger EIT-Software", 80
DRAEGER_FRAME_BYTES = {32: 5200, 51: 5495}  # by format version; the layout of 31 is undocumented
DRAEGER_FRAME_OFFSET = 16  # bytes from the end of the header to the first frame's values
# A frame starts with float64 values. Its readings are a weighted sum of two blocks of them.
DRAEGER_BLOCK_WEIGHTS = {0: 0.00098242, 322: -0.00019607}  # by the block's first index

SCIOSPEC_V1_HEADER_LENGTH = 9  # later versions have more lines, with the version as the second
# Indices of header fields, counted from the line with the frame's name.
FREQUENCY_FIELD, FREQUENCY_COUNT_FIELD, AMPLITUDE_FIELD = 2, 5, 6
FRAME_RATE_FIELD, MODE_FIELD = 7, 11
# By measurement mode: channel k is U(k) − U(k + step), or U(k) against the ground if that is 0.
SCIOSPEC_CHANNEL_STEPS = {1: 0, 2: 1, 3: 3, 4: 5}


def parse_goe_mf(name: str, content: bytes) -> Recording:
    """Parse a Goe-MF II `.get` file, with 208 readings or the 104 non-reciprocal ones."""
    if content.startswith(b"---"):
        raise UsageError(
            f"{name} starts with a text header, so it is no Goe-MF file. {EIDORS_HINT}"
        )
    frames, notes = _split_float32_frames(name, content, GOE_MF_FRAME_LENGTH, "Goe-MF")
    quadrupoles = FULL_LAYOUT.quadrupoles
    recording = Recording(name, FULL_LAYOUT.patterns, frames[:, : len(quadrupoles)], notes=notes)
    if frames[:, FIRST_RECIPROCAL_INDEX].any():
        return recording
    source, _, _, minus = quadrupoles.T
    return recording[source < minus]


def parse_sheffield(name: str, content: bytes) -> Recording:
    """Parse a Sheffield Mk 1 `.RAW` file, with the 104 non-reciprocal readings."""
    source, _, _, minus = HALF_LAYOUT.quadrupoles.T
    frames, notes = _split_float32_frames(name, content, len(source), "Sheffield Mk 1")
    factors = np.take(SHEFFIELD_FACTORS, minus - source - 2)
    return Recording(name, HALF_LAYOUT.patterns, frames * factors, notes=notes)


def is_draeger(content: bytes) -> bool:
    """Test for the signature of a Dräger PulmoVista file."""
    return DRAEGER_SIGNATURE in content[:DRAEGER_SIGNATURE_WINDOW]


def parse_draeger(name: str, content: bytes) -> Recording:
    """Parse a Dräger `.eit` file. Its header holds patient data, so only the frame rate is read."""
    version, header_bytes = np.frombuffer(content, "<u4", 2).tolist()
    if version not in DRAEGER_FRAME_BYTES:
        raise UsageError(
            f"{name} is a Dräger file of format {version}, which eitbench does not read: expected "
            f"{' or '.join(map(str, DRAEGER_FRAME_BYTES))}. {EIDORS_HINT}"
        )
    reading_count, frame_bytes = len(FULL_LAYOUT.quadrupoles), DRAEGER_FRAME_BYTES[version]
    value_count = max(DRAEGER_BLOCK_WEIGHTS) + reading_count
    start = header_bytes + DRAEGER_FRAME_OFFSET
    # The last frame needs its values only, and not the metadata that follow them.
    frame_count = (len(content) - start - 8 * value_count) // frame_bytes + 1
    if frame_count < 1:
        raise UsageError(f"{name} is a Dräger file that ends before its first frame")
    frames = np.ndarray((frame_count, value_count), "<f8", content, start, (frame_bytes, 8))
    values = np.sum(
        [weight * frames[:, i : i + reading_count] for i, weight in DRAEGER_BLOCK_WEIGHTS.items()],
        axis=0,
    )
    is_truncated = len(content) > start + frame_count * frame_bytes
    notes = (_describe_truncation(name),) if is_truncated else ()
    recording = Recording(name, FULL_LAYOUT.patterns, values, notes=notes)
    match = re.search(rb"Framerate \[Hz\]:[ \t]*(\d+(?:[.,]\d+)?)", content[:header_bytes])
    return _add_times(recording, float(match[1].replace(b",", b".")) if match else 0, first_index=0)


def parse_sciospec(name: str, content: bytes) -> Recording:
    """Parse one frame of a Sciospec `.eit` file, at its first frequency."""
    lines = content.decode("utf-8-sig", errors="replace").splitlines()
    try:
        return _parse_sciospec_lines(name, lines)
    except (ValueError, IndexError) as error:
        cause = get_first_line(error)[:80]
        raise UsageError(f"{name} is not a complete Sciospec frame: {cause}") from None


def _parse_sciospec_lines(name: str, lines: list[str]) -> Recording:
    """Parse the header, and for each drive a line of electrodes and a line per frequency."""
    header_length = int(lines[0])
    header, body = lines[:header_length], [line for line in lines[header_length:] if line.strip()]
    fields = header[1:] if header_length == SCIOSPEC_V1_HEADER_LENGTH else header[2:]
    frequency_count = int(fields[FREQUENCY_COUNT_FIELD])
    drives = np.loadtxt(body[:: frequency_count + 1], int, ndmin=2)
    interleaved = np.loadtxt(body[1 :: frequency_count + 1], ndmin=2)
    if len(interleaved) != len(drives):
        raise ValueError("the last drive has no voltages")
    voltages = interleaved.view(complex)

    named_fields = {key: text for key, _, text in (line.partition(":") for line in header)}
    connected, stored = np.unique(drives).tolist(), list(range(1, voltages.shape[1] + 1))
    if text := named_fields.get("MeasurementChannels"):
        connected = np.loadtxt([text], int, delimiter=",").tolist()
    if text := named_fields.get("MeasurementChannelsIndependentFromInjectionPattern"):
        stored = np.loadtxt([text], int, delimiter=",").tolist()
    check_electrode_count(name, len(connected))
    voltages = voltages[:, [stored.index(channel) for channel in connected]]
    identity = np.eye(len(connected))
    source, sink = identity[[[connected.index(channel) for channel in row] for row in drives.T]]
    patterns = Patterns.from_matrices(
        (source - sink).T, _make_sciospec_channels(name, fields, len(connected))
    )
    notes = (f"used the first frequency, {fields[FREQUENCY_FIELD]} Hz",)
    values = voltages.reshape(1, -1) / float(fields[AMPLITUDE_FIELD])
    recording = Recording(name, patterns, values, notes=notes if frequency_count > 1 else ())
    frame_number = re.search(r"_(\d+)\s*$", fields[0])  # as in setup_00200
    first_index = int(frame_number[1]) - 1 if frame_number else 0
    return _add_times(recording, float(fields[FRAME_RATE_FIELD]), first_index)


def _make_sciospec_channels(name: str, fields: list[str], electrode_count: int) -> np.ndarray:
    """Return the (electrodes, channels) matrix of the measurement mode. Old files have mode 1."""
    positional_fields = list(takewhile(lambda field: "Channels" not in field, fields))
    mode = int(float(fields[MODE_FIELD])) if len(positional_fields) > MODE_FIELD else 1
    if mode not in SCIOSPEC_CHANNEL_STEPS:
        raise UsageError(f"{name}: the Sciospec measurement mode is {mode}, expected 1 to 4")
    identity, step = np.eye(electrode_count), SCIOSPEC_CHANNEL_STEPS[mode]
    return identity - np.roll(identity, step, axis=0) if step else identity


def _split_float32_frames(
    name: str, content: bytes, frame_length: int, format_name: str
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the complete frames, and a note if an incomplete one follows them."""
    frame_bytes = 4 * frame_length
    frame_count, excess_bytes = divmod(len(content), frame_bytes)
    if not frame_count:
        raise UsageError(
            f"{name} has {len(content)} bytes, but a {format_name} frame has {frame_bytes}"
        )
    frames = np.frombuffer(content, "<f4", frame_count * frame_length).reshape(frame_count, -1)
    return frames, (_describe_truncation(name),) if excess_bytes else ()


def _describe_truncation(name: str) -> str:
    return f"{name} ends within a frame, which was left out"


def _add_times(recording: Recording, frame_rate: float, first_index: int) -> Recording:
    if not frame_rate > 0:
        return recording
    times = (first_index + np.arange(len(recording.values))) / frame_rate
    return replace(recording, frame_rate=frame_rate, times=times)
