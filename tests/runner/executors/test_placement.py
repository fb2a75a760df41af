"""The Ray executor's resource requests, on simulated nodes with a fake Ray."""

import pickle
from types import SimpleNamespace

import pytest
import torch

from eitbench.runner.api import plan_run
from eitbench.runner.executors import ray_executor
from eitbench.runner.executors.ray_nodes import Bundle, NodePool
from eitbench.runner.executors.ray_worker import get_code_version
from eitbench.runner.resources import Resources
from eitbench.runner.steps.events import Failure, Retry
from eitbench.runner.steps.execution import describe_failure, execute_work
from eitbench.runner.steps.step_types import StepContext
from tests.support.files import write_method

GPU_NODE = Bundle(cores=16, gpus=1, memory=128e9)


class FakeRay:
    """Records each task's request and job. A task yields its handshake and then `outcome`."""

    def __init__(self, monkeypatch, nodes):
        self.requests, self.jobs, self.outcome = [], [], None
        monkeypatch.setattr(NodePool, "list_capacities", lambda self: nodes)
        monkeypatch.setattr(ray_executor.ray, "remote", lambda **options: lambda function: self)
        monkeypatch.setattr(ray_executor.ray, "put", lambda content: content)
        monkeypatch.setattr(ray_executor.ray, "get", lambda event: event)
        monkeypatch.setattr(ray_executor.ray, "wait", lambda tasks, **options: (tasks, []))

    def options(self, **request):
        self.requests.append(request)
        return self

    def remote(self, version, job, *arguments):
        self.jobs.append(pickle.loads(job))
        return iter([("node", get_code_version()), self.outcome])


def plan_steps(kind, method, seed_count=1):
    steps = plan_run("tiny.toml", method, seed=range(seed_count)).steps
    return [step for step in steps if step.kind == kind]


def make_executor(steps, **options):
    cache = SimpleNamespace(read_payload=lambda key: b"")
    return ray_executor.RayExecutor(cache, Resources(**options), steps, False, print)


def start_until_full(executor, steps):
    """Return the number of steps that the executor accepts."""
    started_count = 0
    while started_count < len(steps) and executor.has_capacity(
        steps[started_count], may_oversubscribe=True
    ):
        executor.start(steps[started_count], None, print)
        started_count += 1
    return started_count


def test_ray_executor_retries_once_with_whole_gpu_after_out_of_memory(monkeypatch):
    ray = FakeRay(monkeypatch, [GPU_NODE])
    (fit,) = plan_steps("fit", "deeponet")
    executor = make_executor([fit])
    ray.outcome, events = Failure("out of memory", fault="gpu memory"), []
    for _ in range(2):
        executor.start(fit, None, print)
        events += [event for _ in range(2) for _, event in executor.wait()]
    assert [request["num_gpus"] for request in ray.requests] == [0.125, 1]
    assert [job.needs_empty_gpu for job in ray.jobs] == [False, True]
    assert [type(event) for event in events] == [Retry, Failure]


def test_execute_work_reports_out_of_memory_error_as_gpu_fault():
    greedy = write_method("greedy", "def fit(self, train, context): raise torch.OutOfMemoryError")
    (fit,) = plan_steps("fit", greedy)
    host = StepContext(torch.device("cpu"), print)
    inputs = {
        role: [execute_work(step.work, {}, None, host, 1).payload for step in steps]
        for role, steps in fit.inputs.items()
    }
    assert execute_work(fit.work, inputs, fit.method, host, 1).fault == "gpu memory"


@pytest.mark.parametrize(
    "message, expected_fault",
    [
        ("CUDA error: out of memory\nCUDA kernel errors might be reported later", "gpu memory"),
        ("HIP error: out of memory", "gpu memory"),
        (
            "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
            "gpu memory",
        ),
        ("CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`", "gpu memory"),
        ("CUSOLVER_STATUS_INTERNAL_ERROR, when calling `cusolverDnCreate(handle)`", "gpu memory"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "gpu memory"),
        ("CUDA error: an illegal memory access was encountered", "method"),
        ("DefaultCPUAllocator: can't allocate memory", "method"),
    ],
)
def test_describe_failure_recognises_full_gpu(message, expected_fault):
    assert describe_failure(RuntimeError(message)).fault == expected_fault


def test_ray_executor_uses_idle_cores_until_gpu_joins(monkeypatch):
    nodes = [Bundle(cores=64, memory=64e9)]
    ray = FakeRay(monkeypatch, nodes)
    first, second = fits = plan_steps("fit", "deeponet", seed_count=2)
    executor = make_executor(fits)
    executor.start(first, None, print)
    nodes.append(GPU_NODE)
    executor.start(second, None, print)
    requests = [(request["num_cpus"], request["num_gpus"]) for request in ray.requests]
    assert requests == [(8, 0), (1, 0.125)]


def test_ray_executor_overlaps_eight_steps_on_one_gpu(monkeypatch):
    FakeRay(monkeypatch, [GPU_NODE])
    fits = plan_steps("fit", "deeponet", seed_count=9)
    assert start_until_full(make_executor(fits), fits) == 8


def test_ray_executor_starts_no_more_steps_than_memory_holds(monkeypatch):
    FakeRay(monkeypatch, nodes := [])
    fits = plan_steps("fit", "deeponet", seed_count=8)
    nodes.append(Bundle(cores=8, memory=3.5 * fits[0].estimate.memory))
    assert start_until_full(make_executor(fits), fits) == 3


@pytest.mark.parametrize(
    "gpu_count, gpu_share, expected_gpus", [(1, None, 0.125), (1, 0, 0), (0, None, 0), (0, 0.5, 0)]
)
def test_ray_executor_places_simulation_on_available_gpu(
    monkeypatch, gpu_count, gpu_share, expected_gpus
):
    ray = FakeRay(monkeypatch, [Bundle(cores=8, gpus=gpu_count, memory=64e9)])
    steps = plan_steps("observe", "mean")
    assert start_until_full(make_executor(steps, gpu_share=gpu_share), steps) == 1
    assert (ray.requests[0]["num_gpus"], ray.jobs[0].uses_gpu) == (expected_gpus, expected_gpus > 0)
