"""Shows a run's progress and results on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.markup import escape

from eitbench.results.schema import Result
from eitbench.runner.planning.forecast import format_rounded_duration
from eitbench.runner.planning.graph import Step
from eitbench.runner.steps.events import Event, Failure, Output, Progress, Retry, WorkerLoss

LOG_INTERVAL_SECONDS = 30  # between progress lines, where there is no terminal to draw bars on
PRIOR_SECONDS = 20  # after this time, the measured speed has the same weight as the estimates
MAX_PRINTED_METRICS = 4
STATUS_COLOURS = {"ok": "green", "failed": "red", "unsupported": "yellow"}


class RemainingTime:
    """Estimates the remaining time from the steps' estimates and the speed measured so far."""

    def __init__(self, steps: list[Step], cores: int) -> None:
        self._total_seconds = sum(step.estimate.seconds for step in steps)
        self._cores = max(1, min(cores, len(steps)))
        self._done_seconds = 0.0
        self._step_fractions: dict[str, float] = {}

    def record_progress(self, step: Step, fraction: float) -> None:
        """Record that `fraction` of `step` is done."""
        fraction = min(1, max(0, fraction))
        increase = fraction - self._step_fractions.get(step.key, 0)
        self._done_seconds += increase * step.estimate.seconds
        self._step_fractions[step.key] = fraction

    @property
    def done_fraction(self) -> float:
        """The fraction of all estimated work that is done."""
        return self._done_seconds / self._total_seconds if self._total_seconds else 1

    def estimate_seconds(self, elapsed_seconds: float) -> float:
        """Return the remaining wall time, after `elapsed_seconds` of the run."""
        work_seconds = self._done_seconds + PRIOR_SECONDS * self._cores
        wall_time_ratio = (elapsed_seconds + PRIOR_SECONDS) / work_seconds
        return max(0, self._total_seconds - self._done_seconds) * wall_time_ratio


class ProgressBars:
    """A bar for the whole run with its remaining time, and one for each running fit."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, highlight=False, soft_wrap=True)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=quiet or not self._console.is_terminal,
        )
        self._fit_bars: dict[str, progress.TaskID] = {}

    @contextmanager
    def show_steps(self, steps: list[Step], cores: int) -> Iterator[None]:
        """Show the progress of `steps` during the block."""
        self._remaining_time = RemainingTime(steps, cores)
        self._start_time = self._last_log_time = time.monotonic()
        self._run_bar = self._bars.add_task(self._format_remaining_time(), total=1)
        if self._bars.disable and self._remaining_time.estimate_seconds(0) > LOG_INTERVAL_SECONDS:
            self.print_message(f"{len(steps)} steps to run, {self._format_remaining_time()}")
        with self._bars:
            yield

    def print_message(self, text: str) -> None:
        """Print a line above the bars."""
        self._console.print(text, markup=False, emoji=False)

    def print_warning(self, text: str) -> None:
        """Print a line that `quiet` does not suppress."""
        if self._console.quiet:
            print(text, file=sys.stderr)
        self.print_message(text)

    def show_event(self, step: Step, event: Event) -> None:
        """Show an event of a step. This is a `Listener`."""
        if isinstance(event, Progress):
            self._remaining_time.record_progress(step, event.fraction)
            if step.kind == "fit":
                if step.key not in self._fit_bars:
                    self._fit_bars[step.key] = self._bars.add_task(f"  {step.label}", total=1)
                self._bars.update(self._fit_bars[step.key], completed=event.fraction)
        elif isinstance(event, Output | Failure):
            self._remaining_time.record_progress(step, 1)
            if step.key in self._fit_bars:
                self._bars.remove_task(self._fit_bars.pop(step.key))
        elif isinstance(event, WorkerLoss | Retry) and event.reason:
            self.print_message(f"retrying {step.kind} {step.label}: {event.reason}")
        done_fraction = self._remaining_time.done_fraction
        description = self._format_remaining_time()
        self._bars.update(self._run_bar, completed=done_fraction, description=description)
        if self._bars.disable and time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS:
            self.print_message(f"{done_fraction:.0%} done, {description}")
            self._last_log_time = time.monotonic()

    def print_result(self, result: Result) -> None:
        """Print a result's first metrics, or why it has none."""
        metrics = list(result.metrics.items())[:MAX_PRINTED_METRICS]
        scores = "  ".join(f"{name} {value:.4f}" for name, value in metrics)
        status = "cached" if result.cached and result.status == "ok" else result.status
        task_label = result.task
        if result.departures:
            task_label += escape(f" ({', '.join(result.departures)})")
        self._console.print(
            f"[{STATUS_COLOURS[result.status]}]{status}[/] {result.entry} on {task_label}:",
            scores or escape(result.cause),
            emoji=False,
        )
        if result.status == "failed":
            self.print_message(f'  the traceback is the "reason" in {result.path}')

    def _format_remaining_time(self) -> str:
        seconds = self._remaining_time.estimate_seconds(time.monotonic() - self._start_time)
        return f"about {format_rounded_duration(seconds)} left"
