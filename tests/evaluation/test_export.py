"""`eitbench.export`: its arrays, its size limits, and the protection of its inputs."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch

import eitbench
from eitbench.evaluation import export_size
from eitbench.tasks.geometry import SetupSpec
from tests.support.commands import invoke_cli, run_cli
from tests.support.files import write_text
from tests.support.tasks import TINY_TASK_TOML

USER_FILES_TASK = """
mask = { file = "mask.npz" }
[dataset]
base = "disks"
setup = { mesh = "mesh.npz" }
phantoms = { file = "phantoms.npz" }
train = 2
validation = 1
test = 1
"""


@pytest.mark.parametrize(
    ("suffix", "load", "index_base"), [("npz", np.load, 0), ("mat", scipy.io.loadmat, 1)]
)
def test_export_writes_ground_truth_that_scores_perfectly(suffix, load, index_base):
    eitbench.export("tiny.toml", "test", f"data.{suffix}")
    data, task = load(f"data.{suffix}"), eitbench.load_task("tiny.toml")
    assert data["triangles"].min() == data["boundary"].min() == index_base
    assert data["task_fingerprint"].tobytes().decode() == task.fingerprint
    solved = task.setup.forward(torch.tensor(data["conductivity"]))
    np.testing.assert_allclose(solved, data["clean"], atol=1e-12)
    np.testing.assert_array_equal(data["observed"], data["clean"] * data["mask"])
    answers = {"image": data["image"], "completed": data["clean"] / data["background"]}
    scipy.io.savemat("answer.mat", answers)
    metrics = eitbench.score("tiny.toml", "answer.mat").metrics
    assert metrics.pop("ssim") == pytest.approx(1)
    assert max(metrics.values()) < 1e-6 and len(metrics) == 7


@pytest.mark.parametrize("out", ["phantoms.npz", "mask.npz", "mesh.npz", "task-link.npz"])
def test_export_does_not_replace_file_of_its_task(out):
    eitbench.export("tiny.toml", "test", "data.npz")
    data = np.load("data.npz")
    np.savez("phantoms.npz", conductivity=data["conductivity"])
    np.savez("mask.npz", mask=data["mask"][0])
    np.savez("mesh.npz", nodes=data["nodes"], triangles=data["triangles"])
    Path("task-link.npz").symlink_to(write_text("own.toml", USER_FILES_TASK))
    content = Path(out).read_bytes()
    for task in "own.toml", eitbench.load_task("own.toml").resized(train=2):
        with pytest.raises(eitbench.UsageError, match="would replace the input file"):
            eitbench.export(task, "test", out)
    assert Path(out).read_bytes() == content
    eitbench.export("own.toml", "test", "data.npz")  # an earlier output may be replaced
    assert len(np.load("data.npz")["image"]) == 1


def test_export_rejects_million_samples_before_meshing(monkeypatch):
    write_text(
        "huge.toml",
        TINY_TASK_TOML.replace("train = 40", "train = 1000000").replace("= 32", "= 512"),
    )
    monkeypatch.setattr(export_size, "get_available_memory", lambda: 64e9)
    monkeypatch.setattr(SetupSpec, "build_domain", None)
    message = "1,000,000 samples need at least 2,097.2 GB of memory, but 64.0 GB .* --limit"
    with pytest.raises(eitbench.UsageError, match=message):
        eitbench.export("huge.toml", "train", "train.npz")


def test_export_command_rejects_million_samples_without_importing_torch():
    write_text(
        "huge.toml",
        TINY_TASK_TOML.replace("train = 40", "train = 1000000").replace("= 32", "= 512"),
    )
    options = "--task", "huge.toml", "--split", "train", "--out", "train.mat"
    log = run_cli(
        "export", *options, status=2, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    ).stderr
    assert "error: train.mat: 1,000,000 samples" in log
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in modules and "torch" not in modules


@pytest.mark.parametrize(
    ("out", "available_bytes", "message"),
    [("train.npz", 64e9, r"at least 84\.5 GB of memory"), ("train.mat", 1e12, "write a .npz file")],
)
def test_export_rejects_arrays_over_memory_or_mat_limit(monkeypatch, out, available_bytes, message):
    write_text("huge.toml", TINY_TASK_TOML.replace("train = 40", "train = 1000000"))
    monkeypatch.setattr(export_size, "get_available_memory", lambda: available_bytes)
    with pytest.raises(eitbench.UsageError, match=message):
        eitbench.export("huge.toml", "train", out)
    assert not Path(out).exists()
    eitbench.export("huge.toml", "train", out, limit=2)
    assert Path(out).exists()


def test_export_rejects_unknown_device():
    options = "--split", "test", "--out", "data.npz", "--device", "tpu"
    with pytest.raises(eitbench.UsageError, match=r"device must be .* not 'tpu'"):
        invoke_cli("export", "--task", "tiny.toml", *options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
def test_export_on_cuda_equals_export_on_cpu():
    torch.cuda.reset_peak_memory_stats()
    allocated_bytes = torch.cuda.memory_allocated()
    for device in "cpu", "cuda":
        eitbench.export("tiny.toml", "test", f"{device}.npz", device=device)
    assert torch.cuda.max_memory_allocated() > allocated_bytes
    expected, actual = np.load("cpu.npz"), np.load("cuda.npz")
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-6, atol=1e-10)
