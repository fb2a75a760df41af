import pytest
import torch

from methods.greit.blur import blur_images
from perf.classical import PyeitComparison, compute_greit_figures
from tests.support.tasks import make_small_task


def test_greit_matches_pyeit_figures_of_merit():
    ring = PyeitComparison(make_small_task("disks-full", nodes=64).setup.mesh)
    ring.set_up_pyeit_greit()
    ours, expected = compute_greit_figures(ring)
    assert ours["resolution"] < 1.05 * expected["resolution"]
    for name in "amplitude", "position error", "shape deformation", "ringing":
        assert ours[name] < expected[name] + 0.02, name


def test_blur_images_maps_point_to_disc_and_preserves_constants():
    setup = make_small_task("thorax-full-noise1").setup
    point = torch.zeros(128, 128)
    point[64, 64] = 1
    disc, uniform = blur_images(torch.stack([point, setup.inside.float()]), setup.inside, 0.2)
    distance = (setup.pixels - setup.pixels[64, 64]).norm(dim=-1)
    assert float(distance[disc > disc.max() / 2].max()) == pytest.approx(0.2, abs=0.01)
    torch.testing.assert_close(uniform, setup.inside.float())
