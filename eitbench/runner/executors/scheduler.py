"""Decides which step runs next, and handles the events of running steps."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from eitbench.runner.planning.graph import TRANSIENT_KINDS, Step
from eitbench.runner.steps.cache import Cache, CacheMiss
from eitbench.runner.steps.events import Checkpoint, Event, Failure, Output, Retry, WorkerLoss

MAX_ATTEMPTS = 3  # of a step that keeps losing its process without a new checkpoint
MAX_CRASHES = 10  # of one step, whatever progress it makes between them

Listener = Callable[[Step, Event], None]


class Executor(Protocol):
    """Runs steps. Each started step ends with a final event."""

    @property
    def cores(self) -> int:
        """The number of cores that steps can use."""

    def has_capacity(self, step: Step, may_oversubscribe: bool) -> bool:
        """Return whether `step` can start now, if need be on a busy CPU (`may_oversubscribe`)."""

    def start(self, step: Step, checkpoint: bytes | None, listener: Listener) -> None:
        """Start `step`. Its events go to `listener` during this call, or else come from `wait`."""

    def wait(self) -> Iterator[tuple[Step, Event]]:
        """Block briefly, and yield the events that have arrived."""


class _QueueItem(NamedTuple):
    priority: float
    sequence_number: int  # unique, so that steps are never compared
    step: Step


class Scheduler:
    """Runs the steps that `goals` need and `cache` lacks."""

    def __init__(self, cache: Cache, goals: list[Step]) -> None:
        self._cache = cache
        self._pending: dict[str, Step] = {}  # required and unfinished, in topological order
        self._sequence_numbers: dict[str, int] = {}
        self._cached_keys: set[str] = set()
        self._missing_inputs: dict[str, set[str]] = {}  # of each pending step
        self._dependents: dict[str, dict[str, Step]] = defaultdict(dict)  # pending, by input key
        # By (is_training, uses a GPU), so that a full GPU does not block work for the CPUs.
        self._ready_queues: dict[tuple[bool, bool], list[_QueueItem]] = defaultdict(list)
        self._ready_goals: list[Step] = []
        self._running: set[Step] = set()
        self._pending_training_count = 0
        self._loss_counts: Counter[str] = Counter()  # since the step's last new checkpoint
        self._crash_counts: Counter[str] = Counter()
        self._checkpoint_hashes: dict[str, set[str]] = defaultdict(set)
        for goal in goals:
            self._require_step(goal)

    @property
    def steps(self) -> list[Step]:
        """The steps that have yet to run, without the goals."""
        return [step for step in self._pending.values() if step.work]

    def run(
        self, executor: Executor, on_goal: Callable[[Step, str | None], None], listener: Listener
    ) -> None:
        """Run until every goal has been reached or has failed.

        Args:
            executor: Runs the steps.
            on_goal: Called for each goal: with None once its inputs are cached, or with the reason
                why one of them failed.
            listener: Called with every event of every step.
        """
        self._on_goal, self._listener = on_goal, listener
        while self._pending:
            step = self._ready_goals.pop() if self._ready_goals else self._pop_next_step(executor)
            if step is None:
                for running_step, event in executor.wait():
                    self._handle_event(running_step, event)
                continue
            try:
                self._start_step(step, executor)
            except CacheMiss:
                self._running.discard(step)
                self._cached_keys -= {prerequisite.key for prerequisite in step.prerequisites}
                self._require_inputs(step)

    def _require_step(self, step: Step) -> None:
        if step.key not in self._pending:
            self._require_inputs(step)
            self._pending[step.key] = step
            if step.is_training:
                self._pending_training_count += 1

    def _require_inputs(self, step: Step) -> None:
        missing_keys = self._missing_inputs[step.key] = set()
        for prerequisite in step.prerequisites:
            key = prerequisite.key
            self._dependents[key][step.key] = step
            if key not in self._pending and (key in self._cached_keys or key in self._cache):
                self._cached_keys.add(key)
            else:
                missing_keys.add(key)
                self._require_step(prerequisite)
        self._sequence_numbers.setdefault(step.key, len(self._sequence_numbers))
        if not missing_keys:
            self._enqueue_step(step)

    def _enqueue_step(self, step: Step) -> None:
        if step.work is None:
            self._ready_goals.append(step)
            return
        priority = -step.estimate.seconds if step.is_training else 0  # the longest fit first
        queue = self._ready_queues[step.is_training, step.gpu_share > 0]
        heapq.heappush(queue, _QueueItem(priority, self._sequence_numbers[step.key], step))

    def _pop_next_step(self, executor: Executor) -> Step | None:
        """Return the longest training run, unless that would leave no core for short steps."""
        queues = sorted(filter(None, self._ready_queues.values()), key=lambda queue: queue[0])
        heads = [queue[0].step for queue in queues]
        running_training_count = sum(step.is_training for step in self._running)
        has_short_steps = not all(step.is_training for step in [*self._running, *heads])
        # With fewer than two rounds of fits left, some cores would be idle in the last round.
        is_last_round = self._pending_training_count < 2 * executor.cores
        for queue, step in zip(queues, heads, strict=True):
            if (
                step.is_training
                and has_short_steps
                and running_training_count >= executor.cores - 1
            ):
                continue
            if executor.has_capacity(step, may_oversubscribe=step.is_training and is_last_round):
                heapq.heappop(queue)
                return step
        return None

    def _start_step(self, step: Step, executor: Executor) -> None:
        if step.work is None:
            self._on_goal(step, None)
            self._retire_step(step)
        elif not self._dependents[step.key]:  # each dependent has failed through another input
            self._handle_event(step, Failure(""))
        elif step.key in self._cache:  # a concurrent command has computed it
            self._listener(step, Output(b""))
            self._complete_step(step)
        elif output := self._read_equivalent_fit(step):
            self._handle_event(step, output)
        else:
            has_checkpoint = step.checkpoint_key in self._cache
            checkpoint = self._cache.read_payload(step.checkpoint_key) if has_checkpoint else None
            self._running.add(step)
            executor.start(step, checkpoint, self._handle_event)

    def _read_equivalent_fit(self, step: Step) -> Output | None:
        """Return the output of the preset's fit, if that read none of the changed settings."""
        for preset_fit in step.inputs.get("preset_fit", []):
            report = self._cache.read_report(preset_fit.key)
            if step.changed_settings.isdisjoint(report["settings_read"]):
                return Output(self._cache.read_payload(preset_fit.key), report)
        return None

    def _handle_event(self, step: Step, event: Event) -> None:
        if isinstance(event, WorkerLoss):
            event = self._count_loss(step, event)
        self._listener(step, event)
        match event:
            case Checkpoint(output, state_hash):
                self._cache.write(step.checkpoint_key, output)
                if state_hash not in self._checkpoint_hashes[step.key]:
                    self._checkpoint_hashes[step.key].add(state_hash)
                    self._loss_counts[step.key] = 0
            case Output():
                self._cache.write(step.key, event)
                self._cache.discard(step.checkpoint_key)
                self._complete_step(step)
            case WorkerLoss() | Retry():
                self._running.remove(step)
                self._enqueue_step(step)
            case Failure(reason):
                self._fail_step(step, reason)

    def _count_loss(self, step: Step, loss: WorkerLoss) -> WorkerLoss | Failure:
        """Return `loss`, or a failure once the step has reached a retry limit."""
        self._loss_counts[step.key] += 1
        if loss.crashed:
            self._crash_counts[step.key] += 1
        loss_count, crash_count = self._loss_counts[step.key], self._crash_counts[step.key]
        if loss_count >= MAX_ATTEMPTS or crash_count >= MAX_CRASHES:
            attempt_count = max(loss_count, crash_count)
            return Failure(f"{step.kind} {step.label}, tried {attempt_count} times: {loss.reason}")
        return loss

    def _complete_step(self, step: Step) -> None:
        self._cached_keys.add(step.key)
        self._retire_step(step)
        for dependent in self._dependents[step.key].values():
            missing_keys = self._missing_inputs[dependent.key]
            if step.key in missing_keys:
                missing_keys.remove(step.key)
                if not missing_keys:
                    self._enqueue_step(dependent)
        self._discard_if_consumed(step)

    def _fail_step(self, step: Step, reason: str) -> None:
        if step.key not in self._pending:
            return
        if step.work is None:
            self._on_goal(step, reason)
        self._retire_step(step)
        for dependent in list(self._dependents[step.key].values()):
            if step.key in self._missing_inputs[dependent.key]:
                self._fail_step(dependent, reason)

    def _retire_step(self, step: Step) -> None:
        self._running.discard(step)
        del self._pending[step.key]
        if step.is_training:
            self._pending_training_count -= 1
        for prerequisite in step.prerequisites:
            self._dependents[prerequisite.key].pop(step.key, None)
            self._discard_if_consumed(prerequisite)

    def _discard_if_consumed(self, step: Step) -> None:
        is_consumed = step.key in self._cached_keys and not self._dependents[step.key]
        if step.kind in TRANSIENT_KINDS and is_consumed:
            self._cached_keys.remove(step.key)
            self._cache.discard(step.key)
