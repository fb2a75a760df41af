"""Normalisation of DtN matrices whose reference has zeros."""

import numpy as np
import pytest
import torch

import eitbench
from eitbench import Domain, DtNSetup
from eitbench.domain.polygon import Polygon
from tests.support.commands import invoke_cli, run_serial
from tests.support.files import write_text

RECTANGLE = [[-1, -0.6], [1, -0.6], [1, 0.6], [-1, 0.6]]
SQUARE = [[-1, -1], [1, -1], [1, 1], [-1, 1]]
TRIANGLE = [[-1, -1], [1, -1], [-1, 1]]


def build_polygon_domain(corners, boundary_count=32):
    outline = Polygon(corners)
    return Domain(outline, outline.generate_mesh(boundary_count))


def build_structured_domain(angle=0, decimals=17, size=9):
    x, y = np.meshgrid(*[np.linspace(-0.7, 0.7, size)] * 2)
    points = (x + 1j * y).ravel() * np.exp(1j * angle)
    grid = np.arange(size * size).reshape(size, size)
    squares = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=-1)
    triangles = squares[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return Domain.from_triangles(points.view(float).reshape(-1, 2).round(decimals), triangles)


DOMAINS = {
    "rectangle": build_polygon_domain(RECTANGLE),
    "square": build_polygon_domain(SQUARE),
    "triangle": build_polygon_domain(TRIANGLE),
    "structured": build_structured_domain(),
    "rotated": build_structured_domain(angle=0.3),
    "rounded": build_structured_domain(angle=0.3, decimals=5),
}


@pytest.mark.parametrize("domain", DOMAINS.values(), ids=DOMAINS)
def test_dtn_setup_normalises_zero_reference_readings(domain):
    setup = DtNSetup(domain)
    assert setup.background.abs().min() < 1e-12
    conductivity = 0.5 + 1.5 * torch.rand(4, setup.elements, dtype=torch.float64)
    values = setup.forward(conductivity)
    normalised = setup.normalise(values)
    assert 0.1 < (normalised - 1).abs().max() < 3
    torch.testing.assert_close(setup.denormalise(normalised), values)
    single_precision = setup.normalise(setup.forward(conductivity.float()))
    torch.testing.assert_close(single_precision, normalised.float(), rtol=0, atol=1e-4)
    scale = setup.model_scale(setup.background).flatten()[:, None]
    jacobian = setup.jacobian(conductivity[:1]) / scale
    assert jacobian.abs().max() < 10
    assert (setup.jacobian(conductivity[:1].float()) / scale - jacobian).abs().max() < 1e-3


def test_dtn_setup_scale_keeps_small_nonzero_readings():
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    ellipse = np.column_stack([np.cos(angles), 0.2 * np.sin(angles)])
    thin_setup = DtNSetup(build_polygon_domain(ellipse, 96))
    assert thin_setup.background.abs().min() < 1e-8
    for setup in thin_setup, eitbench.load_task("disks-full").setup:
        assert torch.equal(setup.scale(setup.background), setup.background)


@pytest.mark.parametrize("name", ["rectangle", "triangle", "structured"])
def test_run_reconstructs_on_domain_with_zero_reference_readings(name):
    mesh = DOMAINS[name].mesh
    np.savez("mesh.npz", nodes=mesh.nodes, triangles=mesh.triangles)
    geometry = 'mesh = "mesh.npz"'
    if name != "structured":
        geometry = (
            f"outline = {RECTANGLE if name == 'rectangle' else TRIANGLE}, boundary_nodes = 32"
        )
    text = f"""
    noise = 0.01
    [dataset]
    base = "disks"
    setup = {{ {geometry} }}
    train = 300
    validation = 4
    test = 8
    """
    task = eitbench.load_task(write_text("corners.toml", text))
    assert task.setup.background.abs().min() < 1e-12
    invoke_cli("new", "starter")
    baseline, *results = run_serial(
        "mean", "starter.py", "gaussian", "irgn", task=task, settings={"irgn.lengths": [0.3]}
    )
    errors = [result.metrics["re"] for result in results]
    assert max(errors) < 0.9 * baseline.metrics["re"], (errors, baseline.metrics["re"])
