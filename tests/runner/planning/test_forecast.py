"""Resource estimates, and the rejection of runs that the machine cannot hold."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import eitbench
from eitbench import UsageError
from eitbench.models.training_data import build_training_set
from eitbench.runner.planning.resource_estimates import PROCESS_BYTES
from eitbench.runner.request import plan_run
from eitbench.runner.steps.cache import Cache
from eitbench.tasks.geometry import SetupSpec
from tests.support.commands import run_serial
from tests.support.files import write_text
from tests.support.tasks import make_small_task


def test_run_rejects_training_set_larger_than_memory(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=16e9))
    with pytest.raises(UsageError, match=r"needs at least 14\d\.\d GB of memory, but 16.0 GB"):
        run_serial("mean", task=make_small_task("disks-full", train=1_000_000, nodes=128))
    assert not Path(".eitbench").exists()


@pytest.mark.parametrize("call", [run_serial, lambda method, task: eitbench.fit(task, method)])
def test_check_memory_precedes_mesh_generation(call, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=4e9))
    monkeypatch.setattr(SetupSpec, "build_domain", None)
    task = write_text("large.toml", '[dataset]\nbase = "disks"\nsetup = { boundary_nodes = 512 }')
    with pytest.raises(UsageError, match="GB of memory"):
        call("mean", task=task)


def test_run_rejects_outputs_larger_than_free_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100e6))
    with pytest.raises(UsageError, match=r"MB of disk, but .* has 100 MB free"):
        run_serial("mean", task="disks-fine-full")


@pytest.mark.parametrize("name", ["disks-full", "disks-fine-full", "anomalies-full-noise1"])
def test_estimates_match_size_of_samples(name):
    def estimate_fit_and_disk(task):
        steps = plan_run(task, "mean", workspace="other").steps
        (fit,) = (step for step in steps if step.kind == "fit")
        return fit.estimate, sum(step.estimate.disk for step in steps if step.kind == "data")

    task = make_small_task(name, train=20, nodes=128)
    (small, disk), (large, _) = (
        estimate_fit_and_disk(task),
        estimate_fit_and_disk(task.resized(train=40)),
    )
    train = build_training_set(task)
    tensors = train.images, train.conductivity, train.normalised
    assert large.min_memory - small.min_memory == sum(tensor.nbytes for tensor in tensors)
    assert small.min_memory > PROCESS_BYTES
    run_serial("mean", task=task)
    assert 0.3 * disk < Cache(Path(".eitbench")).measure_usage()["data"] < 2 * disk
