"""Named protocols, which assign electrodes to the values of an unlabelled vector.

Instruments list the readings of one protocol in several layouts. The layout is inferred from the
magnitudes, which decay with the distance from the drive, from their reciprocity, and from the
similarity of the frames. The last two do not depend on a model of the domain.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from eitbench.errors import UsageError
from eitbench.imaging.analytic_disk import compute_disk_readings
from eitbench.imaging.reciprocity import ReciprocalPairs
from eitbench.imaging.recording import Patterns, Recording, standardise_recording
from eitbench.imaging.robust_statistics import compute_misfit, estimate_phase, have_same_sign

PROTOCOL_NAMES = "adjacent, opposite or skip-N"
DEFAULT_ELECTRODE_COUNTS = 16, 32, 8, 64  # tried in this order if the user gives none
MAX_SAMPLED_FRAMES = 15
MAX_COMPLEX_COLUMNS = 4  # the real and imaginary parts of a reference and a frame
# The score of a layout is its misfit, plus its weighted frame variation, plus a penalty if its
# electrode count is not the default or it omits the reciprocal readings.
FRAME_VARIATION_WEIGHT, RARE_LAYOUT_PENALTY = 3, 0.1
# Another protocol is blamed if it reduces the misfit or the asymmetry by MIN_ERROR_RATIO, to
# below MAX_GOOD_ERROR, and increases neither by more than ERROR_TOLERANCE.
MAX_GOOD_ERROR, MIN_ERROR_RATIO, ERROR_TOLERANCE = 0.15, 3, 0.01
SKIP_LIMIT = 8  # skips below this are tried as alternatives


@dataclass(frozen=True)
class Layout:
    """The order of the values in one frame.

    Attributes:
        electrode_count: The number of electrodes.
        drive_step: Drive k injects at electrode k and extracts at electrode k + `drive_step`.
        channel_step: Channel k is U(k + `channel_step`) − U(k), or U(k) against a ground if 0.
        starts_at_drive: Whether each drive's channels start at the drive, or at electrode 1.
        includes_driven: Whether the channels at driven electrodes are listed.
        drive_count: The number of drives.
        includes_reciprocal: Whether both readings of a reciprocal pair are listed, or only the one
            whose channel starts at a higher electrode than its drive.
    """

    electrode_count: int
    drive_step: int
    channel_step: int
    starts_at_drive: bool
    includes_driven: bool
    drive_count: int
    includes_reciprocal: bool = True

    @cached_property
    def quadrupoles(self) -> np.ndarray:
        """The source, sink, plus and minus electrode of each value, counted from 1."""
        source, offset = np.indices((self.drive_count, self.electrode_count)).reshape(2, -1)
        minus = source + offset if self.starts_at_drive else offset
        columns = source, source + self.drive_step, minus + self.channel_step, minus
        quadrupoles = np.column_stack(columns) % self.electrode_count + 1
        if not self.channel_step:
            quadrupoles[:, 3] = 0
        if not self.includes_reciprocal:
            quadrupoles = quadrupoles[quadrupoles[:, 0] < quadrupoles[:, 3]]
        is_driven = (quadrupoles[:, :2, None] == quadrupoles[:, None, 2:]).any((1, 2))
        return quadrupoles if self.includes_driven else quadrupoles[~is_driven]

    @property
    def patterns(self) -> Patterns:
        """The patterns of the values."""
        return Patterns.from_quadrupoles(self.quadrupoles, self.electrode_count)

    def __str__(self) -> str:
        kinds = {0: "potentials against a ground", 1: "differences of neighbours"}
        kind = kinds.get(self.channel_step, f"differences of electrodes {self.channel_step} apart")
        start = "the drive" if self.starts_at_drive else "electrode 1"
        if not self.includes_reciprocal:
            return f"{kind}, without the reciprocal readings"
        return f"{kind}, which for each drive start at {start}"


def is_protocol_name(name: str) -> bool:
    """Test whether `name` is one of `PROTOCOL_NAMES`."""
    return bool(re.fullmatch(r"adjacent|opposite|skip-?\d{1,3}", name.lower()))


def list_layouts(protocol: str, electrode_count: int | None) -> Iterator[Layout]:
    """Yield the layouts in which instruments store a frame of `protocol`."""
    for count in [electrode_count] if electrode_count else DEFAULT_ELECTRODE_COUNTS:
        named_step = {"adjacent": 1, "opposite": count // 2}.get(protocol.lower())
        drive_step = named_step or int(re.sub(r"\D", "", protocol)) + 1
        if drive_step >= count:
            continue
        # The second half of the opposite drives repeats the first, so some instruments omit it.
        drive_counts = (count, drive_step) if 2 * drive_step == count else (count,)
        channel_steps = dict.fromkeys((drive_step, 1, 0))
        for fields in product(channel_steps, (False, True), (False, True), drive_counts):
            yield Layout(count, drive_step, *fields)
        yield Layout(count, drive_step, drive_step, False, False, count, includes_reciprocal=False)


@dataclass(frozen=True, eq=False)
class _Candidate:
    """One way to split the values into `frames`, of shape (frames, values), under a `layout`."""

    name: str
    layout: Layout
    frames: np.ndarray

    @cached_property
    def misfit(self) -> float:
        """The distance of the median frame from a homogeneous disk."""
        predicted = compute_disk_readings(self._sample.patterns)
        if self.layout.channel_step and have_same_sign(self._median_frame):
            return compute_misfit(np.abs(self._median_frame), np.abs(predicted))
        return compute_misfit(self._median_frame, predicted)

    @cached_property
    def frame_variation(self) -> float:
        """The median relative distance of the frames from their median."""
        frames, median = self._sample.values, self._median_frame
        if len(frames) <= MAX_COMPLEX_COLUMNS:  # these need not resemble each other
            return 0
        return float(np.median(np.abs(frames - median).sum(1)) / (np.abs(median).sum() or 1))

    @cached_property
    def asymmetry(self) -> float | None:
        """The violation of reciprocity in the median frame."""
        return ReciprocalPairs(self._sample.patterns).compute_asymmetry(self._median_frame)

    @cached_property
    def _sample(self) -> Recording:
        stride = len(self.frames) // MAX_SAMPLED_FRAMES + 1
        frames = np.nan_to_num(self.frames[::stride], posinf=0, neginf=0)
        sample = standardise_recording(Recording(self.name, self.layout.patterns, frames))
        values = (sample.values * np.exp(-1j * estimate_phase(sample.values))).real
        # Real and imaginary parts that were read as two frames can have opposite signs.
        is_inverted = values @ values[0] < 0
        return replace(sample, values=np.where(is_inverted[:, None], -values, values))

    @cached_property
    def _median_frame(self) -> np.ndarray:
        return np.median(self._sample.values, axis=0)


def infer_layout(
    name: str, values: np.ndarray, protocol: str, electrode_count: int | None
) -> Recording:
    """Split a matrix into frames, under the layout of `protocol` that fits it best."""
    layouts = list(list_layouts(protocol, electrode_count))
    if not layouts:
        raise UsageError(f"--protocol {protocol} needs more electrodes: check --electrodes")
    default_count = layouts[0].electrode_count
    default_lengths = {len(k.quadrupoles) for k in layouts if k.electrode_count == default_count}
    may_be_stream = values.size not in default_lengths
    candidates = [
        _Candidate(name, layout, frames)
        for layout in layouts
        for frames in _split_frames(
            values, layout, may_be_stream and layout.electrode_count == default_count
        )
    ]
    if not candidates:
        raise UsageError(
            f"{name} has {values.shape[0]}×{values.shape[1]} values, but a frame of {protocol} "
            f"with {default_count} electrodes has {' or '.join(map(str, sorted(default_lengths)))}"
        )

    def compute_score(candidate: _Candidate) -> float:
        layout = candidate.layout
        is_common = layout.electrode_count == default_count and layout.includes_reciprocal
        penalty = 0 if is_common else RARE_LAYOUT_PENALTY
        return candidate.misfit + FRAME_VARIATION_WEIGHT * candidate.frame_variation + penalty

    best = min(candidates, key=compute_score)
    if best.misfit > MAX_GOOD_ERROR:
        # Gains can hide the decay of the magnitudes, but leave much of their reciprocity.
        best = min(candidates, key=lambda c: compute_score(c) + _get_asymmetry(c, best))
        _check_other_protocols(protocol, best)
    notes = (f"took the values as {best.layout}",)
    return Recording(name, best.layout.patterns, best.frames, notes=notes)


def _split_frames(values: np.ndarray, layout: Layout, allow_stream: bool) -> Iterator[np.ndarray]:
    """Yield the ways to split a matrix into frames of `layout`.

    A frame is a row, a column, or a block with a row or a column per drive. With `allow_stream`,
    the frames may also follow one another in a vector.
    """
    length = len(layout.quadrupoles)
    if not length or values.size % length:
        return
    for matrix in values, values.T:
        width = matrix.shape[1]
        is_block = width > 1 and (values.size == length or width * layout.drive_count == length)
        if width == length or (len(matrix) > 1 and is_block) or (len(matrix) == 1 and allow_stream):
            yield matrix.reshape(-1, length)


def _get_asymmetry(candidate: _Candidate, fallback: _Candidate) -> float:
    """Return the asymmetry. A layout without reciprocal pairs gains nothing over `fallback`."""
    return (fallback.asymmetry or 0) if candidate.asymmetry is None else candidate.asymmetry


def _check_other_protocols(protocol: str, stated: _Candidate) -> None:
    """Reject `protocol` if another one with as many values fits much better."""
    count = stated.layout.electrode_count
    skips = [f"skip-{skip}" for skip in range(1, min(count // 2 - 1, SKIP_LIMIT))]
    for other_protocol in "adjacent", "opposite", *skips:
        for layout in list_layouts(other_protocol, count):
            is_other = layout.channel_step and layout.drive_step != stated.layout.drive_step
            if not is_other or len(layout.quadrupoles) != stated.frames.shape[1]:
                continue
            other = replace(stated, layout=layout)
            if _is_clearly_better(other, stated):
                raise UsageError(
                    f"{stated.name} misses the protocol {protocol} by {stated.misfit:.0%}, "
                    f"but {other_protocol} by only {other.misfit:.0%}: check --protocol"
                )


def _is_clearly_better(other: _Candidate, stated: _Candidate) -> bool:
    if other.misfit > stated.misfit + ERROR_TOLERANCE:
        return False
    errors = [(other.misfit, stated.misfit)]
    if other.asymmetry is not None and stated.asymmetry is not None:
        errors.append((other.asymmetry, stated.asymmetry))
    return all(new <= old + ERROR_TOLERANCE for new, old in errors) and any(
        new < MAX_GOOD_ERROR and MIN_ERROR_RATIO * (new + ERROR_TOLERANCE) < old
        for new, old in errors
    )
