"""Runs steps as Ray tasks. All inputs and outputs pass through Ray, so no shared disk is needed."""

import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import ray
from cachetools import LRUCache

from eitbench.errors import UsageError, get_first_line
from eitbench.io.files import compute_digest
from eitbench.runner.executors.job import GPU_IDLE_TIMEOUT_SECONDS, Job
from eitbench.runner.executors.messages import RESUME_ADVICE
from eitbench.runner.executors.ray_nodes import Bundle, NodePool
from eitbench.runner.executors.ray_worker import get_code_version
from eitbench.runner.executors.scheduler import Listener
from eitbench.runner.planning.forecast import check_memory, format_rounded_duration
from eitbench.runner.planning.graph import Step
from eitbench.runner.resources import Resources
from eitbench.runner.steps.cache import Cache
from eitbench.runner.steps.events import Event, Failure, Progress, Retry, WorkerLoss, is_final
from eitbench.runtime.machine import count_usable_cores

MAX_RETAINED_BYTES = 128 << 20  # of recent inputs that stay in Ray's object store for later steps
MAX_FIT_THREADS = 8  # more threads give almost no speed-up
POLL_SECONDS = 0.5
GPU_FRACTION_TOLERANCE = 1e-6  # for rounding errors in sums of GPU fractions


@dataclass
class _RayTask:
    step: Step
    request: Bundle
    node_id: str = ""
    start_time: float | None = None  # None while the task is queued inside Ray


def _make_task_function() -> Callable[..., Iterator[Any]]:
    """Return the task's function, which yields `(node_id, code_version)` and then the events."""

    # A nested function is pickled by value, so it runs even where eitbench differs or is missing.
    def step(driver_version: str, job: bytes, method: bytes, *payloads: bytes) -> Iterator[Any]:
        try:
            from eitbench.runner.executors import ray_worker

            version = ray_worker.get_code_version()
        except (ImportError, AttributeError) as error:
            version = f"that is missing or of another release ({error})"
        yield ray.get_runtime_context().get_node_id(), version
        if version == driver_version:
            yield from ray_worker.stream_events(pickle.loads(job), method, payloads)

    return step


class RayExecutor:
    """An `Executor` on the Ray cluster to which this process is connected.

    Args:
        cache: The source of the steps' input payloads.
        resources: The user's options.
        steps: All steps that the run has to execute.
        is_private: Whether the cluster is a private Ray, which has no other users and cannot grow.
        print_message: Shows a line to the user.

    Raises:
        UsageError: The cluster is private and cannot fit one of the steps.
    """

    def __init__(
        self,
        cache: Cache,
        resources: Resources,
        steps: list[Step],
        is_private: bool,
        print_message: Callable[[str], None],
    ) -> None:
        self._cache, self._resources, self._print_message = cache, resources, print_message
        self._nodes = NodePool()
        self._task_function = ray.remote(max_calls=0, max_retries=0)(_make_task_function())
        # Maps a key to an object reference and the object's size.
        self._objects: LRUCache = LRUCache(MAX_RETAINED_BYTES, getsizeof=lambda item: item[1])
        self._tasks: dict[Any, _RayTask] = {}  # by their object reference generators
        self._infeasible_steps: list[Step] = []
        self._infeasible_since = 0.0
        self._previous_seconds: dict[str, float] = defaultdict(float)  # of a step's past attempts
        self._whole_gpu_keys: set[str] = set()
        self._training_count = sum(step.is_training for step in steps)
        self._node_timeout = 0 if is_private else resources.wait
        # Oversubscription slows each step, and would use cores that --cores excludes.
        self._can_oversubscribe = (
            is_private and not resources.timeout and self.cores >= count_usable_cores()
        )
        if is_private:
            check_memory(steps, self._nodes.total.memory)
            for request in set(map(self._build_request, steps)):
                if not self._nodes.is_feasible(request):
                    raise UsageError(self._nodes.explain_infeasible(request))

    @property
    def cores(self) -> int:
        """The number of CPUs on all usable nodes."""
        return int(self._nodes.total.cores)

    def has_capacity(self, step: Step, may_oversubscribe: bool) -> bool:
        """Return whether `step` can start now, if need be on a busy CPU (`may_oversubscribe`)."""
        request, total = self._build_request(step), self._nodes.total
        if not self._tasks or not self._nodes.is_feasible(request):
            return True
        required = self._allocated + request
        # One extra short step queues inside Ray, so that no core waits for the driver.
        queue_length = 0 if step.is_training else 1
        return (
            (
                required.cores <= total.cores + queue_length
                or (may_oversubscribe and self._can_oversubscribe)
            )
            and required.gpus <= total.gpus + GPU_FRACTION_TOLERANCE
            and required.memory <= total.memory
        )

    def start(self, step: Step, checkpoint: bytes | None, listener: Listener) -> None:
        """Submit `step` as a Ray task, or defer it until a node that fits it has joined."""
        request = self._build_request(step)
        if not self._nodes.is_feasible(request):
            return self._defer_step(step, request)
        inputs = [(role, source.key) for role, steps in step.inputs.items() for source in steps]
        payloads = [self._put_object(key, self._cache.read_payload) for _, key in inputs]
        method = step.method
        method_key = (
            compute_digest(method.source.hash, method.name, method.settings) if method else ""
        )
        pickled_method = self._put_object(method_key, lambda _: pickle.dumps(method))
        job = Job(
            work=pickle.dumps(step.work),
            input_roles=list(step.inputs),
            payload_roles=[role for role, _ in inputs],
            checkpoint=checkpoint,
            thread_count=int(request.cores),
            checkpoint_seconds=self._resources.checkpoint_seconds,
            runs_user_code=step.runs_user_code,
            uses_gpu=request.gpus > 0,
            needs_empty_gpu=step.key in self._whole_gpu_keys and request.gpus > 0,
        )
        exceeds_cores = (self._allocated + request).cores > self.cores
        if step.is_training and self._can_oversubscribe and exceeds_cores:
            request = replace(request, cores=0)  # the operating system divides the CPU time
        task_function = self._task_function.options(
            name=f"{step.kind} {step.label}",
            num_cpus=request.cores,
            num_gpus=request.gpus,
            memory=request.memory,
            label_selector=self._nodes.build_label_selector(request),
        )
        stream = task_function.remote(
            get_code_version(), pickle.dumps(job), pickled_method, *payloads
        )
        self._tasks[stream] = _RayTask(step, request)

    def wait(self) -> Iterator[tuple[Step, Event]]:
        """Yield the events that arrive within `POLL_SECONDS`, each with its step."""
        ready_streams = []
        if self._tasks:
            ready_streams, _ = ray.wait(list(self._tasks), timeout=POLL_SECONDS, fetch_local=False)
        else:
            time.sleep(POLL_SECONDS)
        self._nodes.list_capacities()  # raises if the head node is lost
        yield from self._retry_deferred_steps()
        for stream, task in list(self._tasks.items()):
            event = self._receive_event(stream, task) if stream in ready_streams else None
            if event is None or isinstance(event, Progress):
                event = self._cancel_if_timed_out_or_infeasible(stream, task) or event
            if event is None:
                continue
            if is_final(event):
                del self._tasks[stream]
                self._previous_seconds[task.step.key] = self._get_elapsed_seconds(task)
            yield task.step, event

    def close(self) -> None:
        """Withdraw the request to the autoscaler."""
        self._nodes.request_from_autoscaler([])

    def _receive_event(self, stream: Any, task: _RayTask) -> Event | None:
        try:
            event = ray.get(next(stream))
        except ray.exceptions.OutOfMemoryError:
            return WorkerLoss("it ran out of memory", crashed=True)
        except ray.exceptions.RayError as error:
            first_sentence = get_first_line(error).partition(". ")[0]
            return WorkerLoss(f"its worker or its node was lost ({first_sentence})", crashed=False)
        if isinstance(event, tuple):
            return self._handle_handshake(task, *event)
        if isinstance(event, Failure) and event.fault == "gpu unusable":
            self._nodes.exclude_gpus(task.node_id, f"has a GPU, but {event.reason}")
            return Retry()
        if isinstance(event, Failure) and event.fault == "gpu memory" and 0 < task.request.gpus < 1:
            self._whole_gpu_keys.add(task.step.key)
            return Retry("it ran out of memory on a shared GPU, and now gets a whole GPU")
        return event

    def _handle_handshake(self, task: _RayTask, node_id: str, version: str) -> Retry | None:
        if version != get_code_version():
            self._nodes.exclude_node(node_id, f"has eitbench {version}, not {get_code_version()}")
            return Retry()
        task.node_id, task.start_time = node_id, time.monotonic()
        if task.step.key in self._whole_gpu_keys:  # its wait for an empty GPU is not its own time
            task.start_time += GPU_IDLE_TIMEOUT_SECONDS
        return None

    def _cancel_if_timed_out_or_infeasible(
        self, stream: Any, task: _RayTask
    ) -> Failure | Retry | None:
        """Cancel a task that has timed out, or that is queued for nodes that no longer exist."""
        step, timeout = task.step, self._resources.timeout
        event: Failure | Retry
        if task.start_time is None and not self._nodes.is_feasible(task.request):
            event = Retry()
        elif step.method and timeout and self._get_elapsed_seconds(task) > timeout:
            event = Failure(f"{step.kind} {step.label}: it timed out after {timeout:g} seconds")
        else:
            return None
        ray.cancel(stream, force=True)
        return event

    def _get_elapsed_seconds(self, task: _RayTask) -> float:
        """Return the step's running time, summed over all its attempts."""
        current = 0 if task.start_time is None else time.monotonic() - task.start_time
        return self._previous_seconds[task.step.key] + current

    def _defer_step(self, step: Step, request: Bundle) -> None:
        if not self._infeasible_steps:
            self._infeasible_since = time.monotonic()
            if self._node_timeout:
                self._print_message(
                    f"{self._nodes.explain_infeasible(request)}. Asking the autoscaler, "
                    f"and waiting up to {format_rounded_duration(self._node_timeout)} (--wait)"
                )
        self._infeasible_steps.append(step)

    def _retry_deferred_steps(self) -> Iterator[tuple[Step, Event]]:
        """Yield a Retry for each deferred step that now fits, and request nodes for the others."""
        requests = {step: self._build_request(step) for step in self._infeasible_steps}
        feasible_steps = [step for step in requests if self._nodes.is_feasible(requests[step])]
        self._infeasible_steps = [step for step in requests if step not in feasible_steps]
        unmet_requests = list(dict.fromkeys(requests[step] for step in self._infeasible_steps))
        self._nodes.request_from_autoscaler(unmet_requests)
        is_blocked = unmet_requests and not feasible_steps and not self._tasks
        if is_blocked and time.monotonic() - self._infeasible_since >= self._node_timeout:
            cause = self._nodes.explain_infeasible(unmet_requests[0])
            raise UsageError(f"{cause}. Add a node or increase --wait, and {RESUME_ADVICE}")
        for step in feasible_steps:
            yield step, Retry()

    @property
    def _allocated(self) -> Bundle:
        return sum((task.request for task in self._tasks.values()), Bundle())

    def _build_request(self, step: Step) -> Bundle:
        """Return the resources for `step` given the current nodes, so that new nodes are used."""
        gpus = self._choose_gpu_fraction(step)
        if step.method is None:
            cores = 1
        elif self._resources.threads:
            cores = self._resources.threads
        else:
            cores = self._choose_training_threads() if step.is_training and not gpus else 1
        # A method's memory use is only an estimate, so it does not rule out a smaller node.
        capacities = self._nodes.list_capacities()
        candidates = [node for node in capacities if node.can_fit(Bundle(cores, gpus))]
        max_memory = max((node.memory for node in candidates), default=step.estimate.memory)
        memory = max(step.estimate.min_memory, min(step.estimate.memory, max_memory))
        return Bundle(cores, gpus, memory)

    def _choose_gpu_fraction(self, step: Step) -> float:
        fraction = self._resources.gpu_share
        # An explicit --gpu-share makes methods wait for a GPU, but simulation never waits for one.
        if not self._nodes.total.gpus and (fraction is None or step.method is None):
            return 0
        if fraction == 0 or not step.gpu_share:
            return 0
        return 1 if step.key in self._whole_gpu_keys else fraction or step.gpu_share

    def _choose_training_threads(self) -> int:
        """Divide the cores equally among the training runs, keeping one for short steps."""
        min_node_cores = min((node.cores for node in self._nodes.list_capacities()), default=1)
        cores_per_run = (self.cores - 1) // self._training_count
        return int(max(1, min(cores_per_run, min_node_cores, MAX_FIT_THREADS)))

    def _put_object(self, key: str, read_content: Callable[[str], bytes]) -> Any:
        """Return a reference to the content of `key` in Ray's store, reusing a recent one."""
        if key not in self._objects:
            content = read_content(key)
            self._objects[key] = ray.put(content), min(len(content), MAX_RETAINED_BYTES)
        return self._objects[key][0]
