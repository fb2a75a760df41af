"""Executes one step in this process, and converts its exceptions into a `Failure` event."""

import re
import sys
from contextlib import redirect_stdout

import torch
from threadpoolctl import threadpool_limits

from eitbench.errors import WriteError, format_traceback
from eitbench.loading.entries import ConfiguredMethod
from eitbench.loading.global_state import reset_global_state
from eitbench.runner.steps.events import Failure, Output
from eitbench.runner.steps.step_types import HarnessWork, Inputs, StepContext, Work

#: Only torch's allocator raises OutOfMemoryError. On a full GPU, the creation of a context or of a
#: library's handle raises a RuntimeError with one of these messages.
_GPU_MEMORY_MESSAGE = re.compile(
    r"(CUDA|HIP)( driver)? error: out of memory"
    r"|\b(CU|HIP)\w+_ALLOC(ATION)?_FAILED"
    r"|when calling `(cu|hip)(blas|solverDn)Create\("
)


def execute_work(
    work: Work,
    inputs: Inputs,
    method: ConfiguredMethod | None,
    step_context: StepContext,
    thread_count: int,
) -> Output | Failure:
    """Execute `work` with `thread_count` threads and with default global settings.

    Raises:
        WriteError: A disk is full or read-only, which is not a failure of the step.
    """
    try:
        with (
            reset_global_state(),
            threadpool_limits(thread_count, user_api="blas"),
            redirect_stdout(sys.stderr),  # standard output is reserved for results
        ):
            torch.set_num_threads(thread_count)
            if isinstance(work, HarnessWork):
                return work.run(inputs, step_context.device)
            assert method is not None
            return work.run(inputs, method, step_context)
    except WriteError:
        raise
    except (Exception, SystemExit) as error:
        return describe_failure(error)


def describe_failure(error: BaseException) -> Failure:
    """Return the `Failure` for an exception, with the fault "gpu memory" if the GPU is full."""
    is_gpu_full = isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and _GPU_MEMORY_MESSAGE.search(str(error))
    )
    return Failure(format_traceback(error), fault="gpu memory" if is_gpu_full else "method")
