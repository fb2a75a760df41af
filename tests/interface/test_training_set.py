import pytest
import torch
from torch.utils.data import DataLoader

import eitbench
from tests.support.tasks import get_training_set, make_small_task

TASK = make_small_task("disks-random-30pct")


@pytest.mark.parametrize("worker_count", [0, 1])
def test_data_loader_yields_every_sample_with_new_masks(worker_count):
    train = get_training_set(TASK)
    loader = DataLoader(train, batch_size=len(train), num_workers=worker_count)
    (first,), (second,) = loader, loader
    assert torch.equal(first["image"], train.images)
    assert torch.equal(first["conductivity"], train.conductivity)
    assert torch.equal(first["normalised"], train.normalised * first["mask"])
    torch.testing.assert_close(first["observed"], train.clean * first["mask"])
    assert not torch.equal(first["mask"], second["mask"])


def test_training_set_item_matches_dataset_item():
    item, streamed = get_training_set(TASK)[-1], eitbench.dataset(TASK)[-1]
    assert item.keys() == {*streamed, "normalised"}
    for key in "conductivity", "image", "clean":
        torch.testing.assert_close(item[key], streamed[key])


def test_training_set_iteration_ends_after_last_sample():
    assert len(list(get_training_set(TASK).validation)) == 8


@pytest.mark.parametrize(
    ("task", "is_attained"),
    [
        ("disks-full", True),
        ("disks-submatrix-15pct", True),
        ("disks-arc-25pct", True),
        ("disks-even-5pct", True),
        ("disks-hierarchical-15pct", False),
        ("anomalies-submatrix-50pct-noise1", False),
    ],
)
def test_max_readings_bounds_every_training_mask(task, is_attained):
    train = get_training_set(make_small_task(task))
    count = int(eitbench.Misfit.of(train.observe(), model_error=1).counts.max())
    assert count <= train.max_readings
    assert (count == train.max_readings) == is_attained
