import pytest
import torch

import eitbench
from tests.support.tasks import get_training_set, make_small_task


@pytest.mark.parametrize(
    "task", ["disks-submatrix-15pct", "anomalies-full-noise1", "thorax-random-50pct-noise1"]
)
def test_linear_images_are_whitened_and_predict_validation_phantoms(task):
    train = get_training_set(make_small_task(task, train=200))
    points = train.setup.centroids.like(train.images)
    linear = eitbench.LinearImages(train, points, images=3, augment=True)

    def collect_examples(samples):
        conductivity = samples.conductivity
        contrast = (conductivity - 1) / (conductivity + 1)
        return linear(samples.observe()).flatten(0, 1), contrast

    images, contrast = collect_examples(train)
    mean = contrast.mean(0)
    assert 0.6 < images.std(0).max() < 1.4
    weights = torch.linalg.lstsq(images, (contrast - mean).view(-1, 1)).solution
    held_out, contrast = collect_examples(train.validation)
    change = (contrast - mean).view(-1, 1)
    assert (held_out @ weights - change).norm() < 0.8 * change.norm()
