"""Phantoms and masks from a user's arrays and functions."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch

import eitbench
from eitbench import UsageError, load_task
from eitbench.data.overlap import count_shared_phantoms
from eitbench.models.training_data import build_training_set
from eitbench.runner.request import plan_run
from tests.support.commands import run_serial
from tests.support.files import write_text
from tests.support.tasks import INSIDE_DISK, TINY_TASK_TOML

PHANTOMS = np.random.default_rng(0).uniform(1, 2, (60, 196)).astype(np.float32)
MASKS = np.random.default_rng(1).random((5, 32, 32)) < 0.3
FUNCTIONS = """
import numpy as np

def halves(rng, points):
    return np.where(points[:, 0] > 0, rng.uniform(2, 3), 1)

def one_row(rng, shape):
    mask = np.zeros(shape, bool)
    mask[rng.integers(shape[0])] = True
    return mask
"""
HALVES, ONE_ROW = (f'"own.py", function = "{name}"' for name in ("halves", "one_row"))


def write_task_file(phantoms=None, mask=None, dataset_fields=""):
    text = TINY_TASK_TOML + dataset_fields
    if phantoms:
        text += f"phantoms = {{ file = {phantoms} }}"
    if mask:
        text = text.replace('kind = "submatrix", rate = 0.1', f"file = {mask}")
    return write_text("own.toml", text)


def stack_items(task, split, name):
    return np.stack([item[name] for item in eitbench.dataset(task, split)])


@pytest.mark.parametrize("dataset_fields", ["", "fine = true\n"])
def test_phantom_file_rows_are_test_then_validation_then_training_samples(dataset_fields):
    np.savez("own.npz", conductivity=PHANTOMS, mask=MASKS)
    task = load_task(write_task_file('"own.npz"', '"own.npz"', dataset_fields))
    splits = [stack_items(task, split, "conductivity") for split in ("test", "validation", "train")]
    np.testing.assert_allclose(np.concatenate(splits), PHANTOMS[:54], rtol=1e-6)
    np.testing.assert_array_equal(stack_items(task, "test", "mask"), MASKS[[0, 1, 2, 3, 4, 0]])
    assert not task.dataset.symmetric and task.mask.rate == MASKS.mean()

    mean, test = stack_items(task, "train", "image").mean(0), stack_items(task, "test", "image")
    errors = np.linalg.norm(test - mean, axis=(1, 2)) / np.linalg.norm(test, axis=(1, 2))
    assert run_serial("mean", task=task)[0].samples["re"] == pytest.approx(
        errors.tolist(), rel=1e-3
    )


def test_phantom_file_test_rows_reach_only_their_simulation_step():
    np.savez("own.npz", conductivity=PHANTOMS)
    task = load_task(write_task_file('"own.npz"'))
    test_row = PHANTOMS[0].tobytes()
    receiving_steps = [
        step for step in plan_run(task, "mean").steps if test_row in pickle.dumps(step.work)
    ]
    assert [step.label for step in receiving_steps] == ["disks test"]
    assert test_row not in pickle.dumps(build_training_set(task))


def test_phantom_images_are_sampled_at_centroids():
    x = np.linspace(-1, 1, 128)
    images = np.arange(2, 56)[:, None, None] + x * np.ones((128, 1))
    scipy.io.savemat("own.mat", {"mine": images * INSIDE_DISK})
    task = load_task(write_task_file('"own.mat", array = "mine"'))
    expected = 2 + task.setup.mesh.centroids[:, 0]
    np.testing.assert_allclose(stack_items(task, "test", "conductivity")[0], expected, atol=1e-4)


def test_single_mask_in_npy_file_applies_to_every_sample():
    np.save("mask.npy", MASKS[0].astype(int))
    assert (
        stack_items(load_task(write_task_file(mask='"mask.npy"')), "test", "mask") == MASKS[0]
    ).all()


def test_user_functions_give_frozen_samples_and_new_training_masks():
    write_text("own.py", FUNCTIONS)
    task = load_task(write_task_file(HALVES, ONE_ROW))
    phantoms, is_right = (
        stack_items(task, "test", "conductivity"),
        task.setup.mesh.centroids[:, 0] > 0,
    )
    assert (phantoms[:, ~is_right] == 1).all() and len(np.unique(phantoms[:, is_right])) == 6
    train = build_training_set(task)
    masks = [train.observe().mask for _ in range(2)]
    assert not torch.equal(*masks) and (masks[0].all(2).sum(1) == 1).all()
    completed, baseline = run_serial("gaussian-completion+gaussian", "mean", task=task)
    assert completed.metrics["re"] < baseline.metrics["re"] / 2


def test_fingerprint_and_cache_depend_on_file_content_not_file_name():
    def run_with_file(name, phantoms):
        save = (
            scipy.io.savemat
            if name.endswith(".mat")
            else lambda path, arrays: np.savez(path, **arrays)
        )
        save(name, {"conductivity": phantoms})
        return run_serial("background", task=write_task_file(f'"{name}"'))[0]

    first, renamed = (
        run_with_file("a.npz", PHANTOMS),
        run_with_file("b.mat", PHANTOMS.astype(float)),
    )
    doubled = run_with_file("a.npz", 2 * PHANTOMS)
    assert first.fingerprint == renamed.fingerprint != doubled.fingerprint
    assert renamed.cached and doubled.metrics["re"] > first.metrics["re"]
    fingerprints = set()
    for text in FUNCTIONS, FUNCTIONS.replace("(2, 3)", "(2, 4)"):
        write_text("own.py", text)
        fingerprints.add(load_task(write_task_file(phantoms=HALVES)).fingerprint)
        fingerprints.add(load_task(write_task_file(mask=ONE_ROW)).fingerprint)
    assert len(fingerprints) == 4


def test_load_results_and_build_site_execute_no_user_function(monkeypatch):
    write_text("own.py", FUNCTIONS)
    run_serial("background", task=write_task_file(HALVES, ONE_ROW))
    monkeypatch.setattr("eitbench.data.user_data.functions.UserFunction", None)
    assert load_task("own.toml").fingerprint == eitbench.load_results()[0].fingerprint
    site = eitbench.build_site("site", published=Path("none")).parent
    assert "background" in (site / "tasks" / "tiny.html").read_text()
    (result,) = eitbench.load_results()
    assert "rng" not in result.path.read_text()
    with pytest.raises(UsageError, match="only with its task file"):
        _ = result.load_task().mask.own.content


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"conductivity": PHANTOMS[0]}, r"own.npz: phantoms must be \(n, elements\).* \(196,\)"),
        ({"conductivity": PHANTOMS + 1j}, "own.npz: `conductivity` must be real, not complex64"),
        ({"mask": MASKS + 0j}, "own.npz: `mask` must be real"),
        (
            {"conductivity": PHANTOMS * (np.arange(60) != 7)[:, None]},
            "phantom 7.* at or below zero",
        ),
        ({"conductivity": PHANTOMS * np.nan}, "not finite"),
        ({"conductivity": PHANTOMS[:20]}, "has 20 phantoms, but its splits take 54"),
        ({"mask": np.zeros((32, 32))}, "own.npz: a mask observes nothing"),
        ({"mask": MASKS * (np.arange(5) != 3)[:, None, None]}, "mask 3.* observes nothing"),
        ({"mask": np.ones((16, 16))}, r"shape \(32, 32\), not \(16, 16\)"),
        ({"mask": np.full((32, 32), 0.5)}, "only true and false"),
    ],
    ids=range(10),
)
def test_load_task_rejects_invalid_array(arrays, message):
    np.savez("own.npz", **{"conductivity": PHANTOMS, "mask": MASKS} | arrays)
    with pytest.raises(UsageError, match=message):
        load_task(write_task_file('"own.npz"', '"own.npz"'))


def test_phantom_file_for_another_mesh_is_rejected_before_any_step():
    np.savez("own.npz", conductivity=PHANTOMS.T)
    with pytest.raises(UsageError, match=r"own.npz: phantoms must be \(n, 196\).* \(196, 60\)"):
        run_serial("mean", task=write_task_file('"own.npz"'))


def test_load_task_warns_about_test_phantoms_in_training_split():
    np.savez("own.npz", conductivity=np.tile(PHANTOMS[:50], (2, 1)))
    with pytest.warns(UserWarning, match="4 test phantoms are also"):
        load_task(write_task_file('"own.npz"'))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3), 1)", "3), 0)", "own.py: halves returned values that are at or below zero"),
        ("points[:, 0]", "points", "one real number for each of its 196 points"),
        ("rng.uniform", "np.random.uniform", "all its randomness from `rng`"),
        ("rng.uniform", "rng.absent", "halves failed: AttributeError"),
        ("= True", "= False", "own.py: one_row: a mask observes nothing"),
        ("3), 1)", "3), 1j)", "one real number for each of its 196 points, not complex128"),
        ("shape, bool", "shape, complex", "own.py: one_row: a mask must be boolean or real"),
        ("return mask", "return mask[None]", r"one mask of the shape \(32, 32\)"),
        ("as np", "as np, helper", "imports .*helper.py, which is not an installed library"),
        ("def halves", "def other", "unknown `function` 'halves'"),
    ],
    ids=range(10),
)
def test_run_rejects_invalid_user_function_before_any_step(old, new, message, monkeypatch):
    write_text("helper.py", "")
    write_text("own.py", FUNCTIONS.replace(old, new))
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(UsageError, match=message):
        run_serial("mean", task=write_task_file(HALVES, ONE_ROW))


HDF5_FUNCTIONS = """
from pathlib import Path

import h5py
import numpy as np

def read_level():
    with h5py.File(Path(__file__).with_name("level.h5")) as file:
        return int(file["level"][()])

LEVEL_AT_IMPORT = read_level()

def halves(rng, points):
    return np.where(points[:, 0] > 0, LEVEL_AT_IMPORT, read_level())

def one_row(rng, shape):
    return np.indices(shape)[0] == LEVEL_AT_IMPORT
"""


def test_user_functions_read_current_file_content_on_every_use():
    write_text("own.py", HDF5_FUNCTIONS)
    task = load_task(write_task_file(HALVES, ONE_ROW))
    for level in 2, 3:
        with h5py.File("level.h5", "w") as file:
            file["level"] = level
        train, item = build_training_set(task), eitbench.dataset(task, "test")[0]
        assert (train.conductivity == level).all() and (item["conductivity"] == level).all()
        observed = eitbench.observe(task, train.conductivity[:1])
        for mask in train.draw(1).observed.mask[0], item["mask"], observed.mask[0]:
            assert mask.any(1).nonzero().tolist() == [[level]]


def test_training_set_executes_mask_source_once_for_all_batches(capsys):
    write_text("own.py", FUNCTIONS + "print('executed')")
    train = build_training_set(load_task(write_task_file(mask=ONE_ROW)))
    for _ in range(3):
        assert train.draw(2).observed.mask.any()
    assert capsys.readouterr().out == "executed\n"
    assert pickle.loads(pickle.dumps(train.mask)) == train.mask


def test_count_shared_phantoms_compares_rows_of_differently_split_files():
    np.savez("own.npz", conductivity=PHANTOMS)
    np.savez("reversed.npz", conductivity=PHANTOMS[::-1])
    dataset = load_task(write_task_file('"own.npz"')).dataset
    assert count_shared_phantoms(dataset, dataset, "test") == 0
    assert count_shared_phantoms(dataset, dataset, "validation") == 0
    assert count_shared_phantoms(dataset.replace_fields(test=2), dataset, "test") == 4
    reversed_dataset = load_task(write_task_file('"reversed.npz"')).dataset
    assert count_shared_phantoms(reversed_dataset, dataset, "validation") == 8


def test_count_shared_phantoms_finds_exported_test_phantoms():
    scored = load_task("tiny.toml")
    eitbench.export(scored, "test", "exported.npz")
    phantoms = PHANTOMS.copy()
    phantoms[20:23] = np.load("exported.npz")["conductivity"][:3]
    np.savez("own.npz", conductivity=phantoms)
    training = load_task(write_task_file('"own.npz"'))
    assert count_shared_phantoms(training.dataset, scored.dataset, "test") == 3
    assert count_shared_phantoms(scored.dataset, scored.dataset, "test") == 0
