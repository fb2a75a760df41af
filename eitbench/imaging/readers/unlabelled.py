"""Reading of values that come without their electrode numbers."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from eitbench.errors import UsageError
from eitbench.imaging.readers.options import MAX_FILE_BYTES, ReadOptions
from eitbench.imaging.readers.protocols import PROTOCOL_NAMES, infer_layout, is_protocol_name
from eitbench.imaging.recording import Patterns, Recording, check_electrode_count
from eitbench.io.delimited_text import DelimitedTable


def label_values(name: str, values: np.ndarray, options: ReadOptions) -> Recording:
    """Assign patterns to a vector, or to a matrix of frames, by `options.protocol`."""
    values = np.atleast_2d(values)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "iufc":
        raise UsageError(
            f"{name}: expected a vector or a matrix of numbers, "
            f"got shape {values.shape} and type {values.dtype}"
        )
    if options.protocol is None:
        raise UsageError(
            f"{name} does not name each value's electrodes. Give --protocol ({PROTOCOL_NAMES}), "
            "or a header line with the columns source,sink,plus,minus,voltage"
        )
    protocol = str(options.protocol)
    values = values.astype(np.result_type(values, float), copy=False)
    if is_protocol_name(protocol):
        recording = infer_layout(name, values, protocol, options.electrode_count)
    elif Path(protocol).is_file():
        recording = _label_potentials(name, values, Path(protocol), options.electrode_count)
    else:
        raise UsageError(
            f"--protocol {protocol!r}: expected {PROTOCOL_NAMES}, or a file of current patterns"
        )
    has_unnamed_columns = np.isrealobj(values) and len(recording.values) % 2 == 0
    return replace(recording, has_unnamed_columns=has_unnamed_columns)


def reshape_to_frames(
    name: str, values: np.ndarray, drive_count: int, channel_count: int
) -> np.ndarray:
    """Reshape to (frames, readings), with the channel varying fastest."""
    if values.shape == (channel_count, drive_count):
        return values.T.reshape(1, -1)
    if values.shape == (drive_count, channel_count):
        return values.reshape(1, -1)
    if values.ndim == 3 and values.shape[:2] == (channel_count, drive_count):
        return values.T.reshape(values.shape[2], -1)
    for frames in values.T, values:
        if frames.shape[1:] == (drive_count * channel_count,):
            return frames
    raise UsageError(
        f"{name}: expected {channel_count}×{drive_count} voltages for its patterns, "
        f"got shape {values.shape}"
    )


def _label_potentials(
    name: str, values: np.ndarray, pattern_path: Path, electrode_count: int | None
) -> Recording:
    """Take `values` as the potentials of all electrodes, under each pattern of `pattern_path`."""
    currents, _ = DelimitedTable(pattern_path, MAX_FILE_BYTES).parse_matrix()
    if 1 in currents.shape:
        if not electrode_count or currents.size % electrode_count:
            raise UsageError(
                f"{pattern_path} lists {currents.size} currents: "
                "give --electrodes with a count that divides that number"
            )
        currents = currents.reshape(-1, electrode_count).T
    elif np.abs(currents.sum(1)).mean() < np.abs(currents.sum(0)).mean():  # a row per pattern
        currents = currents.T
    electrode_count, drive_count = currents.shape
    check_electrode_count(pattern_path, electrode_count)
    if 1 in values.shape and values.size == currents.size + 1:  # the first is the current amplitude
        amplitude, potentials = values.flat[0], values.flat[1:]
        values = potentials[None] / amplitude
    patterns = Patterns.from_matrices(np.nan_to_num(currents.real), np.eye(electrode_count))
    return Recording(name, patterns, reshape_to_frames(name, values, drive_count, electrode_count))
