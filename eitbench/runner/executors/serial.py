"""Runs steps one after another in the calling process."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import torch

from eitbench.errors import UsageError
from eitbench.runner.executors.scheduler import Listener
from eitbench.runner.planning.graph import Step
from eitbench.runner.resources import Resources
from eitbench.runner.steps.cache import Cache
from eitbench.runner.steps.events import Event
from eitbench.runner.steps.execution import execute_work
from eitbench.runner.steps.step_types import StepContext
from eitbench.runtime.devices import is_gpu_usable
from eitbench.runtime.user_code import record_user_code_execution

# A listener references the whole plan, test sets included. This indirection keeps it out of reach
# of the `Context` that a method gets.
_listeners: list[Callable[[Event], None]] = []


def _emit_event(event: Event) -> None:
    _listeners[-1](event)


def select_device(uses_gpu: bool, resources: Resources) -> torch.device:
    """Return the GPU if the work uses one, `resources` allow it and it works; otherwise the CPU."""
    if not uses_gpu or resources.gpu_share == 0 or not torch.cuda.is_available():
        return torch.device("cpu")
    if not is_gpu_usable():
        message = f"torch {torch.__version__} cannot run a kernel on this GPU, so the CPU is used"
        warnings.warn(message, stacklevel=1)
        return torch.device("cpu")
    return torch.device("cuda")


class SerialExecutor:
    """An `Executor` whose `start` returns when the step has ended."""

    cores = 1

    def __init__(self, cache: Cache, resources: Resources) -> None:
        if resources.gpu_share and not is_gpu_usable():
            raise UsageError(
                f"gpu_share is {resources.gpu_share:g}, but torch sees no GPU that it can use: "
                "omit it, or set it to 0"
            )
        self._cache, self._resources = cache, resources

    def has_capacity(self, step: Step, may_oversubscribe: bool) -> bool:
        """Return True, since no step is ever running between calls."""
        return True

    def start(self, step: Step, checkpoint: bytes | None, listener: Listener) -> None:
        """Run `step`, passing each of its events to `listener`."""
        assert step.work is not None
        inputs = {
            role: [self._cache.read_payload(prerequisite.key) for prerequisite in prerequisites]
            for role, prerequisites in step.inputs.items()
        }
        device = select_device(step.gpu_share > 0, self._resources)
        step_context = StepContext(
            device, _emit_event, checkpoint, self._resources.checkpoint_seconds
        )
        # The harness's own steps consist of operations that are too small to gain from threads.
        threads = (self._resources.threads or torch.get_num_threads()) if step.method else 1
        if step.runs_user_code:
            record_user_code_execution()
        _listeners.append(partial(listener, step))
        try:
            outcome = execute_work(step.work, inputs, step.method, step_context, threads)
        finally:
            _listeners.pop()
        listener(step, outcome)

    def wait(self) -> Iterator[tuple[Step, Event]]:
        """Yield nothing, since `start` has delivered every event."""
        return iter(())
