"""Sums the estimates of a run's steps, and checks them against this machine."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from eitbench.errors import UsageError
from eitbench.runner.planning.graph import Step
from eitbench.runtime.machine import get_available_memory

SECONDS_PER_UNIT = {"days": 86_400, "h": 3600, "min": 60}
MIN_UNIT_COUNT = 1.5  # a shorter duration is written in the next smaller unit


@dataclass(frozen=True)
class Forecast:
    """The estimated resources of a whole run."""

    core_seconds: float
    longest_step_seconds: float
    memory: int  # bytes, of the largest step
    disk: int  # bytes

    @classmethod
    def from_steps(cls, steps: list[Step], goals: list[Step]) -> "Forecast":
        """Sum the estimates of `steps`, which lead to `goals`."""

        def sum_prediction_bytes(goal: Step) -> int:
            return sum(step.estimate.disk for step in goal.inputs.get("predict", []))

        # Predictions are deleted result by result, so only those of the largest result count.
        retained_bytes = sum(step.estimate.disk for step in steps if step.kind != "predict")
        return cls(
            core_seconds=sum(step.estimate.seconds for step in steps),
            longest_step_seconds=max((step.estimate.seconds for step in steps), default=0),
            memory=max((step.estimate.memory for step in steps), default=0),
            disk=retained_bytes + max(map(sum_prediction_bytes, goals), default=0),
        )

    def estimate_wall_seconds(self, cores: int) -> float:
        """Return the run's duration on `cores` cores."""
        return max(self.core_seconds / cores, self.longest_step_seconds)

    def check_disk_space(self, workspace: Path) -> None:
        """Raise a UsageError if the file system of `workspace` has too little free space."""
        existing = next(path for path in (workspace, *workspace.parents) if path.exists())
        free_bytes = shutil.disk_usage(existing).free
        if self.disk > free_bytes:
            raise UsageError(
                f"this run needs about {format_bytes(self.disk)} of disk, but {workspace} has "
                f"{format_bytes(free_bytes)} free: free some, as `eitbench cache --prune` does, "
                "or name another --workspace"
            )


def check_memory(steps: list[Step], available: float | None = None) -> None:
    """Raise a UsageError if a step needs more than `available` bytes, by default this machine's."""
    available = available or get_available_memory()
    for step in steps:
        if step.estimate.min_memory > available:
            raise UsageError(
                f"the {step.kind} step of {step.label} needs at least "
                f"{format_bytes(step.estimate.min_memory)} of memory, but "
                f"{format_bytes(available)} is available: use fewer samples or nodes, or a larger "
                "machine"
            )


def format_bytes(size: float) -> str:
    """Format a size in bytes as MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def format_rounded_duration(seconds: float) -> str:
    """Format a duration in its largest suitable unit."""
    for unit, unit_seconds in SECONDS_PER_UNIT.items():
        if seconds >= MIN_UNIT_COUNT * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:.0f} s"
