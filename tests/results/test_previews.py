"""Encoding previews as PNG, decoding them, and reducing them for publication."""

from pathlib import Path

import numpy as np
import pytest
import torch

import eitbench
from eitbench.data.samples import make_samples
from eitbench.evaluation.answers import Posterior
from eitbench.evaluation.scores import score_answers
from eitbench.plotting import preview_images
from eitbench.results import previews
from eitbench.results.schema import Result, summarise_scores
from eitbench.results.store import save_result

TASK = eitbench.load_task("disks-full-noise5")
DOMAIN_MASK = previews.get_domain_mask(TASK)


def save_previews(layers):
    """Save and return a result with six previews. Each layer has the shape (6, 128, 128)."""
    samples = {index: {name: tiles[index] for name, tiles in layers.items()} for index in range(6)}
    layout, png = previews.encode_previews(TASK, samples, [0, 1, 2, 3], [4, 5])
    result = Result.from_task(
        TASK, 6, entry="a", previews=layout, **summarise_scores({"re": [1] * 6})
    )
    save_result(Path("results"), result, png)
    return result


@pytest.fixture(scope="module")
def samples():
    return make_samples(TASK.dataset, "test", range(6), None)


def test_decode_previews_returns_mean_spread_and_draws_of_a_posterior(samples):
    truth = torch.from_numpy(samples.truth["image"])
    draws = Posterior(torch.stack([truth - 0.5, truth + 0.5], 1)).validate(6, TASK.setup)
    decoded = previews.decode_previews(save_previews(score_answers(TASK, samples, [draws]).layers))
    expected = {"image": truth[0], "draw1": truth[0] - 0.5, "draw2": truth[0] + 0.5}
    for name, image in (expected | {"spread": torch.full((128, 128), 0.5)}).items():
        np.testing.assert_allclose(decoded[0][name][DOMAIN_MASK], image[DOMAIN_MASK], atol=0.02)
    assert preview_images.render_montage(decoded, TASK).height == 5 * previews.TILE_SIZE


def test_encode_previews_keeps_precision_despite_a_diverged_pixel(samples):
    truth = samples.truth["image"]
    image = truth.copy()
    image[5, 64, 64] = 1e9
    decoded = previews.decode_previews(save_previews({"truth": truth, "image": image}))[0]["image"]
    np.testing.assert_allclose(decoded[DOMAIN_MASK], truth[0][DOMAIN_MASK], atol=0.05)


def test_reduce_for_publishing_shrinks_file_and_is_accurate_up_to_boundary():
    ramp = np.where(DOMAIN_MASK, np.linspace(1, 8, 128), 0)[None].repeat(6, 0)
    result = save_previews({"truth": ramp, "image": ramp})
    layout, png = previews.reduce_for_publishing(result)
    assert len(png) < result.path.with_suffix(".png").stat().st_size
    published = result.replace_fields(previews=layout)
    save_result(Path("published"), published, png)
    decoded = previews.decode_previews(published)
    assert list(decoded) == [0, 1, 2, 3]
    np.testing.assert_allclose(
        previews.resize_to_tile(decoded[3]["image"])[DOMAIN_MASK], ramp[3][DOMAIN_MASK], atol=0.12
    )
