"""The fork server's choice of a process for each job, with the GPU mocked."""

import multiprocessing
import os
import pickle
from contextlib import closing
from dataclasses import dataclass, replace

import psutil
import pytest
import torch

from eitbench.runner.executors import fork_server, step_process
from eitbench.runner.executors.job import Job
from eitbench.runner.executors.ray_worker import GPU_VARIABLES, get_gpu_environment
from eitbench.runner.steps.events import Output
from eitbench.runner.steps.step_types import HarnessWork
from eitbench.runtime.devices import is_gpu_usable
from tests.support.commands import wait_until


@dataclass(frozen=True)
class ReportProcess(HarnessWork):
    """Reports the process, device and visible AMD GPU with which it runs, or raises `error`."""

    kind = "data"
    error: Exception | None = None

    def run(self, inputs, device):
        if self.error:
            raise self.error
        visible_gpu = os.environ.get("HIP_VISIBLE_DEVICES")
        return Output(b"", {"pid": os.getpid(), "device": device.type, "gpu": visible_gpu})


def make_job(error=None, **changes):
    job = Job(
        work=pickle.dumps(ReportProcess(error)),
        input_roles=[],
        payload_roles=[],
        checkpoint=None,
        thread_count=1,
        checkpoint_seconds=60,
        runs_user_code=False,
        uses_gpu=True,
        method=pickle.dumps(None),
        gpu_environment={"HIP_VISIBLE_DEVICES": "1"},
    )
    return replace(job, **changes)


@pytest.fixture
def execute_job(monkeypatch):
    """A function that executes a job in one fork server, whose GPU idle timeout is 2 s."""
    monkeypatch.setattr(step_process, "is_gpu_usable", lambda: True)
    monkeypatch.setattr(fork_server, "GPU_IDLE_TIMEOUT_SECONDS", 2)
    connection, server_connection = multiprocessing.Pipe()

    def serve_jobs():
        connection.close()
        fork_server.ForkServer(server_connection).serve_jobs()

    def send_job(job):
        connection.send(job)
        return connection.recv()

    server = multiprocessing.get_context("fork").Process(target=serve_jobs)
    server.start()
    with closing(connection), closing(server_connection):
        yield send_job
    server.join()


def test_fork_server_reuses_gpu_process_until_idle_timeout(execute_job):
    first, second = (execute_job(make_job()).report for _ in range(2))
    assert first == second and (first["device"], first["gpu"]) == ("cuda", "1")
    wait_until(lambda: not psutil.pid_exists(first["pid"]), 20)
    assert execute_job(make_job()).report["pid"] != first["pid"]


def test_fork_server_replaces_gpu_process_for_other_gpu_and_after_failure(execute_job):
    first = execute_job(make_job()).report
    other_gpu = {"gpu_environment": {"HIP_VISIBLE_DEVICES": "2"}}
    second = execute_job(make_job(**other_gpu)).report
    assert second["gpu"] == "2" and not psutil.pid_exists(first["pid"])
    assert execute_job(make_job(RuntimeError("illegal access"), **other_gpu)).fault == "method"
    assert not psutil.pid_exists(second["pid"])


@pytest.mark.parametrize("uses_gpu", [True, False])
def test_fork_server_runs_user_code_in_new_process(execute_job, uses_gpu):
    built_in_job = make_job(uses_gpu=uses_gpu)
    user_job = replace(built_in_job, runs_user_code=True)
    jobs = built_in_job, user_job, user_job
    assert len({execute_job(job).report["pid"] for job in jobs}) == 3


@pytest.mark.parametrize(
    "message, expected_fault",
    [
        ("CUDA error: no kernel image is available for execution on the device", "gpu unusable"),
        ("CUDA error: out of memory", "gpu memory"),
    ],
)
def test_execute_job_reports_failure_of_first_kernel(monkeypatch, message, expected_fault):
    def fail_kernel(*arguments, **options):
        raise RuntimeError(message)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail_kernel)
    monkeypatch.setattr(step_process, "is_gpu_usable", is_gpu_usable.__wrapped__)
    assert step_process.execute_job(make_job(), None).fault == expected_fault


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"])
def test_get_gpu_environment_passes_on_ray_assignment(monkeypatch, variable):
    for name in GPU_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, "3")
    assert get_gpu_environment(uses_gpu=True) == {variable: "3"}
    assert get_gpu_environment(uses_gpu=False)[variable] == ""
