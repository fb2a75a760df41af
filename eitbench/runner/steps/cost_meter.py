"""Measures the time, peak memory and number of forward solves of a method's step."""

import ctypes
import os
import platform
import sys
import threading
import time
from collections import Counter
from functools import cache
from typing import Any, Self

import psutil
import torch

from eitbench.physics.setup import Setup
from eitbench.runner.steps.cpu_calibration import measure_calibration_seconds

MEMORY_POLL_SECONDS = 0.05


class CostMeter:
    """Measures peak memory from the entry of its context, and all else from `start_counters`.

    Args:
        device: The device whose memory is measured.
        previous_report: The report of earlier attempts, to which the counters are added.
    """

    def __init__(self, device: torch.device, previous_report: dict[str, Any] | None = None) -> None:
        self._is_on_gpu = device.type == "cuda"
        self._previous_counters = Counter(previous_report)
        self._finished = threading.Event()

    def __enter__(self) -> Self:
        if self._is_on_gpu:
            torch.cuda.reset_peak_memory_stats()
        self._calibration_seconds = measure_calibration_seconds()
        _trim_heap()
        self._baseline_bytes = self._peak_bytes = self._measure_memory()
        threading.Thread(target=self._poll_memory, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()

    def start_counters(self, setup: Setup) -> None:
        """Start the clocks, and the count of the forward solves of `setup`."""
        self._setup = setup
        self._initial_counters = self._read_counters()

    def read_report(self) -> dict[str, Any]:
        """Return the counters so far, the peak memory in bytes and a description of the device."""
        if self._is_on_gpu:
            torch.cuda.synchronize()
            peak_bytes, hardware = torch.cuda.max_memory_allocated(), torch.cuda.get_device_name()
        else:
            peak_bytes = max(self._peak_bytes, self._measure_memory())
            hardware = f"{torch.get_num_threads()} × {_get_processor_name()} core"
        totals = {
            name: self._previous_counters[name] + value - self._initial_counters[name]
            for name, value in self._read_counters().items()
        }
        memory = peak_bytes - self._baseline_bytes
        return totals | {"memory": memory, "gpu": self._is_on_gpu, "hardware": hardware}

    def _read_counters(self) -> dict[str, float]:
        times = os.times()
        cpu_seconds = time.process_time() + times.children_user + times.children_system
        return {
            "seconds": time.perf_counter(),
            "cpu": cpu_seconds,
            # In this unit, times from different processors can be added.
            "calibrations": cpu_seconds / self._calibration_seconds,
            "solves": self._setup.solves,
        }

    def _measure_memory(self) -> int:
        return torch.cuda.memory_allocated() if self._is_on_gpu else _measure_private_memory()

    def _poll_memory(self) -> None:
        while not self._is_on_gpu and not self._finished.wait(MEMORY_POLL_SECONDS):
            self._peak_bytes = max(self._peak_bytes, _measure_private_memory())


def _trim_heap() -> None:
    """Return freed memory to the system. Its reuse would otherwise not increase the measurement."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


def _measure_private_memory() -> int:
    """Return the resident set size in bytes, without the pages of shared libraries."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


@cache
def _get_processor_name() -> str:
    # torch reports the name since version 2.12.
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return capabilities.get("cpu_name") or platform.machine()
