"""Simulation of samples: golden values, sharding, noise and pickling."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import eitbench
from eitbench import load_task
from eitbench.data.samples import make_samples, observe_samples
from tests.support.tasks import make_small_task

GOLDEN_PATH = Path(__file__).with_name("golden.json")


def compute_signature(name):
    """Return checksums that are sensitive to the phantoms, the solver, the masks and the noise."""
    task = load_task(name)
    samples = make_samples(task.dataset, "train" if task.dataset.measured else "test", range(4))
    observed, mask = observe_samples(task, "test", samples)
    arrays = samples.conductivity, samples.images, samples.values, observed.numpy(), mask.numpy()
    return {
        "fingerprint": task.fingerprint,
        "sums": [float(array.ravel() @ np.cos(np.arange(array.size))) for array in arrays],
    }


@pytest.mark.parametrize(("name", "expected"), json.loads(GOLDEN_PATH.read_text()).items())
def test_make_samples_matches_golden_signature(name, expected):
    """Changed sums mean that the published results were computed on other data."""
    actual = compute_signature(name)
    assert actual["fingerprint"] == expected["fingerprint"]
    assert actual["sums"] == pytest.approx(expected["sums"], rel=1e-5, abs=1e-3)


def test_golden_file_covers_every_dataset():
    covered = {load_task(name).dataset.name for name in json.loads(GOLDEN_PATH.read_text())}
    simulated = {task.dataset.name for task in eitbench.list_tasks() if not task.dataset.measured}
    assert covered == simulated | {"ktc2023-level7", "kit4-half"}


@given(st.integers(0, 10), st.integers(1, 5))
def test_make_samples_is_independent_of_sharding(start, count):
    task = make_small_task("disks-random-15pct-noise5")
    whole = make_samples(task.dataset, "test", range(15))
    shard = make_samples(task.dataset, "test", range(start, start + count))
    rows = slice(start, start + count)
    assert np.array_equal(whole.conductivity[rows], shard.conductivity)
    np.testing.assert_allclose(whole.images[rows], shard.images, rtol=3e-7)
    expected = [array[rows] for array in observe_samples(task, "test", whole)]
    torch.testing.assert_close(
        observe_samples(task, "test", shard), expected, rtol=1e-12, atol=1e-14
    )


def test_make_samples_draws_disjoint_splits():
    dataset = make_small_task("disks-full").dataset
    rows = [
        make_samples(dataset, split, range(40)).conductivity
        for split in ("train", "validation", "test")
    ]
    assert len(np.unique(np.vstack(rows), axis=0)) == 120


def test_noisy_task_has_masks_of_clean_task_and_stated_noise_level():
    clean, noisy = load_task("disks-random-30pct"), load_task("disks-random-30pct-noise5")
    samples = make_samples(clean.dataset, "test", range(4))
    clean_values, mask = observe_samples(clean, "test", samples)
    noisy_values, noisy_mask = observe_samples(noisy, "test", samples)
    relative_noise = (noisy_values - clean_values) / clean.setup.background
    assert torch.equal(mask, noisy_mask)
    assert relative_noise[mask].std() == pytest.approx(0.05, rel=0.03)


def test_make_samples_on_refined_mesh_differs_by_discretisation_error():
    coarse, fine = (
        make_samples(load_task(f"{name}-full").dataset, "test", range(3))
        for name in ("disks", "disks-fine")
    )
    ratios = (coarse.values / coarse.reference) / (fine.values / fine.reference)
    assert 1e-3 < np.median(np.abs(ratios - 1)) < 0.05


@pytest.mark.parametrize(("name", "max_bytes"), [("disks-full", 1500), ("anomalies-full", 5000)])
def test_simulated_samples_pickle_compactly_and_losslessly(name, max_bytes):
    samples = make_samples(load_task(name).dataset, "train", range(10))
    arrays = samples.conductivity, samples.images, samples.values, samples.reference
    pickled = pickle.dumps(samples)
    assert len(pickled) < 10 * max_bytes
    restored = pickle.loads(pickled)
    np.testing.assert_equal(
        (restored.conductivity, restored.images, restored.values, restored.reference), arrays
    )
