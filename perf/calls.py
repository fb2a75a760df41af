"""Time the Python API per sample, on unpublished setups and masks: python -m perf.calls [GROUP]."""

import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import chdir
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader

import eitbench
from eitbench.data.samples import SimulatedSamples
from eitbench.data.shards import split_into_shards
from eitbench.data.streaming import get_sample_arrays
from eitbench.models.training_data import TRAINING_SHARD_SIZE
from eitbench.tasks.geometry import Electrodes, SetupSpec
from eitbench.tasks.setups import build_setup
from perf.timing import measure_best_seconds, measure_cpu_seconds, use_one_thread

SETUPS = {
    "64 nodes": SetupSpec(boundary_nodes=64),
    "128 nodes": SetupSpec(),
    "256 nodes": SetupSpec(boundary_nodes=256),
    "16 electrodes": SetupSpec(electrodes=Electrodes(count=16)),
    "32 electrodes": SetupSpec(electrodes=Electrodes(count=32)),
}
TASKS = "disks-arc-2pct", "disks-random-2.5pct-noise3", "shepp-logan-hierarchical-40pct"
# Only predictions are timed, so `irgn` is tuned on few samples.
METHODS: dict[str, dict[str, Any]] = {
    "gaussian": {},
    "irgn": {"irgn.validation": 4},
    "matrix-completion": {},
}
BATCH_SIZE, LARGE_SAMPLE_COUNT = 10, 4000
FIRST_USE_SCRIPT = """
import time, torch
from eitbench import fit, load_task, observe
imported = time.process_time()
task = load_task({task!r}).resized(train=100, validation=8)
model = fit(task, {method!r}, settings={settings!r})
model.predict(observe(task, torch.ones(1, task.setup.elements)))
print(f"{method}: {{time.process_time() - imported:.2f}} s, after {{imported:.2f}} s of imports")
"""


def print_sample_times(title: str, call: Any, inputs: Any) -> None:
    """Print the time per sample of `call`, for one sample and for the whole batch `inputs`."""
    single, batched = measure_best_seconds(
        partial(call, inputs[:1]), partial(call, inputs), rounds=2
    )
    print(f"{title}: {1e3 * single:.3g} ms alone, {1e3 * batched / len(inputs):.3g} ms in a batch")


def compute_gradient(setup: eitbench.Setup, conductivity: torch.Tensor) -> None:
    """Backpropagate a sum of squares through the forward map."""
    setup.forward(conductivity.clone().requires_grad_()).square().sum().backward()


def time_physics() -> None:
    """Time the operations of each setup."""
    for name, spec in SETUPS.items():
        setup = build_setup(spec)
        conductivity = 1 + torch.rand(BATCH_SIZE, setup.elements)
        entries = setup.measurable & (torch.rand(setup.shape) < 200 / setup.measurable.sum())
        print_sample_times(f"{name}, forward", setup.forward, conductivity)
        print_sample_times(f"{name}, gradient", partial(compute_gradient, setup), conductivity)
        print_sample_times(
            f"{name}, Jacobian of 200", partial(setup.jacobian, entries=entries), conductivity
        )
        print_sample_times(f"{name}, to_image", setup.to_image, conductivity)


def time_methods() -> None:
    """Time `Model.predict` for each method and task."""
    for name in TASKS:
        task = eitbench.load_task(name).resized(train=300, validation=8)
        observed = eitbench.observe(
            task, SimulatedSamples(task.dataset, "test", range(BATCH_SIZE)).conductivity
        )
        for method, settings in METHODS.items():
            with tempfile.TemporaryDirectory() as workspace:
                model = eitbench.fit(task, method, settings=settings, workspace=workspace)
            print_sample_times(f"{name}, {method}", model.predict, observed)


def time_models() -> None:
    """Print the CPU time of each call on a cached fit, for one sample and for many."""
    task = eitbench.load_task(TASKS[1]).resized(train=300, validation=8, test=LARGE_SAMPLE_COUNT)
    phantoms = SimulatedSamples(task.dataset, "test", range(LARGE_SAMPLE_COUNT)).conductivity
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        model = eitbench.fit(task, "gaussian")
        calls: dict[str, Any] = {
            "fit": partial(eitbench.fit, task, "gaussian"),
            "save": partial(model.save, "a.model"),
            "load_model": partial(eitbench.load_model, "a.model"),
        }
        for count in 1, LARGE_SAMPLE_COUNT:
            observed = eitbench.observe(task, phantoms[:count])
            calls |= {
                f"observe, {count}": partial(eitbench.observe, task, phantoms[:count]),
                f"Model.predict, {count}": partial(model.predict, observed),
                f"predict, {count}": partial(
                    eitbench.predict, task, model, limit=count, out="a.npz"
                ),
                f"score, {count}": partial(eitbench.score, task, "a.npz", count),
            }
        for title, call in calls.items():
            print(f"{title}: {measure_cpu_seconds(call):.3g} s")


def time_first_use() -> None:
    """Time loading a cached fit and making one prediction, in a new process."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for method, settings in ("gaussian", {}), ("polar-net", {"polar-net.steps": 1}):
            script = FIRST_USE_SCRIPT.format(task=TASKS[0], method=method, settings=settings)
            subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
            subprocess.run([sys.executable, "-c", script], check=True)


def time_stream() -> None:
    """Compare `eitbench.dataset` in a DataLoader with generating the same arrays in shards."""
    for name in TASKS[0], "anomalies-random-40pct-noise4":
        task = eitbench.load_task(name)
        count = LARGE_SAMPLE_COUNT // 8 if task.dataset.fine else LARGE_SAMPLE_COUNT
        data = eitbench.dataset(task, "train", count)
        generate_samples(task, 1)
        generator_seconds = measure_cpu_seconds(partial(generate_samples, task, count))
        print(f"{name}: the generator takes {1e3 * generator_seconds / count:.3g} ms a sample")
        for batch, workers in (1, 0), (32, 0), (32, 2):
            loader = DataLoader(data, batch, shuffle=batch > 1, num_workers=workers)
            started = time.perf_counter()
            per_core = generator_seconds / measure_cpu_seconds(partial(deque, loader, maxlen=0))
            by_clock = generator_seconds / (time.perf_counter() - started)
            speeds = f"{by_clock:.0%} of that speed, {per_core:.0%} per core"
            print(f"  {workers} workers, batch {batch}: {speeds}")


def generate_samples(task: eitbench.Task, count: int) -> None:
    """Generate and discard `count` training samples."""
    for indices in split_into_shards(range(count), TRAINING_SHARD_SIZE):
        get_sample_arrays(task, SimulatedSamples(task.dataset, "train", indices))


GROUPS = {
    "physics": time_physics,
    "methods": time_methods,
    "models": time_models,
    "first_use": time_first_use,
    "stream": time_stream,
}

if __name__ == "__main__":
    use_one_thread()
    for group in sys.argv[1:] or GROUPS:
        GROUPS[group]()
