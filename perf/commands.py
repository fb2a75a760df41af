"""Time each command, including start-up, on small and large inputs: python -m perf.commands."""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import torch

from eitbench.tasks.geometry import Electrodes, SetupSpec
from eitbench.tasks.setups import build_setup
from perf.timing import measure_cpu_seconds
from tests.support.commands import build_command

SPARSE_TASK, SERIAL = "disks-random-2.5pct-noise3", "--serial --no-tracking"
TASK_FILES = {
    "many": "dataset = { base = 'disks', test = 4000 }",
    "function": """mask = { file = 'own.py', function = 'mask' }
        [dataset]
        base = 'disks'
        phantoms = { file = 'own.py', function = 'ramp' }
        test = 4000""",
    "array": """mask = { file = 'own.npz' }
        [dataset]
        base = 'disks'
        phantoms.file = 'own.npz'
        train = 2
        validation = 1
        test = 3997""",
    "suite": "tasks = ['array.toml']\nentries = ['background']",
    "tuning": "mask = { kind = 'arc', rate = 0.02 }\n"
    "dataset = { base = 'disks', train = 300, validation = 4000 }",
    "nodes64": "dataset = { base = 'disks', setup = { boundary_nodes = 64 } }",
    "nodes256": "dataset = { base = 'disks', setup = { boundary_nodes = 256 } }",
}
USER_FUNCTIONS = """
def ramp(rng, points): return 3 + points @ rng.uniform(-1, 1, 2)
def mask(rng, shape): return rng.random(shape) < 0.05
"""
SWEEP = "--set gaussian.rank=16 --set gaussian.rank=256"
PREDICT = "predict --task many.toml --method gaussian --fit-on tuning.toml"
TANK = "--first-electrode 0 --counter-clockwise --out image.npz"
# Arguments select groups. Each runs in a new directory, and may read its earlier commands' outputs.
GROUPS = {
    "list": ["tasks", "methods", "results --published", "cache", "verify"],
    "site": ["site --out site", "site --out site"],
    "submit": [
        "new mine",
        "check mine.py",
        f"run --task disks-full --method mine.py {SERIAL}",
        "submit mine --authors me --no-code",
    ],
    "run": [
        "run --suite core --dry-run",
        f"run --task {SPARSE_TASK} --method background --limit 1 {SERIAL}",
        f"run --task {SPARSE_TASK} --method background --limit 1 {SERIAL}",
        f"run --task {SPARSE_TASK} --method mean",
        f"run --task {SPARSE_TASK} --method mean",
    ],
    "sizes": [
        f"run --task many.toml --method background {SERIAL}",
        f"run --task nodes64.toml --method gaussian {SERIAL}",
        f"run --task nodes256.toml --method gaussian {SERIAL}",
    ],
    "exchange": [
        f"export --task {SPARSE_TASK} --split test --limit 1 --out one.npz",
        f"score --task {SPARSE_TASK} one.npz --limit 1",
        f"export --task {SPARSE_TASK} --split test --out all.mat",
        f"score --task {SPARSE_TASK} all.mat",
        "export --task many.toml --split test --out many.npz",
        "score --task many.toml many.npz",
    ],
    "paper": [
        f"run --task tuning.toml --method gaussian --split validation {SWEEP} --limit 1 {SERIAL}",
        f"run --task tuning.toml --method gaussian --split validation {SWEEP} {SERIAL}",
        f"run --task many.toml --method gaussian --fit-on tuning.toml --limit 1 {SERIAL}",
        f"run --task many.toml --method gaussian --fit-on tuning.toml {SERIAL}",
        f"{PREDICT} --limit 1 --out one.npz",
        f"{PREDICT} --out many.npz",
        "score --task many.toml one.npz --limit 1",
        "score --task many.toml many.npz",
    ],
    "print": [
        "table --task disks-submatrix-1pct --against irgn",
        "table --suite core --format latex",
        *["plot --task many.toml --method gaussian --samples 0 --out figure.pdf"] * 2,
    ],
    "own": [
        f"run --task function.toml --method background --limit 1 {SERIAL}",
        f"run --task function.toml --method background {SERIAL}",
        "export --task function.toml --split test --out own.npz",
        f"run --task array.toml --method background --limit 1 {SERIAL}",
        f"run --suite suite.toml {SERIAL}",
    ],
    "publish": [
        f"run --task disks-arc-5pct --method gaussian mean {SERIAL}",
        "publish --serial",
        "publish --serial",
    ],
    "reconstruct": [
        f"reconstruct tank{count}.csv --reference water{count}.csv --electrodes {count} {TANK}"
        for count in (16, 16, 32, 32)
    ],
}


def write_inputs() -> None:
    """Write the task files, user functions and recordings that the commands read."""
    for name, text in TASK_FILES.items():
        Path(f"{name}.toml").write_text(text)
    Path("own.py").write_text(USER_FUNCTIONS)
    Path("leaderboard").mkdir()
    for count in 16, 32:
        setup = build_setup(SetupSpec(electrodes=Electrodes(count=count)))
        inclusion = torch.tensor(np.linalg.norm(setup.mesh.centroids - 0.3, axis=1) < 0.25)
        for name, contrast in ("water", 0), ("tank", 4):
            (values,) = setup.forward(1 + contrast * inclusion[None].double())
            rows = [
                f"{j + 1},{(j + 1) % count + 1},{k + 1},{(k + 1) % count + 1},{values[k, j]}\n"
                for k, j in np.ndindex(count, count)
            ]
            Path(f"{name}{count}.csv").write_text(
                "source,sink,plus,minus,voltage\n" + "".join(rows)
            )


if __name__ == "__main__":
    for group in sys.argv[1:] or GROUPS:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            write_inputs()
            for line in GROUPS[group]:
                start = time.perf_counter()
                call = partial(
                    subprocess.run, build_command(*line.split()), check=True, capture_output=True
                )
                cpu_seconds, wall_seconds = measure_cpu_seconds(call), time.perf_counter() - start
                times = f"{wall_seconds:6.2f} s, {cpu_seconds:6.2f} core-s"
                print(f"{times}  eitbench {line}", flush=True)
