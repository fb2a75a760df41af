"""Task files that refer to a file with an outline, electrode positions or a mesh."""

import meshio
import numpy as np
import pytest
import scipy.io
import torch

from eitbench import UsageError, load_task
from eitbench.domain.circle import generate_sunflower_mesh
from tests.support.commands import run_serial
from tests.support.files import TEST_DATA_DIRECTORY, needs_data, write_text

ANGLES = np.linspace(0, 2 * np.pi, 60, endpoint=False)
ELLIPSE = np.column_stack([np.cos(ANGLES), 0.6 * np.sin(ANGLES)])
MESH = generate_sunflower_mesh(24, 40, iterations=3)


def load_task_with_setup(setup, base="disks"):
    sizes = "train = 20\nvalidation = 2\ntest = 2"
    return load_task(write_text("user/t.toml", f'[dataset]\nbase = "{base}"\n{sizes}\n{setup}'))


def save_rows(name, rows, **options):
    np.savetxt(write_text(f"user/{name}", ""), rows, **options)


def test_load_task_fingerprint_depends_on_outline_shape_but_not_units():
    setup = 'setup = { outline = "chest.csv", boundary_nodes = 32 }'
    save_rows("chest.csv", ELLIPSE)
    task = load_task_with_setup(setup)
    np.testing.assert_allclose(task.dataset.setup.outline, ELLIPSE, atol=1e-7)
    save_rows(
        "chest.csv", (170 * ELLIPSE + [200, 300])[:, ::-1], delimiter=";", header="y (mm);x (mm)"
    )
    assert load_task_with_setup(setup).fingerprint == task.fingerprint
    save_rows("chest.csv", ELLIPSE * [1, 0.9])
    assert load_task_with_setup(setup).fingerprint != task.fingerprint


@pytest.mark.parametrize("as_angles", [True, False])
def test_load_task_reads_electrode_positions(as_angles):
    points = ELLIPSE[[0, 4, 9, 15, 22, 30, 41, 50]]
    save_rows("chest.csv", 170 * ELLIPSE + 200)
    rows = np.degrees(np.arctan2(*points.T[::-1])) if as_angles else 170 * points + 200
    save_rows("belt.csv", np.column_stack([np.arange(1, 9), rows]), delimiter=",")
    setup = load_task_with_setup(
        'setup = { outline = "chest.csv", boundary_nodes = 32, electrodes.positions = "belt.csv" }',
        base="anomalies",
    ).setup
    np.testing.assert_allclose(setup.domain.outline.get_points(setup.centres), points, atol=1e-6)
    assert setup.shape == (8, 8)


def test_load_task_reads_all_mesh_formats_and_embeds_mesh_in_results():
    directory = write_text("user/mesh.npz", "").parent
    np.savez(directory / "mesh.npz", nodes=MESH.nodes, triangles=MESH.triangles)
    scipy.io.savemat(directory / "mesh.mat", {"p": MESH.nodes.T, "t": MESH.triangles.T + 1.0})
    nodes_with_unused = np.pad(MESH.nodes, [(0, 1), (0, 1)])
    meshio.write_points_cells(
        directory / "mesh.vtu", nodes_with_unused, [("triangle", MESH.triangles)]
    )
    tasks = [
        load_task_with_setup(f'setup.mesh = "mesh.{extension}"')
        for extension in ("npz", "mat", "vtu")
    ]
    assert len({task.fingerprint for task in tasks}) == 1
    np.testing.assert_array_equal(tasks[0].setup.mesh.boundary, MESH.boundary)
    (result,) = run_serial("mean", task=tasks[0])
    (directory / "mesh.npz").unlink()
    stored = type(result).model_validate_json(result.model_dump_json())
    assert stored.definition.setup.shape == (24, 24)


@needs_data
def test_load_task_external_disk_mesh_has_analytic_dtn_eigenvalue():
    setup = load_task_with_setup(
        f'setup.mesh = "{TEST_DATA_DIRECTORY}/mesh/mesh_128_h05.mat"'
    ).setup
    mode = torch.from_numpy(np.cos(3 * setup.domain.boundary_places))
    assert float(mode @ setup.background @ mode) == pytest.approx(3 * np.pi, rel=0.01)


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ('outline = "thorx"', r"thorx: no such file, nor a named outline \(thorax\)"),
        ('outline = "angles.csv"', "three or more rows of x and y"),
        ('electrodes.positions = "angles.csv"', "must be in degrees"),
        ('electrodes.positions = "flat.csv"', "off the outline; give their outline too"),
        ("electrodes = { count = 4, positions = [0, 90, 180, 360] }", "the same position"),
        ('mesh = "holed.npz"', "without holes"),
        ('mesh = "broken.msh"', "cannot be read"),
    ],
)
def test_load_task_rejects_invalid_geometry_files(setup, message):
    save_rows("angles.csv", ANGLES)
    save_rows("flat.csv", ELLIPSE)
    write_text("user/broken.msh", "no mesh")
    central_element = np.linalg.norm(MESH.centroids, axis=1).argmin()
    np.savez(
        "user/holed.npz", nodes=MESH.nodes, triangles=np.delete(MESH.triangles, central_element, 0)
    )
    with pytest.raises(UsageError, match=message):
        load_task_with_setup(f"setup.{setup}")
