"""The events that a running step emits. Ray workers import this module, so it imports no torch."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Progress:
    """The step has done this `fraction` of its work."""

    fraction: float


@dataclass(frozen=True)
class Output:
    """The step has succeeded, with a `payload` for other steps and a `report` for the result."""

    payload: bytes
    report: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    """The fit has saved a state from which it can resume."""

    output: Output
    state_hash: str  # a repeated hash means that the fit has made no progress


@dataclass(frozen=True)
class Failure:
    """The step has failed. It is retried only if the `fault` is that of the GPU."""

    reason: str
    fault: Literal["method", "gpu unusable", "gpu memory"] = "method"


@dataclass(frozen=True)
class WorkerLoss:
    """The step's process has `crashed`, or else its node has been lost."""

    reason: str
    crashed: bool


@dataclass(frozen=True)
class Retry:
    """The step is to be scheduled again, and this attempt does not count against it."""

    reason: str = ""


Event = Progress | Checkpoint | Output | Failure | WorkerLoss | Retry


def is_final(event: Event) -> bool:
    """Return whether `event` ends an attempt at a step."""
    return not isinstance(event, Progress | Checkpoint)
