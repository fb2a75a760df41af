"""The thorax outline, its phantoms and its misplaced electrodes."""

from functools import partial

import numpy as np
import pytest
from scipy.ndimage import label

from eitbench import UsageError, load_task
from eitbench.data.phantoms import PHANTOM_SAMPLERS
from eitbench.data.samples import make_samples
from eitbench.tasks.outlines import Thorax
from eitbench.tasks.setups import build_setup
from tests.support.task_files import load_derived_task

TASK = load_task("thorax-full-noise1")
draw_thorax = partial(PHANTOM_SAMPLERS["thorax"], TASK.dataset.phantoms)


def test_thorax_mesh_fills_outline_with_triangles_of_similar_area():
    outline, mesh = Thorax(), TASK.setup.mesh
    arc_positions = 2 * np.pi * np.arange(128) / 128
    np.testing.assert_allclose(
        mesh.nodes[mesh.boundary], outline.get_points(arc_positions), atol=1e-9
    )
    assert mesh.areas.sum() == pytest.approx(TASK.setup.domain.inside.sum() / 63.5**2, rel=0.005)
    assert mesh.areas.min() > 0.5 * mesh.areas.mean()


def test_draw_thorax_has_two_lungs_a_heart_and_a_lesion_at_odd_indices():
    pixels, rng = TASK.setup.domain.pixels @ [1, 1j], np.random.default_rng(0)
    for index in range(40):
        image = draw_thorax(rng, index, pixels.ravel()).reshape(pixels.shape)
        regions, _ = label(image < 0.65)
        assert (np.bincount(regions[regions > 0]) > 100).sum() == 2
        tissues = np.unique(image)
        is_conductive, is_soft_tissue = tissues > 1.5, np.abs(tissues - 1) < 0.3
        assert is_conductive.sum() == (2 if index % 4 == 3 else 1)
        assert is_soft_tissue.sum() == (2 if index % 4 == 1 else 1)


def test_draw_thorax_keeps_organs_away_from_outline():
    boundary_points = Thorax().get_points(np.linspace(0, 2 * np.pi, 200)) @ [1, 1j]
    rng = np.random.default_rng(0)
    for index in range(500):
        assert (draw_thorax(rng, index, 0.97 * boundary_points) == 1).all()


def test_build_setup_misplaces_electrodes_on_refined_mesh_only():
    nominal, simulator = TASK.setup, build_setup(TASK.dataset.setup, fine=True)
    np.testing.assert_allclose(np.degrees(nominal.centres), 90 - 22.5 * np.arange(16))
    errors = np.degrees(simulator.centres - nominal.centres)
    assert np.abs(errors).max() <= 1.5 and errors.std() > 0.5
    reference = make_samples(TASK.dataset, "test", range(1)).reference
    assert np.array_equal(reference, simulator.background)


def test_load_task_accepts_named_outline():
    task = load_derived_task("disks", 'setup = { outline = "thorax", boundary_nodes = 40 }')
    assert task.setup.shape == (40, 40)
    assert np.array_equal(task.setup.domain.inside, TASK.setup.domain.inside)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ('setup.outline = "chest"', "nor a named outline .thorax."),
        ("setup.electrodes.misplacement = 6", "could touch"),
        ("fine = false", "only with `fine = true`"),
    ],
)
def test_load_task_rejects_invalid_thorax_setup(changes, message):
    with pytest.raises(UsageError, match=message):
        load_derived_task("thorax", changes)
