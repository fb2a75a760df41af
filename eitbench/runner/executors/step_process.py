"""A child process of the fork server, which executes jobs and sends their events back."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, wait

import torch

from eitbench.errors import format_traceback
from eitbench.runner.executors.job import Job
from eitbench.runner.steps.events import Event, Failure, WorkerLoss, is_final
from eitbench.runner.steps.execution import describe_failure, execute_work
from eitbench.runner.steps.step_types import Inputs, StepContext
from eitbench.runtime.devices import is_gpu_usable
from eitbench.runtime.machine import kill_process_group

POLL_SECONDS = 1


class StepProcess:
    """A fork that leads its own process group, so that `close` also ends its subprocesses.

    Args:
        job: The first job, which the fork inherits without a copy.
        worker: The connection to the Ray worker, to which progress and checkpoints are relayed.
    """

    def __init__(self, job: Job, worker: Connection) -> None:
        self.gpu_environment = job.gpu_environment
        self._worker = worker
        self._connection, child_connection = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=self._serve_jobs, args=(job, child_connection)
        )
        with child_connection:
            self._process.start()

    def submit_job(self, job: Job) -> None:
        """Send a further job. If the process has exited, `wait_for_outcome` reports that."""
        with suppress(OSError):
            self._connection.send(job)

    def wait_for_outcome(self) -> Event:
        """Relay the current job's intermediate events to the worker, and return its final event.

        Raises:
            EOFError: The Ray worker has exited.
        """
        # A crash does not close the pipe while the method's subprocesses hold it open.
        while self._process.is_alive() or self._connection.poll():
            readable = wait([self._connection, self._worker], POLL_SECONDS)
            if self._worker in readable:
                raise EOFError  # the worker sends nothing during a job, so this is end of file
            if readable:
                try:
                    event = self._connection.recv()
                except (EOFError, OSError):
                    self._process.join(POLL_SECONDS)
                    break
                if is_final(event):
                    return event
                self._worker.send(event)
        self.close()
        return WorkerLoss(
            f"its process crashed ({_describe_exit(self._process.exitcode)})", crashed=True
        )

    def close(self) -> None:
        """Kill the process and its subprocesses. Further calls do nothing."""
        if self._connection.closed:
            return
        assert self._process.pid is not None
        kill_process_group(self._process.pid)
        self._process.kill()  # it may not have created its group yet
        self._process.join()
        self._connection.close()

    def _serve_jobs(self, job: Job, connection: Connection) -> None:
        self._worker.close()
        self._connection.close()
        os.setpgid(0, 0)
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        multiprocessing.set_start_method(None, force=True)  # so that the method can set it
        os.environ |= job.gpu_environment
        with suppress(EOFError, ConnectionError):
            while True:
                os.environ["OMP_NUM_THREADS"] = str(job.thread_count)
                outcome = execute_job(job, connection)
                sys.stdout.flush()
                _release_gpu_memory()
                connection.send(outcome)
                job = connection.recv()


def execute_job(job: Job, connection: Connection) -> Event:
    """Execute a job in this process and return its final event. Other events go to `connection`."""
    try:
        if job.uses_gpu and not is_gpu_usable():
            reason = f"torch {torch.__version__} cannot run a kernel on it"
            return Failure(reason, fault="gpu unusable")
    except RuntimeError as error:  # no memory is left for a CUDA context
        return describe_failure(error)
    try:
        method = pickle.loads(job.method)
        method = method and method.materialise(job.scratch_directory)
    except (ImportError, OSError) as error:
        return Failure(format_traceback(error))
    inputs: Inputs = {role: [] for role in job.input_roles}
    for role, payload in zip(job.payload_roles, job.payloads, strict=True):
        inputs[role].append(payload)
    device = torch.device("cuda" if job.uses_gpu else "cpu")
    step_context = StepContext(device, connection.send, job.checkpoint, job.checkpoint_seconds)
    return execute_work(pickle.loads(job.work), inputs, method, step_context, job.thread_count)


def _release_gpu_memory() -> None:
    """Return the allocator's cached blocks to the driver, for other processes on the GPU."""
    if torch.cuda.is_initialized():
        gc.collect()
        with suppress(RuntimeError):  # the step has already reported the context's error
            torch.cuda.empty_cache()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)


def _describe_exit(exit_code: int | None) -> str:
    if exit_code == -signal.SIGKILL:
        return "SIGKILL, which the kernel sends when memory runs out"
    if exit_code is not None and exit_code < 0:
        return str(signal.strsignal(-exit_code))
    return f"exit status {exit_code}"
