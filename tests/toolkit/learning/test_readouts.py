import pytest
import torch

import eitbench
from tests.support.tasks import get_training_set, make_small_task


def interpolate_disk(fields, points):
    """Interpolate a field whose first layer is a disk of radius 0.5."""
    level_set = 100 * (0.5 - points.norm(dim=2))
    one = torch.ones_like(level_set)
    return torch.stack([level_set, -100 * one, one, one], dim=1)


def predict_disk(task, posterior=False):
    train = get_training_set(make_small_task(task))
    readout = eitbench.Readout.of(train, interpolate_disk, posterior)
    viewed_fields = [(torch.zeros(2, 1), None)] * 3
    return train, readout.answer(viewed_fields, train.observe(slice(2)))


def test_readout_predicts_pixels_if_truth_is_finer_than_mesh():
    train, images = predict_disk("disks-fine-full")
    radii = train.setup.pixels.norm(dim=2)
    amplitude = float(train.conductivity.std())
    assert images[:, radii < 0.49].min() == pytest.approx(1 + amplitude, rel=0.01)
    assert images[:, radii > 0.51].max() == pytest.approx(1, abs=0.01)
    assert predict_disk("disks-fine-full", posterior=True)[1].array.shape == (2, 3, 128, 128)


def test_readout_predicts_elements_if_truth_is_on_mesh():
    train, values = predict_disk("disks-full")
    assert values.shape == (2, train.setup.elements)
