"""Simulation on a GPU, and mask sampling without host synchronisation."""

import pickle

import numpy as np
import pytest
import torch

import eitbench
from eitbench import UsageError
from eitbench.data.masks import draw_masks
from eitbench.data.samples import make_samples
from eitbench.data.shards import get_shard_size
from eitbench.models import training_data
from eitbench.models.training_data import build_training_set
from eitbench.tasks.specs import Mask
from tests.support.networks import needs_cuda
from tests.support.tasks import make_small_task

TASK_NAMES = ["disks-random-15pct-noise5", "disks-fine-full", "anomalies-full-noise1"]


@needs_cuda
@pytest.mark.parametrize("name", TASK_NAMES)
def test_make_samples_on_gpu_equals_cpu_and_unpickles_on_cpu(name):
    dataset = make_small_task(name).dataset
    expected = make_samples(dataset, "train", range(20))
    on_gpu = make_samples(dataset, "train", range(20), device="cuda")
    assert on_gpu.compute_values(on_gpu.device).is_cuda
    unpickled = pickle.loads(pickle.dumps(on_gpu))
    assert unpickled.device.type == "cpu"
    for actual in on_gpu, unpickled:
        np.testing.assert_array_equal(actual.conductivity, expected.conductivity)
        np.testing.assert_allclose(actual.values, expected.values, rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(actual.images, expected.images, rtol=1e-6)


@needs_cuda
@pytest.mark.parametrize("name", TASK_NAMES)
def test_training_set_on_gpu_equals_cpu(name):
    on_cpu, on_gpu = (
        build_training_set(make_small_task(name), device) for device in ("cpu", "cuda")
    )
    for expected, actual in (on_cpu, on_gpu), (on_cpu.validation, on_gpu.validation):
        for field in "images", "conductivity", "normalised", "reference", "entries":
            assert getattr(actual, field).is_cuda
            torch.testing.assert_close(getattr(actual, field).cpu(), getattr(expected, field))


@needs_cuda
def test_dataset_on_gpu_yields_the_items_of_the_cpu():
    task = make_small_task(TASK_NAMES[0])
    on_cpu, on_gpu = (list(eitbench.dataset(task, device=device)) for device in ("cpu", "cuda"))
    torch.testing.assert_close(on_gpu, on_cpu)


@pytest.mark.parametrize("name", TASK_NAMES)
def test_training_set_keeps_readings_and_images_on_its_device(name, monkeypatch):
    """A tensor on the meta device cannot be copied back to the host."""
    monkeypatch.setattr(training_data, "resolve_device", torch.device)
    train = build_training_set(make_small_task(name), "meta")
    assert train.normalised.is_meta and train.images.is_meta and train.reference.is_meta


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_simulation_rejects_unknown_or_unusable_device(device):
    task = make_small_task("disks-full")
    with pytest.raises(UsageError, match=f"device.*{device}"):
        eitbench.dataset(task, device=device)
    with pytest.raises(UsageError, match=f"device.*{device}"):
        make_samples(task.dataset, "test", range(1), device=device)
    with pytest.raises(UsageError, match=f"device.*{device}"):
        build_training_set(task, device)


@pytest.mark.parametrize(("boundary_nodes", "expected"), [(32, 2048), (128, 2048), (512, 128)])
def test_get_shard_size_on_gpu_is_bounded_by_the_matrix_size(boundary_nodes, expected):
    dataset = make_small_task("disks-full", nodes=boundary_nodes).dataset
    assert get_shard_size(dataset, torch.device("cuda")) == expected
    assert get_shard_size(dataset, torch.device("cpu"), cpu_size=7) == 7


@pytest.mark.parametrize(
    "mask",
    [
        Mask(),
        Mask(kind="dropped", electrodes=2),
        *(Mask(kind=kind, rate=0.3) for kind in ("submatrix", "random", "hierarchical")),
        *(Mask(kind=kind, rate=0.3) for kind in ("arc", "even")),
    ],
    ids=lambda mask: mask.kind,
)
def test_draw_masks_reads_no_value_and_copies_nothing_from_the_host(mask):
    """Tensors on the meta device have no values, and cannot be combined with CPU tensors."""
    measurable = torch.ones(16, 16, dtype=torch.bool, device="meta")
    row_indices = torch.arange(16, device="meta")

    def draw_uniform(*shape):
        return torch.rand(5, *shape, device="meta")

    masks = draw_masks(mask, measurable, row_indices, draw_uniform)
    assert (masks.shape, masks.dtype, masks.device.type) == ((5, 16, 16), torch.bool, "meta")
