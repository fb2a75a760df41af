"""The figure of a reconstruction."""

import numpy as np

import eitbench
from eitbench.plotting.reconstruction import draw_reconstruction
from tests.support.tanks import ADJACENT, INCLUSION, TARGET, WATER, make_disk_mask


def test_draw_reconstruction_labels_reference_level():
    _, colour_bar = draw_reconstruction(eitbench.reconstruction(TARGET, WATER, **ADJACENT)).axes
    assert "1" in [label.get_text() for label in colour_bar.get_yticklabels()]


def test_draw_reconstruction_shows_time_series_and_rms_map():
    frames = WATER + np.outer([0, 1, 0.5], TARGET - WATER)
    result = eitbench.reconstruction(frames, WATER, **ADJACENT)
    series_axes, map_axes, _ = draw_reconstruction(result).axes
    means = 100 * (result.image[:, result.domain.inside].mean(1) - 1)
    np.testing.assert_allclose(series_axes.lines[0].get_ydata(), means, atol=1e-3)
    assert make_disk_mask(INCLUSION[:2], 0.1).flat[map_axes.images[0].get_array().argmax()]
