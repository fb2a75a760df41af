"""Time a network's training step and prediction: python -m perf.training [METHOD:PRESET ...].

It prints one JSON line for each case, and uses a GPU if there is one. It calls only the public
API, so it also times an earlier release whose checkout is first on `PYTHONPATH`.
"""

import json
import sys
import tempfile
import time
from typing import Any

import torch

import eitbench

TRAINING_SAMPLE_COUNT, PREDICTION_COUNT = 256, 100
#: `train_network` reports progress at every 20th step, after it has waited for the device.
REPORT_INTERVAL, TIMED_REPORT_COUNT = 20, 2
TASKS = {
    "polar-net": "disks-submatrix-1pct",
    "iae-net": "disks-submatrix-1pct",
    "diffusion": "disks-submatrix-1pct",
    "unet": "disks-submatrix-1pct",
    "deeponet": "anomalies-full-noise1",
}


def time_method(name: str, preset: str) -> dict[str, Any]:
    """Return the seconds of a step after warm-up, and of one sample's prediction."""
    task = eitbench.load_task(TASKS[name]).resized(train=TRAINING_SAMPLE_COUNT, validation=1)
    train_network, report_times = eitbench.train_network, []

    def train_with_timer(network: Any, loss: Any, train: Any, context: Any, settings: Any) -> Any:
        context.on_progress = lambda fraction: report_times.append(time.perf_counter())
        return train_network(network, loss, train, context, settings)

    # One step more, so that the final validation follows the last timed report.
    step_count = (1 + TIMED_REPORT_COUNT) * REPORT_INTERVAL + 1
    settings = {f"{name}.steps": step_count, f"{name}.checks": 1}
    eitbench.train_network = train_with_timer
    try:
        with tempfile.TemporaryDirectory() as workspace:
            model = eitbench.fit(
                task, name, preset=preset, settings=settings, workspace=workspace, quiet=True
            )
    finally:
        eitbench.train_network = train_network
    timed_seconds = report_times[TIMED_REPORT_COUNT] - report_times[0]
    timings = {"step": timed_seconds / (TIMED_REPORT_COUNT * REPORT_INTERVAL)}
    if preset != "paper":  # sampling from the published diffusion model takes 35 evaluations
        timings["prediction"] = time_prediction(task, model)
    return {"case": f"{name}:{preset}", **timings}


def time_prediction(task: eitbench.Task, model: eitbench.Model | eitbench.Pipeline) -> float:
    observed = eitbench.observe(task, 1 + torch.rand(PREDICTION_COUNT, task.setup.elements))
    model.predict(observed)  # warm-up
    start = time.perf_counter()
    model.predict(observed)
    return (time.perf_counter() - start) / PREDICTION_COUNT


if __name__ == "__main__":
    for case in sys.argv[1:] or [f"{name}:quick" for name in TASKS]:
        print(json.dumps(time_method(*case.split(":"))), flush=True)
