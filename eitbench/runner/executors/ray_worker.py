"""The code that runs in a Ray worker: it sends each job to a fork server and relays the events."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import ray

from eitbench import __version__
from eitbench.io.files import compute_digest, list_package_files
from eitbench.runner.executors import preload_server
from eitbench.runner.executors.job import GPU_IDLE_TIMEOUT_SECONDS, Job
from eitbench.runner.steps.events import Event, WorkerLoss, is_final

#: Ray assigns a GPU to a task by setting one of these: the first for NVIDIA, the second for AMD.
GPU_VARIABLES = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


@cache
def get_code_version() -> str:
    """Return the version and source hash of this node's eitbench, which must equal the driver's."""
    digest = compute_digest([path.read_bytes() for path in list_package_files()])
    return f"{__version__} ({digest[:8]})"


def stream_events(job: Job, method: bytes, payloads: tuple[bytes, ...]) -> Iterator[Event]:
    """Execute a job with its pickled method and input payloads, and yield its events."""
    context = ray.get_runtime_context()
    job = replace(
        job,
        method=method,
        payloads=payloads,
        gpu_environment=get_gpu_environment(job.uses_gpu),
        scratch_directory=Path(context.get_temp_dir(), context.get_session_name(), "eitbench"),
    )
    if job.needs_empty_gpu:
        time.sleep(GPU_IDLE_TIMEOUT_SECONDS)  # until the idle processes have left the GPU
    try:
        server = _connect_to_fork_server()
        server.send(job)
        while not is_final(event := server.recv()):
            yield event
    except (EOFError, OSError):
        _connect_to_fork_server.cache_clear()
        event = WorkerLoss("the fork server of its worker crashed", crashed=True)
    yield event


def get_gpu_environment(uses_gpu: bool) -> dict[str, str]:
    """Return the variables that make the task's assigned GPU visible, or that hide all GPUs."""
    if not uses_gpu:
        return dict.fromkeys(GPU_VARIABLES, "")
    return {name: os.environ[name] for name in GPU_VARIABLES if name in os.environ}


@cache
def _connect_to_fork_server() -> Connection:
    """Start this worker's fork server, which exits when the returned connection closes."""
    connection, server_connection = Pipe()
    with server_connection:
        if socket_path := os.environ.get(preload_server.SOCKET_VARIABLE):
            preload_server.request_fork_server(socket_path, server_connection)
            return connection
        descriptor = server_connection.fileno()
        subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.fork_server", str(descriptor)],
            pass_fds=[descriptor],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr.fileno(),  # Ray copies stdout to the driver's, which is for results
        )
    return connection
