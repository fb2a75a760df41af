"""Loading of the data and the reference as real values of the same readings."""

import re
from dataclasses import replace

import numpy as np

from eitbench.errors import UsageError
from eitbench.imaging.readers import Sources, list_sources, read_sources
from eitbench.imaging.readers.options import ReadOptions
from eitbench.imaging.recording import Patterns, Recording, align_recording
from eitbench.imaging.robust_statistics import (
    average_frames,
    estimate_phase,
    fit_gain,
    sample_frames,
)

MAX_FRAMES = 60_000  # their images take 4 GB
# Consecutive frames whose gains differ by more than these fractions are not frames of one
# recording. A reference is stationary, whereas the conductivity in the data can change.
MAX_REFERENCE_GAIN_STEP, MAX_DATA_GAIN_STEP = 0.15, 0.5


def load_inputs(
    file: Sources,
    reference: Sources | None,
    options: ReadOptions,
    reference_array: str | None = None,
    reference_frames: str | slice | None = None,
) -> tuple[Recording, Recording | None]:
    """Return the data, and the reference aligned to it.

    The reference is the data object itself for `"mean"`, and None for `"model"`.
    """
    has_selection = reference_array is not None or reference_frames is not None
    if reference is None and not has_selection:
        raise UsageError(
            "the reference is missing: give --reference FILE, mean or model, or select it in the "
            "data's own file with --reference-array or --reference-frames"
        )
    is_own = reference is None or _is_keyword(reference, "mean")
    data = baseline = read_sources(file, options, "the recording")
    if (frame_count := len(data.values)) > MAX_FRAMES:
        raise UsageError(f"{data.name} has {frame_count} frames; the limit is {MAX_FRAMES}")
    if _is_keyword(reference, "model"):
        if has_selection:
            raise UsageError("--reference model has no --reference-array or --reference-frames")
        return _convert_to_real(*_merge_complex_parts(data, data))[0], None
    if reference_array is not None or not is_own:
        options = replace(options, array=reference_array, array_flag="--reference-array")
        sources = file if reference is None or is_own else reference
        baseline = align_recording(read_sources(sources, options, "the reference"), data)
    elif frame_count == 1:
        raise UsageError(f"{data.name} has one frame, so its mean cannot be the reference")
    data, baseline = _merge_complex_parts(data, baseline)
    if reference_frames is not None:
        baseline = _select_frames(baseline, reference_frames)
    return _convert_to_real(data, baseline)


def _select_frames(recording: Recording, selection: str | slice) -> Recording:
    """Apply a slice, or its text `A:B`, to the frames."""
    frame_count = len(recording.values)
    frames = selection
    if isinstance(selection, str) and (match := re.fullmatch(r"(-?\d+)?:(-?\d+)?", selection)):
        frames = slice(*(None if bound is None else int(bound) for bound in match.groups()))
    if not isinstance(frames, slice):
        raise UsageError(f"--reference-frames: expected A:B, such as 0:20, got {selection!r}")
    indices = range(frame_count)[frames]
    if not indices or max(abs(frames.start or 0), abs(frames.stop or 0)) > frame_count:
        raise UsageError(
            f"--reference-frames {selection}: expected a non-empty range within 0:{frame_count}, "
            f"the frames of {recording.name}"
        )
    note = (
        f"the reference is the mean of frames {indices[0] + 1} to {indices[-1] + 1} of "
        f"{recording.name}, counted from 1"
    )
    notes = (*recording.notes, note)
    return replace(recording, values=recording.values[frames], times=None, notes=notes)


def _is_keyword(reference: Sources | None, keyword: str) -> bool:
    sources = [] if reference is None else list_sources(reference)
    return len(sources) == 1 and isinstance(sources[0], str) and sources[0] == keyword


def _merge_complex_parts(data: Recording, reference: Recording) -> tuple[Recording, Recording]:
    """Recognise real and imaginary columns without a header, which are read as two frames.

    They are merged if both inputs have two columns and those of the reference differ in gain.
    Any other input with such columns is ambiguous, and is rejected.
    """
    is_separate = reference is not data
    is_reference_split = is_separate and _has_gain_steps(reference, MAX_REFERENCE_GAIN_STEP)
    is_one_pair_each = len(data.values) == len(reference.values) == 2
    if is_reference_split and is_one_pair_each and data.has_unnamed_columns:
        note = "took the two columns as the real and imaginary parts of one frame"
        data, reference = (
            replace(part, values=np.array([[1, 1j]]) @ part.values, notes=(*part.notes, note))
            for part in (data, reference)
        )
    elif is_reference_split or _has_gain_steps(data, MAX_DATA_GAIN_STEP):
        raise UsageError(
            f"{(reference if is_reference_split else data).name}: its columns differ too much to "
            "be frames, and may be real and imaginary parts. If so, give each frame a file with "
            "the header line real,imag, or write complex values such as 1.2-0.1j. If they are "
            "frames, give each a file of its own"
        )
    return data, reference


def _has_gain_steps(recording: Recording, max_step: float) -> bool:
    """Test whether the second of each pair of unnamed columns has another gain than the first."""
    if not recording.has_unnamed_columns:
        return False
    pairs = sample_frames(recording.values.reshape(-1, 2, len(recording.patterns)))
    gains = np.array([fit_gain(second, first) for first, second in np.nan_to_num(pairs)])
    return bool(np.median(np.abs(gains - 1) / np.abs(gains).clip(min=1)) > max_step)


def _convert_to_real(data: Recording, reference: Recording) -> tuple[Recording, Recording]:
    """Rotate both by the phase of the reference, so that a phase common to both has no effect."""
    is_reference_complex = np.iscomplexobj(reference.values)
    if not is_reference_complex and not np.iscomplexobj(data.values):
        return data, reference
    phase = estimate_phase(sample_frames((reference if is_reference_complex else data).values))
    degrees = np.degrees(phase)
    note = f"used the real part of the complex values, after removing a phase of {degrees:.1f}°"

    rotation = np.exp(-1j * phase)
    baseline = average_frames(sample_frames(reference.values))
    baseline = baseline * rotation if is_reference_complex else baseline
    has_fixed_sign = _find_fixed_signs(data.patterns)

    def take_real_part(recording: Recording) -> Recording:
        if not np.iscomplexobj(recording.values):
            return recording
        rotated = recording.values * rotation
        values = np.where(has_fixed_sign, _restore_amplitudes(rotated, baseline), rotated.real)
        return replace(recording, values=values, notes=(*recording.notes, note))

    real_data = take_real_part(data)
    return real_data, real_data if reference is data else take_real_part(reference)


def _find_fixed_signs(patterns: Patterns) -> np.ndarray:
    """Select the readings whose drive and channel do not cross, and so never change sign in 2-D."""
    drives, channels = np.hsplit(patterns.quadrupoles, 2)
    is_between = (channels > drives.min(1)[:, None]) & (channels < drives.max(1)[:, None])
    return patterns.is_bipolar & (is_between[:, 0] == is_between[:, 1])


def _restore_amplitudes(values: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Return the real parts, with the amplitude that a phase change has moved out of them.

    A capacitive object rotates the readings, whose real parts then shrink as they do beside a
    conductor. The imaginary part of `baseline` is the instrument's crosstalk, and is not counted.
    """
    quadrature = np.minimum(np.abs(values.imag - baseline.imag), np.abs(values.imag))
    return np.copysign(np.hypot(values.real, quadrature), baseline.real)
