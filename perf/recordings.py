"""Time the imaging of a long recording against pyEIT: python -m perf.recordings.

Both start from a matrix of voltages and a new geometry, and end with a 128×128 image per frame.
eitbench also searches every frame for faults. Times are CPU times.
"""

import itertools
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyeit.mesh
from pyeit.eit import protocol
from pyeit.eit.greit import GREIT
from pyeit.eit.jac import JAC
from scipy.spatial import KDTree

import eitbench
from eitbench.domain.grids import IMAGE_PIXELS, IMAGE_SIZE
from perf.timing import use_one_thread
from tests.support.commands import build_command
from tests.support.tanks import (
    ADJACENT,
    INCLUSION,
    add_noise,
    make_quadrupoles,
    simulate_readings,
    write_table,
)

FRAME_COUNT = 10_000
REPETITIONS = 3
ELEMENT_SIZE = 0.05  # gives pyEIT 2821 triangles; eitbench has 2774
QUADRUPOLES = make_quadrupoles(from_drive=False)  # pyEIT's order
WATER, TARGET = simulate_readings(QUADRUPOLES), simulate_readings(QUADRUPOLES, INCLUSION)
_vertex_counts = itertools.count(100)


def simulate_recording(frame_count: int) -> np.ndarray:
    amplitudes = np.sin(np.arange(frame_count) / 5)[:, None] ** 2
    return add_noise(WATER + 0.3 * amplitudes * (TARGET - WATER), 0.002, seed=0)


def run_eitbench(values: np.ndarray, outline: Path | None = None) -> np.ndarray:
    return eitbench.reconstruction(values, WATER, outline=outline, **ADJACENT).image


def run_eitbench_with_meshing(values: np.ndarray) -> np.ndarray:
    """Use a new polygon in each call, since the disk's mesh is stored and others are cached."""
    angles = np.linspace(0, 2 * np.pi, next(_vertex_counts), endpoint=False)
    with tempfile.TemporaryDirectory() as directory:
        outline = Path(directory, "outline.txt")
        np.savetxt(outline, np.column_stack([np.cos(angles), np.sin(angles)]))
        return run_eitbench(values, outline)


def run_pyeit_jac(values: np.ndarray) -> np.ndarray:
    """Solve all frames in one product, and take each pixel from its nearest triangle."""
    mesh = pyeit.mesh.create(16, h0=ELEMENT_SIZE)
    solver = JAC(mesh, protocol.create(16))
    solver.setup(p=0.5, lamb=0.01, method="kotre", perm=1, jac_normalized=True)
    changes = solver.solve(values, WATER, normalize=True)
    _, nearest = KDTree(mesh.elem_centers[:, :2]).query(IMAGE_PIXELS)
    return changes[nearest]


def run_pyeit_greit(values: np.ndarray) -> np.ndarray:
    """Solve all frames in one product, on GREIT's own pixel grid."""
    return _build_greit().solve(values, WATER, normalize=True)


def run_pyeit_greit_by_frame(values: np.ndarray) -> np.ndarray:
    """Solve one frame at a time, as pyEIT's examples do."""
    solver = _build_greit()
    return np.array([solver.mask_value(solver.solve(v, WATER, normalize=True))[2] for v in values])


def _build_greit() -> GREIT:
    solver = GREIT(pyeit.mesh.create(16, h0=ELEMENT_SIZE), protocol.create(16))
    solver.setup(p=0.5, lamb=0.01, n=IMAGE_SIZE, perm=1, jac_normalized=True)
    return solver


def measure_seconds(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> float:
    start = time.process_time()
    function(values)
    return time.process_time() - start


def report_throughput() -> None:
    values = simulate_recording(FRAME_COUNT)
    functions = run_eitbench, run_eitbench_with_meshing, run_pyeit_jac, run_pyeit_greit
    # Repetitions are consecutive, so that each function reuses the memory of its previous call.
    timings = [[measure_seconds(f, values) for _ in range(REPETITIONS)] for f in functions]
    disk, meshed, jac, greit = np.min(timings, axis=1)
    print(f"{FRAME_COUNT} frames: {disk:.2f} s; {meshed:.2f} s on an outline that has to be meshed")
    by_frame = measure_seconds(run_pyeit_greit_by_frame, values)
    for name, pyeit_time in ("JAC", jac), ("GREIT", greit), ("GREIT, frame by frame", by_frame):
        ratios = f"{pyeit_time / disk:.1f}, {pyeit_time / meshed:.1f}"
        print(f"pyEIT's {name}: {pyeit_time:.2f} s, ratios {ratios}")


def report_peak_memory() -> None:
    for frame_count in FRAME_COUNT // 10, FRAME_COUNT:
        values = simulate_recording(frame_count)
        tracemalloc.start()
        image_bytes = run_eitbench(values).nbytes
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(
            f"{frame_count} frames: a peak of {peak_bytes / 1e6:.0f} MB, "
            f"for {image_bytes / 1e6:.0f} MB of images"
        )


def report_command_latency() -> None:
    """Time the whole command, including its imports, in a new directory."""
    line = "reconstruct tank.csv --reference water.csv --first-electrode 90 --clockwise --out o.npz"
    for options in "", "--outline thorax --plot image.png":
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            write_table("tank.csv", QUADRUPOLES, TARGET)
            write_table("water.csv", QUADRUPOLES, WATER)
            start = time.perf_counter()
            subprocess.run(
                build_command(*line.split(), *options.split()), check=True, capture_output=True
            )
            print(f"a first image {options}: {time.perf_counter() - start:.1f} s of wall time")


if __name__ == "__main__":
    use_one_thread()
    report_throughput()
    report_peak_memory()
    report_command_latency()
