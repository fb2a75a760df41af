"""Sweeps, the validation split, and fits on another task."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

import eitbench
from eitbench import UsageError
from eitbench.results.command import format_command
from eitbench.results.validation import read_publishable_result
from eitbench.runner.request import plan_run
from tests.support.commands import SERIAL_RUN_ARGUMENTS, invoke_cli, run_serial
from tests.support.files import write_method, write_text
from tests.support.tasks import TINY_TASK_TOML

LEVELS = """
class Options(eitbench.Settings):
    level: float = 1
    gain: float = 1
"""
FLAT = """
deterministic, settings = True, Options()
def reconstruct(self, observed):
    return super().reconstruct(observed) * self.settings.level * self.settings.gain
"""


@pytest.fixture(autouse=True)
def _disable_site_update(monkeypatch):
    monkeypatch.setattr("eitbench.cli.run._update_site", lambda *arguments: None)


def test_run_sweeps_repeated_setting_and_labels_rows():
    sweep = "--set", "flat.level=1", "--set", "flat.level=2", "flat.gain=3", "--set=flat.gain=1"
    request = (
        *SERIAL_RUN_ARGUMENTS,
        "--method",
        write_method("flat", FLAT, LEVELS),
        "background",
        *sweep,
    )
    rows = json.loads(invoke_cli(*request, "--json"))
    assert [row["settings"] for row in rows] == [
        *({"flat.level": level, "flat.gain": gain} for level in (1, 2) for gain in (3, 1)),
        {},
    ]
    assert "flat.level=1.0 (default), flat.gain=3.0" in invoke_cli(*request)
    assert len({row["metrics"]["re"] for row in rows}) == 4
    assert "flat.level=2.0, flat.gain=3.0" in invoke_cli("results")


def test_run_scores_exported_validation_split_without_ranking():
    task = write_text("noisy.toml", "noise = 0.09\ntrain_noise = 0.02" + TINY_TASK_TOML)
    body = """
    def reconstruct(self, observed):
        assert observed.noise == 0.02
        return super().reconstruct(observed) * observed.values.abs().sum((1, 2), keepdim=True)
    """
    (result,) = run_serial(write_method("total", body), task=task, split="validation")
    eitbench.export(task, "validation", "validation.npz")
    data = {name: torch.tensor(array) for name, array in np.load("validation.npz").items()}
    images = eitbench.load_task(task).setup.inside * data["observed"].abs().sum((1, 2), True)
    expected = eitbench.relative_error(images, data["image"]).tolist()
    assert result.samples["re"] == pytest.approx(expected, rel=1e-3)
    assert result.row()["split"] == "validation"

    (baseline,) = run_serial(
        "background", task="anomalies-full-noise1", split="validation", limit=2
    )
    assert not baseline.replace_fields(limit=None).ranked and "validation" in baseline.path.name
    with pytest.raises(UsageError, match="on the validation split"):
        read_publishable_result(baseline.path)
    with pytest.raises(UsageError, match="unknown split to score 'train'"):
        run_serial("background", split="train")


def test_run_scores_completer_on_validation_masks():
    text = """
    import eitbench
    class Identity(eitbench.Completer):
        name = "identity"
        def complete(self, observed): return observed.normalised
    """
    (result,) = run_serial(write_text("identity.py", text), split="validation")
    assert result.samples["hidden_re"] == [1] * 8


def test_fit_on_reuses_fit_and_stores_result_separately():
    other = write_text(
        "other.toml", TINY_TASK_TOML.replace('"disks"', '"polygons"').replace("tiny", "other")
    )
    model = eitbench.fit(other, "gaussian")
    assert "fit" not in {
        step.kind for step in plan_run("tiny.toml", "gaussian", fit_on=other).steps
    }
    transferred, standard = (
        run_serial("gaussian", fit_on=task)[0] for task in (other, "tiny.toml")
    )
    eitbench.export("tiny.toml", "test", "test.npz")
    data = np.load("test.npz")
    images = model.predict(eitbench.observe("tiny.toml", data["conductivity"]))
    errors = eitbench.relative_error(images, torch.tensor(data["image"]))
    assert transferred.samples["re"] == pytest.approx(errors.tolist(), rel=1e-3)
    assert (transferred.departures, standard.departures) == (["fitted on other"], [])
    assert transferred.path != standard.path and transferred.row()["custom"]
    with pytest.raises(UsageError, match=r"fitted on disks-full cannot .* another setup"):
        run_serial("gaussian", fit_on="disks-full")


def test_fit_on_rejects_task_that_trains_on_scored_phantoms():
    conductivity = 1 + np.random.default_rng(0).random((80, 196))
    np.savez("phantoms.npz", conductivity=conductivity)
    np.savez("reversed.npz", conductivity=conductivity[::-1])

    def write_task(name, file, test_count):
        text = TINY_TASK_TOML.replace("tiny", name).replace("test = 6", f"test = {test_count}")
        return write_text(f"{name}.toml", text + f'phantoms = {{ file = "{file}" }}')

    scored = write_task("scored", "phantoms.npz", 30)
    for file, test_count, shared_count in ("phantoms.npz", 6, 24), ("reversed.npz", 30, 28):
        training = write_task("training", file, test_count)
        with pytest.raises(UsageError, match=f"{shared_count} of the test phantoms of scored"):
            run_serial("mean", task=scored, fit_on=training)
        with pytest.raises(UsageError, match="among the training or validation phantoms"):
            eitbench.predict(scored, "mean", fit_on=training)
    assert run_serial("mean", task=scored, fit_on=write_task("disjoint", "phantoms.npz", 31))[
        0
    ].metrics


def test_format_command_reproduces_result():
    method = write_method("flat", FLAT, LEVELS, "my methods/flat.py")
    options = {"split": "validation", "limit": 2, "fit_on": "polygons-full"}
    (result,) = run_serial(method, task="disks-full", settings={"flat.level": 2}, **options)
    Path(method).rename("flat.py")
    _, *arguments = shlex.split(format_command(result))
    (row,) = json.loads(invoke_cli(*arguments, "--serial", "--no-tracking", "--reuse", "--json"))
    assert row == result.row() | {"cached": True}
