"""Check and time everything that runs on a GPU: python -m perf.gpu [RELEASED_CHECKOUT].

It runs the CUDA tests, compares the scores of captured and eager fits, times training steps beside
the released commit, times the solver against one core, and runs the default task under Ray. The
released commit is taken from git unless its checkout is given. The status is 1 if a test fails,
the scores disagree, or a required speed is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import eitbench
from eitbench.runtime.devices import is_gpu_usable
from perf.timing import measure_best_seconds, use_one_thread

ROOT = Path(__file__).parents[1]
RELEASED_COMMIT = "1265661"
DEFAULT_TASK = "disks-submatrix-1pct"
CUDA_TESTS = (
    "tests/methods/test_cuda.py",
    "tests/data/test_devices.py",
    "tests/evaluation/test_export.py::test_export_on_cuda_equals_export_on_cpu",
)
#: The least speed-up of a training step over the released commit, by method and preset.
REQUIRED_STEP_RATIOS = {
    "polar-net:standard": 5,
    "iae-net:standard": 5,
    "diffusion:standard": 5,
    "iae-net:paper": 2,
    "diffusion:paper": 2,
}
REQUIRED_SOLVER_RATIO = 30
MAX_DEFAULT_RUN_SECONDS = 90
CPU_SOLVE_COUNT, GPU_SOLVE_COUNT = 100, 4000
COMPARED_METHODS = "polar-net", "iae-net", "diffusion", "deeponet", "unet"
COMPARISON_STEP_COUNT = 300
SCORE_TOLERANCE = 0.03  # relative; atomic additions make even two eager fits differ


def start_python(*arguments: object, checkout: Path = ROOT) -> subprocess.Popen[str]:
    """Start Python on one thread, with `eitbench` imported from `checkout`."""
    search_path = os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": search_path, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)


def read_output(process: subprocess.Popen[str]) -> str:
    output, _ = process.communicate()
    if process.returncode:
        sys.exit(f"{output}\n{process.args!r} exited with status {process.returncode}")
    return output


def start_run(workspace: Path, *options: object) -> subprocess.Popen[str]:
    run = "-m", "eitbench", "run", "--task", DEFAULT_TASK, "--no-tracking", "--no-site", "--json"
    return start_python(*run, "--workspace", workspace, *options)


def start_step_timing(*cases: str, checkout: Path = ROOT) -> subprocess.Popen[str]:
    return start_python(ROOT / "perf" / "training.py", *cases, checkout=checkout)


def report_check(description: str, has_passed: bool) -> bool:
    print(f"{'ok    ' if has_passed else 'FAILED'} {description}", flush=True)
    return has_passed


def check_correctness(directory: Path) -> list[bool]:
    """Run all untimed work at once, which also fills the cache of `torch.compile`."""
    paper_cases = [case for case in REQUIRED_STEP_RATIOS if case.endswith(":paper")]
    compilations = [start_step_timing(case) for case in paper_cases]
    tests = start_python("-m", "pytest", "-q", "-n", 4, "--tb=short", *CUDA_TESTS)
    comparisons = {}
    for name in COMPARED_METHODS:
        settings = f"steps={COMPARISON_STEP_COUNT}", "cuda_graph=true", "cuda_graph=false"
        sweep = [f"{name}.{setting}" for setting in settings]
        comparisons[name] = start_run(
            directory / name, "--serial", "--method", name, "--set", *sweep
        )
    checks = [report_check(f"CUDA tests: {read_output(tests).splitlines()[-1]}", True)]
    for name, process in comparisons.items():
        graph, eager = map(get_score, json.loads(read_output(process)))
        description = f"{name}: error {graph:.4f} with a CUDA graph, {eager:.4f} without"
        checks.append(report_check(description, abs(graph / eager - 1) < SCORE_TOLERANCE))
    for process in compilations:
        read_output(process)
    return checks


def get_score(row: dict[str, Any]) -> float:
    return row["metrics"].get("re") or row["metrics"]["completion_re"]


def check_steps(released_checkout: Path) -> list[bool]:
    outputs = [
        read_output(start_step_timing(*REQUIRED_STEP_RATIOS, checkout=checkout)).splitlines()
        for checkout in (released_checkout, ROOT)
    ]
    checks = []
    for lines in zip(*outputs, strict=True):
        released, current = map(json.loads, lines)
        descriptions = [
            f"{work} {1e3 * current[work]:.3g} ms, released {1e3 * released[work]:.3g} ms, "
            f"ratio {released[work] / current[work]:.1f}"
            for work in ("step", "prediction")
            if work in current
        ]
        is_fast = released["step"] / current["step"] >= REQUIRED_STEP_RATIOS[current["case"]]
        checks.append(report_check(f"{current['case']}: {'; '.join(descriptions)}", is_fast))
    return checks


def check_solver() -> bool:
    """The GPU's time includes the transfer of the conductivities from the host."""
    setup = eitbench.load_task(DEFAULT_TASK).setup
    conductivity = 1 + torch.rand(GPU_SOLVE_COUNT, setup.elements, dtype=torch.float64)
    cpu_seconds, gpu_seconds = measure_best_seconds(
        lambda: setup.forward(conductivity[:CPU_SOLVE_COUNT]),
        lambda: setup.forward(conductivity.cuda()),
    )
    cpu_rate, gpu_rate = CPU_SOLVE_COUNT / cpu_seconds, GPU_SOLVE_COUNT / gpu_seconds
    ratio = gpu_rate / cpu_rate
    description = f"DtN matrices: {gpu_rate:.0f}/s, one core {cpu_rate:.0f}/s, ratio {ratio:.0f}"
    return report_check(description, ratio >= REQUIRED_SOLVER_RATIO)


def check_default_run(workspace: Path) -> bool:
    start = time.perf_counter()
    rows = json.loads(read_output(start_run(workspace)))
    seconds = time.perf_counter() - start
    scores = ", ".join(f"{row['entry']} {get_score(row):.3f}" for row in rows)
    description = f"default task under Ray: {seconds:.0f} s ({scores})"
    return report_check(description, seconds <= MAX_DEFAULT_RUN_SECONDS)


def extract_released_commit(directory: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", RELEASED_COMMIT], cwd=ROOT)
    directory.mkdir()
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    return directory


def main() -> None:
    if not is_gpu_usable():
        sys.exit(f"torch {torch.__version__} finds no usable GPU")
    use_one_thread()
    start = time.perf_counter()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        released = Path(sys.argv[1]) if sys.argv[1:] else extract_released_commit(directory / "old")
        checks = check_correctness(directory)
        checks += check_steps(released.resolve())
        checks += [check_solver(), check_default_run(directory / "default")]
    print(f"{sum(checks)} of {len(checks)} checks passed in {time.perf_counter() - start:.0f} s")
    sys.exit(0 if all(checks) else 1)


if __name__ == "__main__":
    main()
