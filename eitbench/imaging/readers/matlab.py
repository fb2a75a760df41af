"""Reader for array files: pattern matrices (KIT4, KTC), EIDORS structures or unlabelled values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from eitbench.errors import UsageError
from eitbench.imaging.readers.options import ReadOptions
from eitbench.imaging.readers.unlabelled import label_values, reshape_to_frames
from eitbench.imaging.recording import Patterns, Recording, check_electrode_count
from eitbench.io.arrays import load_variables

VOLTAGE_NAMES = "Uel", "Uelref"
DRIVE_NAMES = "CurrentPattern", "Inj", "Injref"
CHANNEL_NAMES = "MeasPattern", "Mpat"
PREFERRED_NAMES = "meas", "voltage", "voltages", "data", "frames", "v", "vv"  # of several arrays
SELECTION_NAMES = "meas_select", "meas_sel"
MIN_FRAME_LENGTH = 20  # smaller arrays are assumed to be settings

Variables = dict[str, Any]


def read_arrays(path: Path, options: ReadOptions) -> Recording:
    """Read a `.mat`, `.npz` or `.npy` file."""
    variables = load_variables(path)
    arrays = dict(_find_arrays(variables))
    if options.array is not None:
        if options.array not in arrays:
            raise UsageError(
                f"{options.array_flag} {options.array}: expected one of the arrays of {path}, "
                f"which are {', '.join(arrays) or 'none'}"
            )
        arrays = {options.array: arrays[options.array]}
    if variables.keys() & DRIVE_NAMES:
        return _read_pattern_matrices(path, variables, options.array)
    if stimulation := next(_find_stimulations(variables), None):
        return _read_eidors(path, variables, stimulation, arrays, options)
    return label_values(str(path), _select_array(path, arrays, options), options)


def _read_pattern_matrices(path: Path, variables: Variables, name: str | None) -> Recording:
    """Read voltages with their pattern matrices. Without channels, they are potentials."""

    def get_array(names: tuple[str, ...]) -> np.ndarray:
        for key in names:
            if isinstance(variables.get(key), np.ndarray):
                return variables[key]
        raise UsageError(f"{path}: expected an array {' or '.join(names)}")

    drives = np.nan_to_num(get_array(("Injref", *DRIVE_NAMES) if name == "Uelref" else DRIVE_NAMES))
    channels = get_array(CHANNEL_NAMES) if variables.keys() & CHANNEL_NAMES else np.eye(len(drives))
    are_real_matrices = all(m.ndim == 2 and np.isrealobj(m) for m in (drives, channels))
    if not are_real_matrices or len(drives) != len(channels):
        raise UsageError(
            f"{path}: expected real pattern matrices with a row for each electrode, "
            f"got shapes {drives.shape} and {channels.shape}"
        )
    check_electrode_count(path, len(drives))
    voltages = get_array((name,) if name else VOLTAGE_NAMES)
    frames = reshape_to_frames(str(path), voltages, drives.shape[1], channels.shape[1])
    patterns = Patterns.from_matrices(drives.astype(float), np.nan_to_num(channels.astype(float)))
    return Recording(str(path), patterns, frames)


def _read_eidors(
    path: Path,
    variables: Variables,
    stimulation: list[Variables],
    arrays: dict[str, np.ndarray],
    options: ReadOptions,
) -> Recording:
    try:
        voltages = [drive["meas_pattern"].real.astype(float) for drive in stimulation]
        currents = [
            np.broadcast_to(drive["stim_pattern"].real.ravel(), channels.shape).astype(float)
            for drive, channels in zip(stimulation, voltages, strict=True)
        ]
        patterns = Patterns(np.vstack(currents), np.vstack(voltages))
    except (AttributeError, ValueError):
        raise UsageError(
            f"{path}: each stim_pattern needs a row, and each meas_pattern a column, "
            "for each electrode"
        ) from None
    check_electrode_count(path, patterns.electrode_count)
    # `eidors_readdata` returns a value for each pair of electrodes; `meas_select` marks the used.
    count = len(patterns)
    selection = next(_find_selections(variables), np.ones(count)).ravel().astype(bool)
    lengths = {count, len(selection)} if selection.sum() == count else {count}
    arrays = {name: array for name, array in arrays.items() if lengths & set(array.shape)}
    if not arrays:
        raise UsageError(
            f"{path}: no array has the {count} values that its stimulation measures. "
            "If it has more, save meas_select too"
        )
    values = _select_array(path, arrays, options)
    frames = np.atleast_2d(values.T if len(values) in lengths else values)
    if frames.ndim != 2:
        raise UsageError(f"{path}: expected a column for each frame, got shape {values.shape}")
    return Recording(
        str(path), patterns, frames if frames.shape[1] == count else frames[:, selection]
    )


def _find_stimulations(content: Any) -> Iterator[list[Variables]]:
    """Yield the structure arrays with patterns at any depth, as in `img.fwd_model.stimulation`."""
    structures = [item for item in _ensure_list(content) if isinstance(item, dict)]
    if structures and all({"stim_pattern", "meas_pattern"} <= item.keys() for item in structures):
        yield structures
    for structure in structures:
        for field in structure.values():
            yield from _find_stimulations(field)


def _find_selections(structure: Variables) -> Iterator[np.ndarray]:
    for name, field in structure.items():
        if isinstance(field, dict):
            yield from _find_selections(field)
        elif name in SELECTION_NAMES and isinstance(field, np.ndarray):
            yield field


def _find_arrays(variables: Variables) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the variables that may be measurements, by names such as `v` or `trial.v`.

    An EIDORS data structure stands for its field `meas`.
    """
    for name, content in variables.items():
        if (
            isinstance(content, dict)
            and "meas" not in content
            and not any(_find_stimulations(content))
        ):
            yield from ((f"{name}.{field}", array) for field, array in _find_arrays(content))
        items = [i.get("meas") if isinstance(i, dict) else i for i in _ensure_list(content)]
        arrays = [item for item in items if isinstance(item, np.ndarray)]
        if name in SELECTION_NAMES or len({array.shape for array in arrays}) != 1:
            continue
        if arrays[0].size >= MIN_FRAME_LENGTH:
            yield name, arrays[0] if len(arrays) == 1 else np.column_stack(arrays)


def _select_array(path: Path, arrays: dict[str, np.ndarray], options: ReadOptions) -> np.ndarray:
    names = list(arrays) if len(arrays) == 1 else [n for n in arrays if n in PREFERRED_NAMES]
    if len(names) != 1:
        raise UsageError(
            f"{path}: expected one array of measurements, or one named meas, "
            f"but found {', '.join(arrays) or 'none'}. Select one with {options.array_flag}"
        )
    return arrays[names[0]]


def _ensure_list(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]
