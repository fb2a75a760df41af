"""Compare a method's time and scores with those in an earlier checkout.

Usage: python -m perf.earlier CHECKOUT METHOD [TASK…] [--samples N]

Each checkout runs in its own process, on one thread. The time is the CPU time of the fit and of the
whole test set. With `--samples N`, only N samples are predicted, and their time is extrapolated.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

DEFAULT_TASKS = (
    "disks-submatrix-1pct",
    "disks-submatrix-1pct-noise5",
    "disks-submatrix-30pct",
    "disks-random-1pct",
    "disks-random-30pct",
    "disks-hierarchical-15pct-noise5",
    "disks-arc-25pct",
    "disks-full",
    "anomalies-full-noise1",
)
TRAIN_SIZE = 200  # classical methods read only the conductivity range from the training set
# This program must also run on version 0.1.0.
PROGRAM = f"""
import json, sys, eitbench
name, method, samples, workspace = sys.argv[1:]
task = eitbench.load_task(name)
dataset = task.dataset.model_copy(update=dict(train={TRAIN_SIZE}))
small = task.model_copy(update=dict(name="timed", dataset=dataset, custom=True))
options = dict(workspace=workspace, serial=True, tracking=False, quiet=True)
(result,) = eitbench.run(small, method, limit=int(samples), **options)
if result.cost is None:
    print(json.dumps([0, dict()]))
    sys.exit()
cost, scale = result.cost, dataset.test / min(int(samples), dataset.test)
predict_fraction = cost.predict_seconds / (cost.fit_seconds + cost.predict_seconds or 1)
seconds = cost.cpu_seconds * (1 - predict_fraction + predict_fraction * scale)
print(json.dumps([seconds, result.metrics]))
"""


def measure_method(
    checkout: Path, task: str, method: str, samples: int
) -> tuple[float, dict[str, float]]:
    """Return the CPU seconds and the metrics, which are empty if the task is unsupported."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as workspace:
        command = [sys.executable, "-c", PROGRAM, task, method, str(samples), workspace]
        output = subprocess.check_output(command, cwd=checkout, env=environment)
    seconds, metrics = json.loads(output)
    return seconds, metrics


def compare_checkouts(earlier: Path, task: str, method: str, samples: int) -> None:
    """Print the times and metrics of this checkout and of `earlier`."""
    old_seconds, old_scores = measure_method(earlier, task, method, samples)
    seconds, scores = measure_method(Path(__file__).parents[1], task, method, samples)
    if not (scores and old_scores):
        print(f"{task}: {method} does not support this task")
        return
    ratio = old_seconds / seconds
    print(f"{task}: {seconds:.3g} s, earlier {old_seconds:.3g} s, ratio {ratio:.1f}")
    changes = [f"{name} {old:.4g} → {scores[name]:.4g}" for name, old in old_scores.items()]
    print("   ", ", ".join(changes), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("method")
    parser.add_argument("tasks", nargs="*", default=DEFAULT_TASKS)
    parser.add_argument("--samples", type=int, default=400)
    arguments = parser.parse_args()
    for name in arguments.tasks:
        compare_checkouts(arguments.checkout.resolve(), name, arguments.method, arguments.samples)
