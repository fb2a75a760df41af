from pathlib import Path

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

import eitbench
from eitbench.domain.circle import generate_sunflower_mesh
from eitbench.domain.polygon import Polygon
from tests.support.commands import run_serial
from tests.support.files import write_text

SQUARE = [[-1, -1], [1, -1], [1, 1], [-1, 1]]
ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)


def make_lobed_outline(lobe_count, depth):
    radius = 0.75 * (1 + depth * np.cos(lobe_count * ANGLES))
    return np.column_stack([radius * np.cos(ANGLES), radius * np.sin(ANGLES)])


def build_domain(corners, boundary_count=32):
    outline = Polygon(corners)
    return eitbench.Domain(outline, outline.generate_mesh(boundary_count))


@given(st.integers(1, 5), st.floats(0, 0.3), st.integers(24, 60), st.booleans())
def test_polygon_mesh_covers_outline_without_gaps_or_overlaps(
    lobe_count, depth, boundary_count, clockwise
):
    corners = make_lobed_outline(lobe_count, depth)
    domain = build_domain(corners[::-1] if clockwise else corners, boundary_count)
    for mesh in domain.mesh, domain.refined().mesh:
        assert mesh.areas.sum() == pytest.approx(shapely.Polygon(mesh.nodes[mesh.boundary]).area)
    expected = 2 * np.pi * np.arange(boundary_count) / boundary_count
    np.testing.assert_allclose(
        np.exp(1j * domain.boundary_places), np.exp(1j * expected), atol=1e-9
    )


def test_mesh_neighbours_share_two_nodes():
    mesh = generate_sunflower_mesh(12, 20, iterations=2)
    corners = [set(triangle) for triangle in mesh.triangles]
    pairs = {
        (a, b) for b in range(len(corners)) for a in range(b) if len(corners[a] & corners[b]) == 2
    }
    assert sorted(map(tuple, mesh.neighbours)) == sorted(pairs)


def test_dtn_setup_energy_of_linear_potential_equals_area():
    setup = eitbench.DtNSetup(build_domain(make_lobed_outline(3, 0.3)))
    x = setup.mesh.nodes[setup.mesh.boundary, 0]
    assert x @ setup.background.numpy() @ x == pytest.approx(setup.mesh.areas.sum())
    assert setup.angles is None  # no rotational symmetry, so no rotation augmentation


def test_electrode_setup_on_square_follows_ohms_law():
    """The square's resistance is 1 / σ, and each contact adds its impedance over its length."""
    pattern = np.array([[1.0], [-1.0]])
    setup = eitbench.ElectrodeSetup(
        build_domain(SQUARE), [0, np.pi], np.pi / 2, 0.1, pattern, pattern, np.ones((1, 1), bool)
    )
    voltage = setup.forward(torch.full((1, setup.elements), 4, dtype=torch.float64))
    assert voltage.item() == pytest.approx(1 / 4 + 2 * 0.1 / 2)


@pytest.mark.parametrize("corners", [SQUARE, make_lobed_outline(3, 0.3)], ids=["square", "lobed"])
def test_to_elements_ignores_pixels_outside_domain(corners):
    setup = eitbench.DtNSetup(build_domain(corners, boundary_count=128))
    ones = torch.ones(1, setup.elements)
    torch.testing.assert_close(setup.to_image(ones)[0], setup.inside.float())
    torch.testing.assert_close(setup.to_elements(setup.to_image(ones)), ones)


@pytest.mark.parametrize(
    "electrodes", ["", "setup.electrodes.count = 16"], ids=["dtn", "electrodes"]
)
def test_run_export_and_site_support_polygonal_domain(electrodes):
    kidney = make_lobed_outline(2, 0.3).round(3).tolist()
    text = f"""
    noise = 0.01
    [dataset]
    base = "disks"
    setup.outline = {kidney}
    setup.boundary_nodes = 48
    {electrodes}
    train = 300
    validation = 8
    test = 12
    """
    task = eitbench.load_task(write_text("kidney.toml", text))
    baseline, gaussian, irgn = run_serial(
        "mean", "gaussian", "irgn", task=task, settings={"irgn.lengths": [0.3]}
    )
    assert max(gaussian.metrics["re"], irgn.metrics["re"]) < 0.7 * baseline.metrics["re"]
    eitbench.export(task, "test", "kidney.npz")
    x, y = np.meshgrid(np.linspace(-1, 1, 128), np.linspace(1, -1, 128))
    inside = shapely.contains_xy(shapely.Polygon(kidney), x, y)
    assert np.array_equal(np.load("kidney.npz")["image"][0] > 0, inside)
    site = eitbench.build_site("site", published=Path("none"))
    assert 'alt="prediction: irgn' in (site.parent / "tasks" / "kidney.html").read_text()


def test_domain_constructors_reject_complex_coordinates():
    mesh = generate_sunflower_mesh(12, 20, iterations=2)
    for function in (
        lambda nodes: eitbench.Mesh(nodes, mesh.triangles, mesh.boundary),
        lambda nodes: eitbench.Mesh.from_triangles(nodes, mesh.triangles),
        lambda nodes: eitbench.Domain.from_triangles(nodes.tolist(), mesh.triangles),
        Polygon,
        Polygon(SQUARE).contains,
        eitbench.Domain.around(mesh).outline.contains,
    ):
        with pytest.raises(ValueError, match="is complex"):
            function(mesh.nodes + 1j)
