"""The connection between a running fit and the harness."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch


def _ignore_arguments(*arguments: Any) -> None:
    pass


@dataclass
class Context:
    """The device and seed of a fit, and the destination of its metrics and checkpoints."""

    #: The device of the training set, on which the fit should compute.
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    #: The seed with which the global generators of Python, NumPy and torch were initialised.
    seed: int = 0
    #: The state last saved by an interrupted run of the same fit, or None.
    checkpoint: Any = None
    #: The interval, in seconds, after which `checkpoint_due` becomes true.
    checkpoint_seconds: float = 60
    #: The (step, value) points of each logged metric.
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    #: The callback of `progress`.
    on_progress: Callable[[float], None] = _ignore_arguments
    #: The callback of `save_checkpoint`.
    on_checkpoint: Callable[[Any], None] = _ignore_arguments
    _saved_at: float = field(default_factory=time.monotonic)

    def log(self, step: int, **metrics: float) -> None:
        """Add a point to each training curve. Curves are stored in the result file and in MLflow.

        Args:
            step: The position on the curves' horizontal axis.
            **metrics: The value of each curve, by its name.
        """
        for name, value in metrics.items():
            self.curves.setdefault(name, []).append((int(step), float(value)))

    def progress(self, fraction: float) -> None:
        """Update the fit's progress bar.

        Args:
            fraction: The completed fraction of the fit, from 0 to 1.
        """
        self.on_progress(fraction)

    @property
    def checkpoint_due(self) -> bool:
        """Whether `checkpoint_seconds` have passed since the start or the last checkpoint."""
        return time.monotonic() - self._saved_at >= self.checkpoint_seconds

    def save_checkpoint(self, state: Any) -> None:
        """Save the state from which an interrupted fit can resume.

        Args:
            state: Any picklable object. The next run of the fit receives it as `checkpoint`.
        """
        self.on_checkpoint(state)
        self._saved_at = time.monotonic()
