"""The format-independent representation of measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import scipy.sparse

from eitbench.errors import UsageError
from eitbench.physics.patterns import build_adjacent_patterns

PATTERN_DECIMALS = 4  # two patterns are equal if they agree to this many decimals
MAX_CURRENT_IMBALANCE = 0.05  # |sum of a pattern's currents| / sum of their magnitudes
MIN_ELECTRODES, MAX_ELECTRODES = 4, 128


@dataclass(frozen=True, eq=False)
class Patterns:
    """The current pattern (drive) and the measurement pattern (channel) of each reading.

    Reading i is `voltages[i] @ U`, where U holds the electrode potentials under `currents[i]`.

    Attributes:
        currents: The current into each electrode, of shape (readings, electrodes).
        voltages: The weight of each electrode's potential, of shape (readings, electrodes).
    """

    currents: np.ndarray
    voltages: np.ndarray

    @classmethod
    def from_quadrupoles(cls, quadrupoles: np.ndarray, electrode_count: int) -> "Patterns":
        """Build the patterns of four-electrode readings.

        Args:
            quadrupoles: Source, sink, plus and minus electrodes, of shape (readings, 4).
                Electrodes count from 1, and 0 is a separate ground.
            electrode_count: The number of electrodes.

        Returns:
            Patterns with a unit current from source to sink, measuring U_plus − U_minus.
        """
        indicators = np.vstack([np.zeros(electrode_count), np.eye(electrode_count)])
        source, sink, plus, minus = indicators[quadrupoles.T]
        return cls(source - sink, plus - minus)

    @classmethod
    def from_matrices(cls, currents: np.ndarray, voltages: np.ndarray) -> "Patterns":
        """Combine every drive with every channel.

        Args:
            currents: The drives, of shape (electrodes, drives).
            voltages: The channels, of shape (electrodes, channels).

        Returns:
            Patterns of drives × channels readings, in which the channel varies fastest.
        """
        drive_count, channel_count = currents.shape[1], voltages.shape[1]
        return cls(currents.T.repeat(channel_count, axis=0), np.tile(voltages.T, (drive_count, 1)))

    def __len__(self) -> int:
        return len(self.currents)

    def __getitem__(self, readings: np.ndarray) -> "Patterns":
        return Patterns(self.currents[readings], self.voltages[readings])

    @property
    def electrode_count(self) -> int:
        """The number of electrodes."""
        return self.currents.shape[1]

    @cached_property
    def drive_indices(self) -> np.ndarray:
        """The row of `drives` for each reading."""
        return _label_rows(self.currents)

    @cached_property
    def channel_indices(self) -> np.ndarray:
        """The row of `channels` for each reading."""
        return _label_rows(self.voltages)

    @cached_property
    def drives(self) -> np.ndarray:
        """The distinct rows of `currents`, in order of first occurrence."""
        return self.currents[np.unique(self.drive_indices, return_index=True)[1]]

    @cached_property
    def channels(self) -> np.ndarray:
        """The distinct rows of `voltages`, in order of first occurrence."""
        return self.voltages[np.unique(self.channel_indices, return_index=True)[1]]

    @cached_property
    def quadrupoles(self) -> np.ndarray:
        """Source, sink, plus and minus of each reading, from 1. Exact for bipolar patterns only."""
        currents, voltages = self.currents, self.voltages
        columns = currents.argmax(1), currents.argmin(1), voltages.argmax(1), voltages.argmin(1)
        return np.column_stack(columns) + 1

    @cached_property
    def is_bipolar(self) -> np.ndarray:
        """For each reading, whether its drive uses exactly two electrodes."""
        return np.count_nonzero(self.currents, axis=1) == 2

    @cached_property
    def reads_driven_pair(self) -> np.ndarray:
        """For each reading, whether it measures at an electrode of its own bipolar drive."""
        return (self.currents * self.voltages).any(1) & self.is_bipolar

    @cached_property
    def incidence(self) -> np.ndarray:
        """Whether a fault of an electrode corrupts a reading, of shape (readings, electrodes)."""
        return (self.voltages != 0) | ((self.currents != 0) & self.is_bipolar[:, None])

    @cached_property
    def readings_by_drive(self) -> list[np.ndarray]:
        """The indices of the readings of each drive."""
        return [np.flatnonzero(self.drive_indices == drive) for drive in range(len(self.drives))]

    def describe_reading(self, reading: int) -> str:
        """Name the electrodes of a reading.

        Args:
            reading: The index of the reading.

        Returns:
            Text such as `source,sink,plus,minus = 1,2,3,4`.
        """
        source, sink, plus, minus = self.quadrupoles[reading]
        if self.is_bipolar[reading]:
            return f"source,sink,plus,minus = {source},{sink},{plus},{minus}"
        return f"plus,minus = {plus},{minus} under pattern {self.drive_indices[reading] + 1}"


@dataclass(frozen=True, eq=False)
class Recording:
    """The values of a set of readings, in one or more frames.

    Attributes:
        name: The file name, or the description of an array, for messages.
        patterns: The drive and the channel of each reading.
        values: The real or complex values, of shape (frames, readings). Missing values are NaN.
        line_numbers: The line of each reading, if the file has one frame and a line per reading.
        unit: The size of a value of 1, in volts or ohms, if the file states it.
        notes: The decisions that were made in reading the file.
        frame_rate: In frames per second, if the file states it.
        times: The time of each frame in seconds, if it is known.
        has_unnamed_columns: Whether the frames are an even number of real columns without a
            header, which could also be real and imaginary parts.
    """

    name: str
    patterns: Patterns
    values: np.ndarray
    line_numbers: np.ndarray | None = None
    unit: float | None = None
    notes: tuple[str, ...] = ()
    frame_rate: float | None = None
    times: np.ndarray | None = None
    has_unnamed_columns: bool = False

    def __getitem__(self, readings: np.ndarray) -> "Recording":
        if readings.dtype == bool and readings.all():
            return self
        return replace(
            self,
            patterns=self.patterns[readings],
            values=self.values[:, readings],
            line_numbers=None if self.line_numbers is None else self.line_numbers[readings],
        )

    def describe_reading(self, reading: int) -> str:
        """Name a reading by its line, if it has one, and its electrodes.

        Args:
            reading: The index of the reading.

        Returns:
            Text such as `line 2, source,sink,plus,minus = 1,2,3,4`.
        """
        electrodes = self.patterns.describe_reading(reading)
        if self.line_numbers is None:
            return electrodes
        return f"line {self.line_numbers[reading]}, {electrodes}"


def check_electrode_count(subject: object, count: int) -> None:
    """Raise `UsageError`, naming `subject`, if `count` is outside the supported range."""
    if not MIN_ELECTRODES <= count <= MAX_ELECTRODES:
        raise UsageError(
            f"{subject}: got {count} electrodes, expected {MIN_ELECTRODES} to {MAX_ELECTRODES}"
        )


def standardise_recording(recording: Recording) -> Recording:
    """Convert to voltage differences between two electrodes, under a peak current of 1.

    Readings at the electrodes of a bipolar drive are removed, because they depend on the unknown
    contact impedances.
    """
    peak_currents = np.abs(recording.patterns.currents).max(1)
    peak_weights = np.abs(recording.patterns.voltages).max(1)
    is_measured = np.isfinite(recording.values).any(0) & (peak_currents > 0) & (peak_weights > 0)
    if not is_measured.any():
        raise UsageError(f"{recording.name} holds no voltages")
    recording = recording[is_measured]
    peak_currents, peak_weights = peak_currents[is_measured], peak_weights[is_measured]

    patterns = Patterns(
        _balance_currents(recording.patterns.currents / peak_currents[:, None], recording.name),
        recording.patterns.voltages / peak_weights[:, None],
    )
    values = recording.values / (peak_currents * peak_weights)
    values[np.isinf(values)] = np.nan
    recording = replace(recording, patterns=patterns, values=values)
    if not _are_differential_pairs(patterns.voltages):
        recording = _convert_to_adjacent_differences(recording)
    return recording[~recording.patterns.reads_driven_pair]


def align_recording(recording: Recording, template: Recording) -> Recording:
    """Return `recording` in the readings, order, polarity and unit of `template`.

    Readings that `recording` lacks are NaN.
    """
    own, other = recording.patterns, template.patterns
    if own.electrode_count != other.electrode_count:
        raise UsageError(
            f"{recording.name} has {own.electrode_count} electrodes, "
            f"but {template.name} has {other.electrode_count}"
        )
    index_and_sign: dict[bytes, tuple[int, int]] = {}
    # The original polarity comes last, so that it takes precedence.
    for current_sign, voltage_sign in product((-1, 1), repeat=2):
        keys = _hash_rows(current_sign * own.currents, voltage_sign * own.voltages)
        sign = current_sign * voltage_sign
        index_and_sign |= {key: (index, sign) for index, key in enumerate(keys)}
    template_keys = _hash_rows(other.currents, other.voltages)
    indices, signs = np.array([index_and_sign.get(key, (0, np.nan)) for key in template_keys]).T
    selected = recording[indices.astype(int)]
    scale = recording.unit / template.unit if recording.unit and template.unit else 1
    values = selected.values * signs * scale
    return replace(selected, patterns=other, values=values, unit=template.unit)


def concatenate_recordings(recordings: Sequence[Recording]) -> Recording:
    """Stack the frames of all recordings, aligned to the readings of the first."""
    first, *others = recordings
    if not others:
        return first
    values = [first.values]
    for other in others:
        is_aligned = (
            other.unit == first.unit
            and np.array_equal(other.patterns.currents, first.patterns.currents)
            and np.array_equal(other.patterns.voltages, first.patterns.voltages)
        )
        values.append(other.values if is_aligned else align_recording(other, first).values)
    return replace(
        first,
        name=f"{first.name} and {len(others)} more",
        values=np.vstack(values),
        line_numbers=None,
        times=_concatenate_times(recordings),
        notes=tuple(note for recording in recordings for note in recording.notes),
        has_unnamed_columns=all(recording.has_unnamed_columns for recording in recordings),
    )


def find_combinations(basis: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Express each row of `targets` as a linear combination of the rows of `basis`.

    Returns:
        The weights, of shape (targets, basis rows), and whether each target is in the span.
    """
    weights = targets @ np.linalg.pinv(basis, rcond=10**-PATTERN_DECIMALS)
    return weights, np.abs(weights @ basis - targets).max(1) < 10 ** (1 - PATTERN_DECIMALS)


def _concatenate_times(recordings: Sequence[Recording]) -> np.ndarray | None:
    """Join the times if they increase. Those of separate recordings all start at zero."""
    parts = [recording.times for recording in recordings if recording.times is not None]
    if len(parts) < len(recordings):
        return None
    times = np.concatenate(parts)
    return times if (np.diff(times) > 0).all() else None


def _convert_to_adjacent_differences(recording: Recording) -> Recording:
    """Take differences of neighbouring electrodes, in which the ground potential cancels."""
    patterns = recording.patterns
    adjacent = build_adjacent_patterns(patterns.electrode_count).T
    currents, voltages, values = [], [], []
    for drive, readings in zip(patterns.drives, patterns.readings_by_drive, strict=True):
        weights, is_in_span = find_combinations(patterns.voltages[readings], adjacent)
        # A sparse product propagates a NaN only to the differences that depend on it.
        transform = scipy.sparse.csr_array(weights[is_in_span].round(12))
        values.append(transform @ recording.values[:, readings].T)
        voltages.append(adjacent[is_in_span])
        currents.append(np.tile(drive, (is_in_span.sum(), 1)))
    patterns = Patterns(np.vstack(currents), np.vstack(voltages))
    return replace(recording, patterns=patterns, values=np.vstack(values).T, line_numbers=None)


def _label_rows(rows: np.ndarray) -> np.ndarray:
    """Give equal rows the same label, counting in order of first occurrence."""
    labels: dict[bytes, int] = {}
    return np.array([labels.setdefault(key, len(labels)) for key in _hash_rows(rows)], int)


def _hash_rows(*matrices: np.ndarray) -> list[bytes]:
    rounded = np.rint(np.hstack(matrices) * 10**PATTERN_DECIMALS).astype(np.int64)
    return [row.tobytes() for row in rounded]


def _are_differential_pairs(voltages: np.ndarray) -> bool:
    return bool((np.count_nonzero(voltages, axis=1) == 2).all() and not voltages.sum(1).any())


def _balance_currents(currents: np.ndarray, name: str) -> np.ndarray:
    """Distribute each pattern's rounding or measurement error, so that it sums to zero."""
    magnitudes = np.abs(currents)
    imbalance = currents.sum(1, keepdims=True) / magnitudes.sum(1, keepdims=True)
    if (worst := np.abs(imbalance).max()) > MAX_CURRENT_IMBALANCE:
        raise UsageError(
            f"{name}: the currents of a pattern must sum to zero, but one is off by {worst:.0%}"
        )
    return currents - imbalance * magnitudes
