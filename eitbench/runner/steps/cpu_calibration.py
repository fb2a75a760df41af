"""A fixed workload whose duration normalises costs that were measured on different processors.

Result files record that duration, so a change of the workload needs a new field in them.
"""

import sys
import time
from collections.abc import Callable
from functools import cache

import torch

from eitbench.loading.global_state import reset_global_state

REPEAT_COUNT = 5  # of each kernel. The minimum is used, because interference only adds time
MATRIX_SIZE = 256  # small enough for the processor's cache
# These counts give the three kernels about the same duration.
PRODUCT_COUNT, ELEMENTWISE_PASS_COUNT, PYTHON_TERM_COUNT = 4, 16, 40_000


@cache
def measure_calibration_seconds() -> float:
    """Return one core's time for matrix products, elementwise operations and a Python loop."""
    matrix = torch.linspace(0, 1, MATRIX_SIZE**2, dtype=torch.float32).view(MATRIX_SIZE, -1)
    output = torch.empty_like(matrix)

    def multiply_matrices() -> None:
        for _ in range(PRODUCT_COUNT):
            torch.mm(matrix, matrix, out=output)

    def apply_elementwise_operations() -> None:
        for _ in range(ELEMENTWISE_PASS_COUNT):
            torch.exp(matrix, out=output).mul_(matrix).add_(1).sqrt_().sum()

    def run_python_loop() -> None:
        sum(term * term for term in range(PYTHON_TERM_COUNT))

    with reset_global_state():
        torch.set_num_threads(1)
        kernels = multiply_matrices, apply_elementwise_operations, run_python_loop
        return sum(map(_measure_min_seconds, kernels))


def _measure_min_seconds(kernel: Callable[[], None]) -> float:
    # On Windows, thread_time has a resolution of 15.6 ms, which is longer than a kernel takes.
    read_clock = time.perf_counter if sys.platform == "win32" else time.thread_time
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = read_clock()
        kernel()
        durations.append(read_clock() - start_time)
    return min(durations)
