"""Timing helpers for the benchmarks in this directory."""

import resource
import time
from collections.abc import Callable

import torch
from threadpoolctl import threadpool_limits


def use_one_thread() -> None:
    """Limit torch and the BLAS libraries to one thread."""
    torch.set_num_threads(1)
    threadpool_limits(1)


def measure_best_seconds(*functions: Callable[[], object], rounds: int = 5) -> list[float]:
    """Return each function's minimum wall-clock time, over `rounds` interleaved calls."""
    minima = [float("inf")] * len(functions)
    for _ in range(rounds):
        for index, function in enumerate(functions):
            start = time.perf_counter()
            function()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            minima[index] = min(minima[index], time.perf_counter() - start)
    return minima


def measure_cpu_seconds(call: Callable[[], object]) -> float:
    """Return the CPU time of one call, including the child processes that it waits for."""

    def read_cpu_seconds() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start = read_cpu_seconds()
    call()
    return read_cpu_seconds() - start


def print_comparison(title: str, seconds: float, peer_seconds: float, peer: str) -> None:
    """Print eitbench's time and the time of `peer`, both given in seconds, and their ratio."""
    times = f"{1e3 * seconds:.3g} ms, {peer} {1e3 * peer_seconds:.3g} ms"
    print(f"{title}: {times}, ratio {peer_seconds / seconds:.1f}")
