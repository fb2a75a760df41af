"""Measure whole runs from an empty workspace, optionally against another checkout.

Usage: python -m perf.runs [--against CHECKOUT] [default] [first] [large]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

LARGE_TASK = "dataset = { base = 'disks', train = 20000 }"
RUNS = {
    "default": "--task disks-submatrix-1pct",
    "first": "--task disks-random-2.5pct-noise3 --method mean",
    "large": "--task large.toml --method mean --no-tracking",
}
POLL_INTERVAL_SECONDS = 0.25


@dataclass(frozen=True)
class RunCost:
    """The wall-clock time, peak memory and cache size of one run."""

    seconds: float
    memory_bytes: int  # the peak resident set of the largest process
    cache_bytes: int

    def __str__(self) -> str:
        memory_mb, cache_mb = self.memory_bytes / 1e6, self.cache_bytes / 1e6
        return f"{self.seconds:.1f} s, {memory_mb:.0f} MB, cache {cache_mb:.0f} MB"


def measure_run(checkout: Path, options: str, directory: Path) -> RunCost:
    """Run `eitbench run` of `checkout` in `directory`, and poll its processes' memory."""
    (directory / "large.toml").write_text(LARGE_TASK)
    command = [sys.executable, "-m", "eitbench", "run", *options.split()]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, cwd=directory, env=environment, stdout=sys.stderr) as driver:
        while driver.returncode is None:
            with suppress(psutil.Error):  # a process has just exited
                for process in driver, *driver.children(recursive=True):
                    peak = max(peak, process.memory_info().rss)
            with suppress(psutil.TimeoutExpired):
                driver.wait(POLL_INTERVAL_SECONDS)
    seconds = time.perf_counter() - start
    if driver.returncode:
        raise subprocess.CalledProcessError(driver.returncode, command)
    cache_bytes = sum(path.stat().st_size for path in directory.glob(".eitbench/cache/*/*"))
    return RunCost(seconds, peak, cache_bytes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--against", type=Path)
    parser.add_argument("runs", nargs="*", default=list(RUNS))
    arguments = parser.parse_args()
    for name in arguments.runs:
        with tempfile.TemporaryDirectory() as directory:
            cost = measure_run(Path(__file__).parents[1], RUNS[name], Path(directory))
        print(f"{name}: {cost}", flush=True)
        if arguments.against:
            with tempfile.TemporaryDirectory() as directory:
                other_cost = measure_run(arguments.against, RUNS[name], Path(directory))
            ratio = other_cost.seconds / cost.seconds
            print(f"  {arguments.against}: {other_cost}; ratio {ratio:.2f}", flush=True)
