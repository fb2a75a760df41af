"""Loading of tasks and suites, by name and from files."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import eitbench
from eitbench import UsageError, load_task
from eitbench.tasks.catalog import list_suites
from tests.support.commands import run_serial
from tests.support.files import write_method, write_text
from tests.support.task_files import load_derived_task
from tests.support.tasks import TINY_TASK_TOML


def test_load_task_canonicalises_name_and_marks_unpublished_task_custom():
    task = load_task("disks-random-2.50pct-noise3")
    assert (task.name, task.mask.rate, task.noise, task.custom) == (
        "disks-random-2.5pct-noise3",
        0.025,
        0.03,
        True,
    )
    assert load_task("disks-submatrix-1.0pct-noise0") == load_task("disks-submatrix-1pct")
    assert not load_task("disks-submatrix-1pct").custom


def test_fingerprint_distinguishes_tasks_and_ignores_names():
    tasks = eitbench.list_tasks()
    assert len({task.fingerprint for task in tasks}) == len(tasks)
    path = write_text(
        "Mine.toml", 'dataset = "disks"\nnoise = 0.05\nmask = { rate = 0.01, kind = "submatrix" }'
    )
    assert load_task(path).fingerprint == load_task("disks-submatrix-1pct-noise5").fingerprint


def test_list_suites_refers_to_published_tasks_only():
    for suite in list_suites():
        task_names = [*suite.tasks, *(score.task for score in suite.reported)]
        assert not any(load_task(name).custom for name in task_names)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("disk-submatrix-1pct", "disks-submatrix-1pct"),
        ("disks-submatrix-0.001pct", "nothing observed"),
        ("disks-random-0.001pct", "nothing observed"),
        ("anomalies-submatrix-2pct", "nothing observed"),
        ("disks-random-0pct", "greater than 0"),
        ("disks-random-101pct", "less than or equal to 1"),
        ("absent.toml", "no such file"),
    ],
)
def test_load_task_rejects_invalid_name(name, message):
    with pytest.raises(UsageError, match=message):
        load_task(name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nois = 0.1" + TINY_TASK_TOML, "nois: Extra"),
        ("format = 2" + TINY_TASK_TOML, "format 1"),
        ("noise = " + TINY_TASK_TOML, "not TOML"),
        ("x = " + "[" * 5000, "not TOML"),
        ("#" * 200_000, "larger than"),
        (TINY_TASK_TOML.replace('"tiny"', '"../up"'), "name"),
        (TINY_TASK_TOML.replace('"tiny"', '"disks-full"'), "published task"),
        (TINY_TASK_TOML.replace('"disks"', '"discs"'), "unknown dataset"),
    ],
    ids=range(8),
)
def test_load_task_rejects_invalid_file(text, message):
    with pytest.raises(UsageError, match=message):
        load_task(write_text("bad.toml", text))


def test_load_task_inherits_unset_fields_from_base_dataset():
    changes = "setup = { boundary_nodes = 256 }\nphantoms = { count = [1, 2] }"
    dataset = load_derived_task("anomalies", changes).dataset
    assert (dataset.setup.boundary_nodes, dataset.setup.electrodes.count) == (256, 16)
    assert (dataset.phantoms.count, dataset.phantoms.radius) == ((1, 2), (0.1, 0.3))
    dataset = load_derived_task("anomalies", "setup.electrodes.impedance = 0.05").dataset
    assert (dataset.setup.electrodes.count, dataset.setup.electrodes.impedance) == (16, 0.05)


def test_load_task_inherits_no_ranges_for_another_family():
    dataset = load_derived_task("anomalies", 'phantoms = { family = "polygons" }').dataset
    assert dataset.phantoms == load_task("polygons-full").dataset.phantoms


@pytest.mark.parametrize(
    ("outline", "message"),
    [
        ("[[0, 0], [1, 1], [1, 0], [0, 1]]", "no simple curve"),
        ("[[0, 0], [2, 0], [0, 1]]", "less than or equal to 1"),
    ],
)
def test_load_task_rejects_invalid_outline(outline, message):
    with pytest.raises(UsageError, match=f"mine.toml.*{message}"):
        load_derived_task("disks", f"setup.outline = {outline}")


def test_task_input_files_lists_every_named_file_and_survives_copies():
    Path("study").mkdir()
    np.savetxt("study/outline.csv", [[-1, -1], [1, -1], [1, 1], [-1, 1]])
    np.savetxt("study/angles.csv", np.arange(16) * 22.5)
    np.save("study/mask.npy", np.ones((16, 16)))
    for name in "train.py", "test.py":
        write_text(f"study/{name}", "def draw(rng, points): ...")
    text = """
        mask.file = "mask.npy"
        [dataset]
        base = "anomalies"
        phantoms.file = "train.py"
        test_phantoms.file = "test.py"
        setup = { outline = "outline.csv", electrodes.positions = "angles.csv" }
    """
    task = load_task(write_text("study/task.toml", text))
    expected = set(Path("study").absolute().iterdir())
    for copy in task, task.resized(train=5), pickle.loads(pickle.dumps(task.without_phantoms())):
        assert set(copy.input_files) == expected
    moved_task = load_task(Path("study").rename("moved") / "task.toml")
    assert moved_task == task and hash(moved_task) == hash(task)
    assert load_task("disks-full").input_files == ()


def test_load_suite_resolves_paths_relative_to_suite_file():
    write_text("paper/small.toml", TINY_TASK_TOML)
    write_method("mine", 'presets = {"standard": {}}', file="paper/mine.py")
    text = 'preset = "standard"\ntasks = ["small.toml"]\nentries = ["mine.py", "background"]'
    results = run_serial(task=(), suite=write_text("paper/suite.toml", text))
    assert [(result.task, result.entry, result.preset) for result in results] == [
        ("tiny", "mine", "standard"),
        ("tiny", "background", None),
    ]


def test_load_suite_defaults_to_entries_of_its_tasks():
    suite = eitbench.load_suite(
        write_text("s.toml", '[[tables]]\ntitle = "A"\ntasks = ["tiny.toml"]')
    )
    assert suite.cells == [("tiny.toml", "mean"), ("tiny.toml", "gaussian")]
    assert suite.input_files == (Path("s.toml").absolute(),)


@pytest.mark.parametrize(
    ("text", "message"), [('entries = ["mean"]', "needs `tasks`"), ("task = 1", "task: Extra")]
)
def test_load_suite_rejects_invalid_file(text, message):
    with pytest.raises(UsageError, match=f"bad.toml: .*{message}"):
        eitbench.load_suite(write_text("bad.toml", text))
