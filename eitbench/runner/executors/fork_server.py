"""The process that receives a Ray worker's jobs and decides in which process each one runs.

The server imports torch once, and never imports a method or initialises CUDA, so a fork of it
starts in milliseconds and in a clean state.

- User code runs in a new fork, which is then killed together with its subprocesses.
- Built-in code on a GPU runs in one fork that is reused, and so keeps its CUDA context.
- A built-in method on the CPU runs in a new fork, whose memory is released when it ends.
- Simulation and scoring on the CPU run in the server itself.
"""

import pickle
import sys
from contextlib import closing, suppress
from multiprocessing.connection import Connection

import torch

from eitbench.runner.executors.job import GPU_IDLE_TIMEOUT_SECONDS, Job
from eitbench.runner.executors.step_process import StepProcess, execute_job
from eitbench.runner.steps.events import Event, Output
from eitbench.runner.steps.step_types import MethodWork
from eitbench.tasks.setups import build_setup


class ForkServer:
    """Executes the jobs that arrive on the connection `worker`, one at a time."""

    def __init__(self, worker: Connection) -> None:
        self._worker = worker
        self._gpu_process: StepProcess | None = None

    def serve_jobs(self) -> None:
        """Return when the worker closes the connection."""
        torch.set_num_threads(1)  # a thread pool does not survive a fork
        with closing(self), suppress(EOFError, ConnectionError):
            while True:
                if not self._worker.poll(GPU_IDLE_TIMEOUT_SECONDS):
                    self.close()
                self._worker.send(self._execute_job(self._worker.recv()))

    def close(self) -> None:
        """End the reused GPU process, which frees the GPU memory of its CUDA context."""
        if self._gpu_process:
            self._gpu_process.close()
            self._gpu_process = None

    def _execute_job(self, job: Job) -> Event:
        if job.uses_gpu and not job.runs_user_code:
            return self._execute_in_gpu_process(job)
        if job.uses_gpu:
            self.close()
        work = pickle.loads(job.work)
        if isinstance(work, MethodWork):
            build_setup(work.setup).prepare()  # cached here, so that later forks inherit it
        elif not job.runs_user_code:
            return execute_job(job, self._worker)
        with closing(StepProcess(job, self._worker)) as process:
            return process.wait_for_outcome()

    def _execute_in_gpu_process(self, job: Job) -> Event:
        """Creating a CUDA context and loading its libraries takes longer than most steps."""
        if self._gpu_process and self._gpu_process.gpu_environment == job.gpu_environment:
            self._gpu_process.submit_job(job)
        else:
            self.close()
            self._gpu_process = StepProcess(job, self._worker)
        outcome = self._gpu_process.wait_for_outcome()
        if not isinstance(outcome, Output):  # a CUDA error can leave the context unusable
            self.close()
        return outcome


if __name__ == "__main__":
    ForkServer(Connection(int(sys.argv[1]))).serve_jobs()
