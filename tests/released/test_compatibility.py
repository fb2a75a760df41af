"""Files that version 0.1.0 stored still open, and the programs of its manual still run.

The data files in this directory were written by that version, or taken from its manual. Never edit
them.
"""

import json
import shutil
from pathlib import Path

import pytest

import eitbench
from eitbench.results.validation import read_validated_result
from eitbench.tasks.geometry import Electrodes, SetupSpec
from eitbench.tasks.specs import Mask, Phantoms
from tests.support.commands import run_serial
from tests.support.files import ROOT, write_text

RELEASED_DIRECTORY = Path(__file__).parent
FINGERPRINTS = json.loads((RELEASED_DIRECTORY / "fingerprints.json").read_text())
RESULT_FILES = sorted(RELEASED_DIRECTORY.glob("results/*/*.json"))


def test_load_task_keeps_released_fingerprints():
    released = {name: value for name, value in FINGERPRINTS.items() if not name.endswith(".toml")}
    assert {name: eitbench.load_task(name).fingerprint for name in released} == released


def test_spec_defaults_omitted_from_fingerprints_are_unchanged():
    released = {
        Phantoms(family="disks"): {"count": (2, 5), "radius": (0.2, 0.4), "conductivity": (2, 8)},
        Electrodes(count=16): {
            "first": 0,
            "clockwise": False,
            "width": None,
            "impedance": 0.01,
            "driven": False,
            "noise_floor": 0,
        },
        SetupSpec(): {"boundary_nodes": 128, "electrodes": None},
        Mask(): {"kind": "full", "rate": 1, "electrodes": 0},
    }
    for spec, defaults in released.items():
        assert dict(spec).items() >= defaults.items()


@pytest.mark.parametrize("name", ["arc.toml", "small.toml", "ring.toml"])
def test_load_task_keeps_fingerprints_of_released_task_files(name):
    assert eitbench.load_task(RELEASED_DIRECTORY / "tasks" / name).fingerprint == FINGERPRINTS[name]


def test_load_task_restores_released_fingerprint_after_changelog_upgrade_step():
    text = (RELEASED_DIRECTORY / "tasks" / "own-dataset.toml").read_text()
    assert eitbench.load_task(write_text("a.toml", text)).dataset.phantoms.radius == (0.1, 0.3)
    spelled_out = text.replace("count = [1, 2]", "count = [1, 2], radius = [0.2, 0.4]")
    fingerprint = eitbench.load_task(write_text("b.toml", spelled_out)).fingerprint
    assert fingerprint == FINGERPRINTS["own-dataset.toml"]


def contains_fields(actual, expected):
    if isinstance(expected, dict):
        return all(
            name in actual and contains_fields(actual[name], expected[name]) for name in expected
        )
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(contains_fields, actual, expected))
    return actual == expected


@pytest.mark.parametrize("path", RESULT_FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_released_result_files_keep_all_fields(path):
    stored = json.loads(path.read_text())
    dataset = stored.get("definition", {}).get("dataset", {})
    if "ktc_level" in dataset:
        dataset["measured"] = {"name": "ktc2023", "part": dataset.pop("ktc_level")}
    assert contains_fields(
        json.loads(read_validated_result(path).model_dump_json(exclude_none=True)), stored
    )


@pytest.mark.filterwarnings("error")
def test_released_workspace_builds_site_and_reproduces_scores():
    shutil.copytree(RELEASED_DIRECTORY / "results", ".eitbench/results")
    stored = {(result.task, result.entry): result for result in eitbench.load_results()}
    assert len(stored) == len(RESULT_FILES)
    site = eitbench.build_site("site", published=Path("none")).parent
    assert "gaussian-completion" in (site / "tasks" / "small.html").read_text()
    for result in run_serial(
        task=[RELEASED_DIRECTORY / "tasks" / name for name in ("small.toml", "ring.toml")]
    ):
        before = stored[result.task, result.entry]
        assert result.status == before.status
        repeated = {name: result.metrics[name] for name in before.metrics}
        assert repeated == pytest.approx(before.metrics, rel=1e-3)


def test_public_api_keeps_released_names():
    for name in json.loads((RELEASED_DIRECTORY / "names.json").read_text()):
        assert getattr(eitbench, name).__name__ == name


def test_released_manual_programs_run():
    def read_example(name):
        return (RELEASED_DIRECTORY / "manual" / f"{name}.py.txt").read_text()

    methods = [write_text(f"{name}.py", read_example(name)) for name in ("training_mean", "linear")]
    user_mean, linear, mean = run_serial(*methods, "mean")
    assert user_mean.metrics == mean.metrics
    (_, first), *_, (_, last) = linear.methods[0].curves["validation"]
    assert last < first
    exec(read_example("from_python"), scope := {})
    (background,) = run_serial("background", task="disks-full", limit=10)
    assert scope["result"].metrics == background.metrics


def test_released_tutorial_is_still_in_manual():
    assert (RELEASED_DIRECTORY / "manual" / "tutorial.sh").read_text() in (
        ROOT / "docs" / "methods.md"
    ).read_text()
