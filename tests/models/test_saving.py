"""Model files, and methods that are defined in memory."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import eitbench
from eitbench import UsageError
from eitbench.loading.entries import resolve_entry
from eitbench.runner.request import plan_run
from tests.support.commands import invoke_cli, run_serial
from tests.support.files import write_method, write_text
from tests.support.tasks import TINY_TASK_TOML, make_small_task

NOTEBOOK = """
import torch, eitbench, notes

GAIN = torch.tensor(2.0)

class Options(eitbench.Settings):
    offset: float = 0

class Net(torch.nn.Module):
    def forward(self, image):
        return notes.halve(GAIN * image)

class Cell(eitbench.Reconstructor):
    "From a notebook."
    name, settings, deterministic = "cell", Options(), True

    def fit(self, train, context):
        self.network, self.mean = Net(), train.images.mean(0)

    def reconstruct(self, observed):
        return self.network(self.mean + self.settings.offset).expand(len(observed), -1, -1)
"""
LOAD_AND_PREDICT = """
import numpy, eitbench

observed = eitbench.observe("tiny.toml", numpy.full((2, 196), 3))
for name in "cell", "pipeline":
    numpy.save(name, eitbench.load_model(name + ".model").predict(observed))
"""


@pytest.fixture
def notebook(monkeypatch):
    write_text("notes/notes.py", "def halve(image): return image / 2")
    monkeypatch.syspath_prepend("notes")
    exec(NOTEBOOK, cells := {"__name__": "__main__"})
    yield cells
    del sys.modules["notes"]


def test_load_model_predicts_in_new_process_without_source_files(notebook):
    body = """
    def fit(self, train, context): self.gain = helper.Gain(float(train.images.mean()))
    def reconstruct(self, observed):
        return self.gain(super().reconstruct(observed)) * observed.normalised.mean((1, 2), True)
    """
    write_text(
        "mine/helper.py", "class Gain(float):\n    def __call__(self, x): return float(self) * x"
    )
    mine = write_method("mine", body, "import helper", "mine/mine.py")
    models = {
        "cell": eitbench.fit("tiny.toml", notebook["Cell"], settings={"cell.offset": 1}),
        "pipeline": eitbench.fit("tiny.toml", ("gaussian-completion", mine)),
    }
    for name, model in models.items():
        model.save(f"other/{name}.model")
    shutil.copy("tiny.toml", "other")
    shutil.rmtree("mine"), shutil.rmtree(".eitbench")
    subprocess.run([sys.executable, "-c", LOAD_AND_PREDICT], cwd="other", check=True)
    observed = eitbench.observe("tiny.toml", np.full((2, 196), 3))
    for name, model in models.items():
        np.testing.assert_allclose(np.load(f"other/{name}.npy"), model.predict(observed), 1e-5)


def test_run_uses_present_state_of_class_in_memory(notebook):
    cell, reconstruct = notebook["Cell"], notebook["Cell"].reconstruct
    result, mean = run_serial(cell, "mean")
    assert result.metrics == mean.metrics and result.methods[0].summary == "From a notebook."
    assert cell.reconstruct is reconstruct and not plan_run("tiny.toml", cell, reuse=True).steps
    assert not run_serial(cell)[0].cached
    hashes = {resolve_entry(cell).sources[0].hash}
    notebook["GAIN"] += 1
    assert run_serial(cell)[0].metrics != mean.metrics
    hashes.add(resolve_entry(cell).sources[0].hash)
    notebook["notes"].halve = lambda image: image / 3
    assert run_serial(cell)[0].metrics == pytest.approx(mean.metrics)
    assert len(hashes | {resolve_entry(cell).sources[0].hash}) == 3


def test_run_copies_state_of_class_in_memory_for_each_seed():
    class Counter(eitbench.Reconstructor):
        name, calls = "counter", []

        def fit(self, train, context):
            self.calls.append(0)
            self.level = len(self.calls)

        def reconstruct(self, observed):
            return torch.full((len(observed), 128, 128), float(self.level))

    first, second = run_serial(Counter, seed=[0, 1])
    assert first.samples == second.samples and not Counter.calls


def test_predict_uses_attributes_of_instance():
    class Level(eitbench.Reconstructor):
        name = "level"

        def __init__(self, level):
            self.level = level

        def reconstruct(self, observed):
            return torch.full((len(observed), 128, 128), self.level)

    assert eitbench.predict("tiny.toml", Level(3.0))[:, 64, 64].tolist() == [3] * 6
    for method, message in (Level(item for item in ()), "cannot be pickled"), (int, "must extend"):
        with pytest.raises(UsageError, match=message):
            eitbench.fit("tiny.toml", method)
    with pytest.raises(UsageError, match="not a float"):
        run_serial(1.5)


def test_predict_rejects_other_setup_but_accepts_other_mask():
    task = make_small_task("anomalies-full-noise1")
    eitbench.fit(task, "mean").save("mean.model")
    model, setup = eitbench.load_model("mean.model"), task.dataset.setup
    other_setup = setup.replace_fields(electrodes=setup.electrodes.replace_fields(impedance=0.05))
    assert len(eitbench.predict(make_small_task("rectangles-random-50pct-noise9"), model)) == 6
    with pytest.raises(
        UsageError, match="another setup: one with another mesh, or other electrodes"
    ):
        eitbench.predict(
            task.replace_fields(dataset=task.dataset.replace_fields(setup=other_setup)), model
        )
    with pytest.raises(UsageError, match=r"another setup: \(16, 16\) readings"):
        model.predict(eitbench.observe("tiny.toml", np.ones((1, 196))))
    with pytest.raises(UsageError, match="another setup"):
        invoke_cli("predict", "--task", "tiny.toml", "--method", "mean.model", "--out", "a.npz")


def test_load_model_rejects_truncated_newer_and_missing_files():
    eitbench.fit("tiny.toml", "background").save("a.model")
    content = Path("a.model").read_bytes()
    Path("truncated.model").write_bytes(content[: len(content) // 2])
    with zipfile.ZipFile("newer.model", "w") as archive:
        archive.writestr("model.json", '{"format": 3}')
    for name, message in (
        ("truncated", "not a valid model"),
        ("newer", "format"),
        ("missing", "no such file"),
    ):
        with pytest.raises(UsageError, match=f"{name}.model.*{message}"):
            eitbench.load_model(f"{name}.model")


def test_save_and_predict_never_replace_their_inputs():
    method = write_method("mine", "", file="mine/mine.py")
    np.savez("mine/weights.npz", weights=1)
    np.savez("phantoms.npz", conductivity=1 + np.random.default_rng(0).random((54, 196)))
    task = write_text("own.toml", TINY_TASK_TOML + 'phantoms = { file = "phantoms.npz" }')
    model = eitbench.fit("tiny.toml", method)
    model.save("model.npz")
    contents = {path: path.read_bytes() for path in Path().glob("**/*.[np]*")}
    for call in (
        lambda: model.save(method),
        lambda: eitbench.predict(task, "background", out="phantoms.npz"),
        lambda: eitbench.predict("tiny.toml", "background", fit_on=task, out="phantoms.npz"),
        lambda: eitbench.predict("tiny.toml", "mine", out="mine/weights.npz"),
        lambda: eitbench.predict("tiny.toml", "model.npz", out="model.npz"),
    ):
        with pytest.raises(UsageError, match="input"):
            call()
    assert contents == {path: path.read_bytes() for path in contents}
