"""Measures how planning, the site, scheduling and the driver's memory scale.

Usage: python -m perf.scaling [planning] [site] [cores] [threads] [driver_memory]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

import eitbench
from eitbench.runner.api import plan_run
from perf.timing import measure_best_seconds
from tests.support.boards import make_result
from tests.support.commands import build_command

TASKS = [
    task.name for task in eitbench.list_tasks() if task.dataset.name in ("disks", "shepp-logan")
]


def measure_planning(directory: Path) -> None:
    """Print the time to plan 100 and 1,000 results."""

    def plan_seeds(seed_count: int) -> object:
        return plan_run(
            TASKS[:50],
            ["deeponet", "diffusion+iae-net"],
            seed=range(seed_count),
            workspace=directory,
        )

    small_seconds, large_seconds = measure_best_seconds(
        lambda: plan_seeds(1), lambda: plan_seeds(10), rounds=3
    )
    print(
        f"planning 100 results: {small_seconds:.2f} s; 1,000: {large_seconds:.2f} s; "
        f"ratio {large_seconds / small_seconds:.1f}"
    )


def measure_site(directory: Path) -> None:
    """Print the time to build the site from 200 and 2,000 results."""
    seconds = []
    for count in 200, 2000:
        for index in range(count):
            make_result(
                directory / f"{count}/results",
                f"method-{index // 50}",
                0.2 + index / 1e4,
                TASKS[index % 50],
            )
        start = time.perf_counter()
        eitbench.build_site(
            directory / f"{count}/site", directory / f"{count}", published=directory / "none"
        )
        seconds.append(time.perf_counter() - start)
    print(
        f"site from 200 results: {seconds[0]:.1f} s; 2,000: {seconds[1]:.1f} s; "
        f"ratio {seconds[1] / seconds[0]:.1f}"
    )


def measure_cores(directory: Path) -> None:
    """Print the speed-up from a second core, and the driver's fraction of the CPU time."""
    seconds, core_ids = [], sorted(os.sched_getaffinity(0))
    for count in 1, 2:
        # Without this, the driver and Ray's own processes would use a core that is not counted.
        os.sched_setaffinity(0, core_ids[:count])
        start, cpu_start = time.perf_counter(), time.process_time()
        options: dict[str, Any] = {
            "workspace": directory / f"cores{count}",
            "cores": count,
            "tracking": False,
            "quiet": True,
        }
        eitbench.run(
            [
                "disks-submatrix-1pct",
                "disks-submatrix-1pct-noise5",
                "disks-arc-5pct",
                "disks-arc-5pct-noise5",
            ],
            ["mean", "gaussian", "irgn", "irgn:linear"],
            **options,
        )
        seconds.append(time.perf_counter() - start)
        driver_fraction = (time.process_time() - cpu_start) / (count * seconds[-1])
        print(
            f"{count} cores: {seconds[-1]:.0f} s, of which the driver takes {driver_fraction:.1%}"
        )
    print(f"two cores: speed-up {seconds[0] / seconds[1]:.2f}")


def measure_threads(directory: Path) -> None:
    """Print the speed-up from a second thread. Contention of NumPy and torch shows as under 1."""
    for name in "disks-random-2.5pct-noise3", "anomalies-random-40pct-noise4":
        task = eitbench.load_task(name).resized(train=200, validation=8, test=25)
        for method in "gaussian", "noser", "greit", "tv", "d-bar", "irgn":
            seconds = []
            for count in 1, 2:
                options: dict[str, Any] = {
                    "workspace": directory / f"threads{count}",
                    "quiet": True,
                }
                (result,) = eitbench.run(
                    task, method, serial=True, tracking=False, threads=count, **options
                )
                assert result.cost is not None
                seconds.append(result.cost.fit_seconds + result.cost.predict_seconds)
            print(f"{name}, {method}: {seconds[0]:.1f} s; speed-up {seconds[0] / seconds[1]:.2f}")


def measure_driver_memory(directory: Path) -> None:
    """Print the driver's peak resident memory, without the shared object store."""
    for count in 5, 50:
        arguments = (
            "run",
            "--task",
            *TASKS[:count],
            "--method",
            "background",
            "--no-tracking",
            "--json",
        )
        workspace, peak_bytes = directory / f"tasks{count}", 0
        with (
            (directory / "rows").open("w") as rows,
            psutil.Popen(
                build_command(*arguments, "--workspace", workspace),
                stdout=rows,
                stderr=subprocess.DEVNULL,
            ) as driver,
        ):
            while driver.poll() is None:
                memory = driver.memory_info()
                peak_bytes = max(peak_bytes, memory.rss - memory.shared)
                time.sleep(0.05)
        assert len(json.loads((directory / "rows").read_text())) == count
        print(f"driver's memory with {count} tasks: {peak_bytes / 1e6:.0f} MB")


MEASUREMENTS = {
    "planning": measure_planning,
    "site": measure_site,
    "cores": measure_cores,
    "threads": measure_threads,
    "driver_memory": measure_driver_memory,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MEASUREMENTS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            MEASUREMENTS[name](Path(temporary_directory))
