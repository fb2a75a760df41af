"""The quality report of a reconstruction, and the log from which its notes are written."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from eitbench.imaging.quality.faults import Fault
from eitbench.imaging.recording import Recording

MAX_NAMES_PER_NOTE = 12


@dataclass(frozen=True)
class Quality:
    """Figures of merit of a recording and its images. Electrodes and frames count from 1.

    Attributes:
        reference_misfit: The mean absolute difference between the reference and the readings of a
            homogeneous domain, relative to their mean magnitude.
        reciprocity_error: ‖Δ − Δᵀ‖ / ‖Δ + Δᵀ‖ of the change Δ, or None if no drive is also
            measured as a channel.
        residual: ‖Δ − simulated Δ‖ / ‖Δ‖, where the returned image is what is simulated.
        noise: The median over the readings of the relative noise standard deviation.
        readings_used: The number of readings from which the image is computed.
        readings_dropped: The number of readings that are excluded from all frames.
        dropped_electrodes: The electrodes that are excluded from all frames.
        dropped_readings: The other readings that are excluded from all frames.
        lost_frames: The frames that no conductivity explains. Their images are NaN.
        notes: Descriptions of all exclusions, assumptions and warnings.
    """

    reference_misfit: float
    reciprocity_error: float | None
    residual: float
    noise: float
    readings_used: int
    readings_dropped: int
    dropped_electrodes: list[int]
    dropped_readings: list[str]
    lost_frames: list[int]
    notes: list[str]

    def __str__(self) -> str:
        error = self.reciprocity_error
        return (
            f"quality: reference misfit {self.reference_misfit:.1%}, "
            f"reciprocity error {'not measured' if error is None else f'{error:.1%}'}, "
            f"residual {self.residual:.1%}, noise {self.noise:.2%}; "
            f"{self.readings_used} readings used, {self.readings_dropped} dropped"
        )


@dataclass
class ScreeningLog:
    """What was excluded from a recording or changed in it. Electrodes and frames count from 1."""

    recording: Recording
    has_model_signs: bool = False
    dropped_electrodes: list[int] = field(default_factory=list)
    dropped_readings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    incomplete_frames: list[int] = field(default_factory=list)
    lost_frames: list[int] = field(default_factory=list)
    _faults_by_reason: dict[str, list[str]] = field(default_factory=dict)
    _frames_by_fault: dict[str, list[int]] = field(default_factory=dict)

    def add_faults(self, faults: Sequence[Fault], is_searched: np.ndarray, reason: str) -> None:
        """Record faults of all frames. Their indices refer to the readings of `is_searched`."""
        for fault in faults:
            readings = np.flatnonzero(is_searched)[fault.readings]
            if fault.kind == "electrode":
                self.dropped_electrodes.append(fault.electrode)
            else:
                self.dropped_readings += map(self.recording.describe_reading, readings)
            name = self._describe_fault(fault, is_searched)
            self._faults_by_reason.setdefault(reason, []).append(name)

    def add_transient_faults(
        self, faults: Sequence[Fault], is_searched: np.ndarray, frame_indices: np.ndarray
    ) -> None:
        """Record faults that affect only the frames at `frame_indices`."""
        for fault in faults:
            name = self._describe_fault(fault, is_searched)
            self._frames_by_fault.setdefault(name, []).extend((frame_indices + 1).tolist())

    def format_notes(self) -> list[str]:
        """Return one line for each kind of entry."""
        notes = [
            f"left out {_join_names(names)} ({reason})"
            for reason, names in self._faults_by_reason.items()
        ]
        if transient := self._frames_by_fault.items():
            names = [f"{name} in {_describe_frames(frames)}" for name, frames in transient]
            notes.append(f"left out {_join_names(names)}")
        if self.incomplete_frames:
            notes.append(f"values are missing in {_describe_frames(self.incomplete_frames)}")
        if self.lost_frames:
            frames = _describe_frames(self.lost_frames)
            notes.append(f"no conductivity explains {frames}: the image is NaN")
        if self.has_model_signs:
            notes.append("the values are magnitudes, so their signs were taken from the model")
        return notes + self.warnings

    def _describe_fault(self, fault: Fault, is_searched: np.ndarray) -> str:
        reading, patterns = np.flatnonzero(is_searched)[fault.readings[0]], self.recording.patterns
        source, sink, plus, minus = patterns.quadrupoles[reading]
        match fault.kind:
            case "electrode":
                return f"electrode {fault.electrode}"
            case "channel":
                return f"the channel between {plus} and {minus}"
            case "drive" if patterns.is_bipolar[reading]:
                return f"the drive from {source} to {sink}"
            case "drive":
                return f"current pattern {patterns.drive_indices[reading] + 1}"
        return self.recording.describe_reading(reading)


def _join_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_NAMES_PER_NOTE
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return "; ".join(names[:MAX_NAMES_PER_NOTE]) + suffix


def _describe_frames(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"frame {numbers[0]}"
    return f"{len(numbers)} frames from {min(numbers)} to {max(numbers)}"
