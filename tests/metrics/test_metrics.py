"""The metrics, against closed forms and independent implementations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, uniform_filter

import eitbench
from eitbench.evaluation.segmentation import segment_images
from eitbench.metrics.formulas import Comparison
from eitbench.metrics.registry import list_metrics
from tests.support.tasks import INSIDE_DISK

DISK = torch.tensor(INSIDE_DISK).float()[None]


def evaluate_metrics(answer_type, *tensors):
    values = {
        metric.name: metric.formula(Comparison(*tensors)) for metric in list_metrics(answer_type)
    }
    return {name: value.item() for name, value in values.items() if value is not None}


def evaluate_images(answer, truth):
    return evaluate_metrics("image", answer.double() * DISK, truth.double(), DISK[0].bool())


def test_image_metrics_match_closed_form():
    """The truth is 3 on the left and 1 on the right; the answer is 2 and 1.5."""
    left = torch.arange(128) < 64
    truth, answer = DISK * torch.where(left, 3, 1), torch.where(left, 2, 1.5).expand(1, 128, 128)
    values = evaluate_images(answer, truth)
    assert values["re"] == pytest.approx(((1 + 0.25) / (9 + 1)) ** 0.5)
    assert values["mae"] == pytest.approx(0.75)
    assert values["weighted_l2"] == pytest.approx(1 / 2 + 0.25 / 2)


def test_weighted_l2_gives_one_pixel_half_the_weight():
    truth = DISK.clone()
    truth[0, 60, 60] = 5
    assert eitbench.weighted_l2(DISK, truth) == 16 / 2


def test_ssim_matches_formula_with_data_range_of_two():
    x, y = (np.random.default_rng(seed).uniform(1, 3, (128, 128)) * INSIDE_DISK for seed in (0, 1))
    mx, my, xx, yy, xy = (
        uniform_filter(image, 7)[3:-3, 3:-3] for image in (x, y, x * x, y * y, x * y)
    )
    variances, covariance = (xx - mx**2 + yy - my**2) * 49 / 48, (xy - mx * my) * 49 / 48
    local_ssim = (
        (2 * mx * my + 0.02**2)
        * (2 * covariance + 0.06**2)
        / (mx**2 + my**2 + 0.02**2)
        / (variances + 0.06**2)
    )
    assert evaluate_images(torch.tensor(x)[None], torch.tensor(y)[None])["ssim"] == pytest.approx(
        local_ssim.mean()
    )


def test_completion_metrics_match_closed_form():
    clean, completed = (
        torch.tensor([[[1.0, 2], [2, 4]]]).double(),
        torch.tensor([[[1.0, 3], [2, 4]]]),
    )
    values = evaluate_metrics(
        "completed", completed, clean, torch.ones(2, 2).bool(), torch.eye(2).bool()[None]
    )
    assert values == pytest.approx(
        {"completion_re": 1 / 5, "block_re": 1 / 2, "hidden_re": 1 / 8**0.5}
    )


@given(st.floats(0.1, 10))
def test_relative_error_of_scaled_truth_is_distance_of_factor_from_one(factor):
    truth = DISK * (1 + torch.rand(1, 128, 128))
    assert evaluate_images(truth * factor, truth)["re"] == pytest.approx(abs(factor - 1), abs=1e-6)


def compute_ktc_score(classes, truth):
    return evaluate_metrics(
        "classes", torch.tensor(classes)[None], torch.tensor(truth)[None], None
    )["ktc_score"]


def test_ktc_score_is_ssim_in_renormalised_gaussian_window():
    truth, answer = np.zeros((2, 256, 256), np.uint8)
    truth[40:90, 60:120], truth[150:200, 100:180] = 1, 2
    answer[50:110, 70:120], answer[140:170, 90:200], answer[200:220, 60:80] = 1, 2, 1

    def smooth_image(image):
        blur = {"sigma": 80, "truncate": 2, "mode": "constant"}
        return gaussian_filter(image, **blur) / gaussian_filter(np.ones_like(image), **blur)

    expected = []
    for label in 1, 2:
        x, y = (answer == label).astype(float), (truth == label).astype(float)
        mx, my = smooth_image(x), smooth_image(y)
        variances, covariance = (
            smooth_image(x * x) - mx**2 + smooth_image(y * y) - my**2,
            smooth_image(x * y) - mx * my,
        )
        numerator = (2 * mx * my + 1e-4) * (2 * covariance + 9e-4)
        expected.append(np.mean(numerator / (mx**2 + my**2 + 1e-4) / (variances + 9e-4)))
    assert compute_ktc_score(answer, truth) == pytest.approx(np.mean(expected), abs=1e-12)
    assert compute_ktc_score(truth, truth) == pytest.approx(1)


def test_ktc_score_of_all_water_against_all_conductive():
    """The empty resistive class scores 1, and the conductive class c1 / (1 + c1)."""
    water = np.zeros((256, 256), np.uint8)
    assert compute_ktc_score(water, water + 2) == pytest.approx((1 + 1e-4 / 1.0001) / 2)


def test_segment_images_labels_largest_class_as_water():
    image = np.ones((128, 128), np.float32)
    image[20:40, 50:70], image[80:110, 50:80] = 5, 0.1
    classes, flat = segment_images(
        torch.tensor(np.stack([image, np.ones_like(image)]) * INSIDE_DISK),
        eitbench.load_task("disks-full").setup.domain,
    )
    assert (classes[60, 120], classes[190, 130], classes[128, 30], flat.max()) == (2, 1, 0, 0)
