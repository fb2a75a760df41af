"""The setups against analytic solutions, other solvers and physical invariants."""

import copy
import pickle

import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import griddata
from scipy.spatial import Delaunay

import eitbench
from eitbench import DtNSetup, ElectrodeSetup, Mesh
from eitbench.domain.circle import generate_sunflower_mesh
from eitbench.physics.patterns import build_adjacent_patterns
from tests.physics.setups import (
    COARSE_MESH,
    RING_CENTRES,
    SETUPS,
    draw_conductivities,
    parametrize_setups,
)
from tests.support.files import TEST_DATA_DIRECTORY, needs_data
from tests.support.peers import build_pyeit_model, label_pyeit_readings, make_scikit_fem_solver

DISK_MESH = eitbench.load_task("disks-full").setup.mesh


def assert_matches_scikit_fem(mesh):
    sigma = draw_conductivities(len(mesh.triangles), 5)
    expected = np.stack(list(map(make_scikit_fem_solver(mesh), sigma.numpy())))
    np.testing.assert_allclose(DtNSetup(mesh).forward(sigma), expected, rtol=0, atol=1e-10)


def make_concentric_phantom(ring_count):
    """Return a mesh with a ring of nodes at radius 0.5, and conductivity 4 inside that ring."""
    circles = [
        np.exp(2j * np.pi * np.arange(8 * k) / (8 * k)) * k / ring_count
        for k in range(ring_count, 0, -1)
    ]
    nodes = np.concatenate([*circles, [0]]).view(float).reshape(-1, 2)
    mesh = Mesh(nodes, Delaunay(nodes).simplices.astype(int), np.arange(8 * ring_count))
    is_inclusion = np.linalg.norm(nodes[mesh.triangles], axis=2).max(1) < 0.5 + 1e-9
    return mesh, torch.tensor(np.where(is_inclusion, 4.0, 1.0))[None]


def compute_exact_eigenvalues(n):
    """Return the DtN eigenvalues of the concentric phantom for Fourier modes `n`."""
    reflection = (4 - 1) / (4 + 1) * 0.5 ** (2 * n)
    return n * (1 + reflection) / (1 - reflection)


def test_disk_mesh_has_published_node_counts():
    assert (len(DISK_MESH.boundary), len(DISK_MESH.nodes), len(DISK_MESH.triangles)) == (
        128,
        128 + 1324,
        2774,
    )
    assert np.allclose(
        np.exp(1j * DISK_MESH.boundary_angles), np.exp(2j * np.pi * np.arange(128) / 128)
    )


def test_dtn_setup_matches_scikit_fem_on_disk_mesh():
    assert_matches_scikit_fem(DISK_MESH)


@given(st.integers(8, 40), st.integers(3, 150))
def test_dtn_setup_matches_scikit_fem_on_random_meshes(boundary, interior):
    assert_matches_scikit_fem(generate_sunflower_mesh(boundary, interior, iterations=2))


@needs_data
def test_dtn_setup_matches_scikit_fem_on_external_mesh():
    file = scipy.io.loadmat(TEST_DATA_DIRECTORY / "mesh" / "mesh_128_h05.mat")
    assert_matches_scikit_fem(
        Mesh(file["p"], file["t"].astype(int) - 1, file["bdy_idx"].ravel().astype(int) - 1)
    )


def test_dtn_setup_eigenvalues_converge_at_second_order():
    ring_counts, n, errors = [8, 16, 32], np.arange(1, 4), []
    for ring_count in ring_counts:
        mesh, sigma = make_concentric_phantom(ring_count)
        modes = np.cos(n[:, None] * mesh.boundary_angles)
        energies = np.einsum("ni,ij,nj->n", modes, DtNSetup(mesh).forward(sigma)[0], modes)
        errors.append(np.abs(energies / np.pi / compute_exact_eigenvalues(n) - 1).max())
    assert errors[-1] < 2e-3
    assert -np.polyfit(np.log(ring_counts), np.log(errors), 1)[0] == pytest.approx(2, abs=0.25)


def test_electrode_setup_converges_to_fourier_series():
    width, impedance, order = np.pi / 16, 0.1, 800
    n = np.arange(-order, order + 1)

    def integrate_modes(k):  # of exp(ikθ) over each electrode
        return (
            width
            * np.sinc(k * width / 2 / np.pi)[..., None]
            * np.exp(1j * k[..., None] * RING_CENTRES)
        )

    coupling = integrate_modes(-n) / impedance
    contact = integrate_modes(np.arange(-2 * order, 2 * order + 1)).sum(1)[
        n - n[:, None] + 2 * order
    ]
    boundary = np.diag(2 * np.pi * compute_exact_eigenvalues(np.abs(n))) + contact / impedance
    admittance = (
        width / impedance * np.eye(16)
        - (coupling.conj().T @ np.linalg.solve(boundary, coupling)).real
    )
    patterns = build_adjacent_patterns(16)
    exact = patterns.T @ np.linalg.solve(admittance + 1, patterns)
    errors = []
    for ring_count in 8, 16, 32:
        mesh, sigma = make_concentric_phantom(ring_count)
        values = ElectrodeSetup(mesh, RING_CENTRES, width, impedance).forward(sigma)[0].numpy()
        errors.append(np.abs(values / exact - 1).max())
    assert errors[0] > 2 * errors[1] > 4 * errors[2]
    assert errors[2] < 0.015


def test_electrode_setup_matches_pyeit_order_and_orientation():
    from pyeit.eit.fem import EITForward

    model, protocol = build_pyeit_model(DISK_MESH, DISK_MESH.boundary[::8])
    sigma = np.where(np.linalg.norm(DISK_MESH.centroids - [0.4, 0.3], axis=1) < 0.25, 5.0, 1.0)
    solve = EITForward(model, protocol).solve_eit
    pyeit_changes = label_pyeit_readings(protocol, solve(sigma) / solve(np.ones_like(sigma)) - 1)
    setup = ElectrodeSetup(DISK_MESH, RING_CENTRES, 0.005, 0.01)
    relative_changes = setup.normalise(setup.forward(torch.tensor(sigma)[None]))[0] - 1
    changes = np.array(
        [
            (relative_changes[minus - 1, source - 1], change)
            for source, _, _, minus, change in pyeit_changes
        ]
    )
    assert len(changes) == setup.measurable.sum() == 208
    assert np.abs(changes).max() > 0.3
    np.testing.assert_allclose(*changes.T, atol=2e-3)


@parametrize_setups
def test_jacobian_and_gradient_match_finite_differences(setup):
    sigma, direction = draw_conductivities(setup.elements), torch.randn(2, setup.elements).double()
    change = (
        setup.forward(sigma + 1e-6 * direction) - setup.forward(sigma - 1e-6 * direction)
    ) / 2e-6
    entries = torch.rand(setup.shape) < 0.5
    tolerances = {"rtol": 1e-5, "atol": 1e-7}
    torch.testing.assert_close(
        (setup.jacobian(sigma, entries) @ direction[..., None])[..., 0],
        change[:, entries],
        **tolerances,
    )
    torch.testing.assert_close(setup.linearise(sigma).push(direction), change, **tolerances)
    weights = torch.randn_like(change) * entries
    (setup.forward(sigma.requires_grad_()) * weights).sum().backward()
    torch.testing.assert_close(
        (sigma.grad * direction).sum(1), (change * weights).sum((1, 2)), **tolerances
    )


@pytest.mark.parametrize("name", ["dtn", "strided dtn", "adjacent"])
def test_forward_is_reciprocal_and_conserves_current(name):
    values = SETUPS[name].forward(draw_conductivities(SETUPS[name].elements))
    torch.testing.assert_close(values, values.mT, rtol=0, atol=1e-11)
    assert values.sum(1).abs().max() < 1e-11


def test_electrode_setup_injects_prescribed_currents():
    """For boundary potentials u, Λu is the current that enters at each node."""
    setup = ElectrodeSetup(DISK_MESH, RING_CENTRES, np.pi / 16, 0.01)
    sigma = draw_conductivities(setup.elements, 1)
    potentials = setup.linearise(sigma).potentials[1][:, DISK_MESH.boundary]
    node_currents = DtNSetup(DISK_MESH).forward(sigma) @ potentials
    electrode_currents = node_currents[0].roll(4, 0).view(16, 8, 16).sum(1)
    np.testing.assert_allclose(electrode_currents, build_adjacent_patterns(16), atol=1e-10)
    np.testing.assert_allclose(potentials.mean(1), 0, atol=1e-12)


@pytest.mark.parametrize("impedance", [1e-3, 1, 1e4])
@pytest.mark.parametrize("magnitude", [1e-6, 1, 1e6])
def test_electrode_setup_is_accurate_in_float32_at_any_scale(impedance, magnitude):
    setup = ElectrodeSetup(COARSE_MESH, RING_CENTRES, 0.2, impedance / magnitude)
    sigma = magnitude * draw_conductivities(setup.elements)
    expected, actual = (setup.forward(x)[:, setup.measurable] for x in (sigma, sigma.float()))
    assert (actual - expected).abs().max() < 1e-3 * expected.abs().max()


@pytest.mark.parametrize(
    ("centres", "widths"),
    [([0.05, 0.1, 3], 0.05), ([0, np.pi], np.pi), ([0, np.pi], [5, 0.1])],
    ids=["two on one edge", "touching", "wide"],
)
def test_electrode_setup_matches_dense_system(centres, widths):
    """The contact integrals of the dense system are sums over the midpoints of a fine grid."""
    impedance, point_count, mesh = 0.1, 20_000, COARSE_MESH
    setup = ElectrodeSetup(mesh, centres, widths, impedance)
    sigma = draw_conductivities(setup.elements, 1)
    node_count, electrode_count = len(mesh.boundary), len(centres)
    system = np.pad(DtNSetup(mesh).forward(sigma)[0], (0, electrode_count))
    chord_ratio = np.sinc(1 / node_count)  # the length of an edge over that of its arc
    for electrode, (centre, width) in enumerate(zip(setup.centres, setup.widths, strict=True)):
        points = centre + width * ((np.arange(point_count) + 0.5) / point_count - 0.5)
        differences = np.zeros((len(system), point_count))  # u − U for each unknown
        for node, values in enumerate(np.eye(node_count)):
            positions = setup.domain.boundary_places
            differences[node] = np.interp(points, positions, values, period=2 * np.pi)
        differences[node_count + electrode] = -1
        system += differences @ differences.T * chord_ratio * width / point_count / impedance
    impedance_matrix = np.linalg.inv(system + 1)[node_count:, node_count:]
    expected = setup.voltages.T @ impedance_matrix @ setup.currents
    np.testing.assert_allclose(setup.forward(sigma)[0], expected, rtol=1e-5)


def test_large_results_equal_small_results(monkeypatch):
    setup = SETUPS["adjacent"]
    sigma = draw_conductivities(setup.elements, 3).float()
    expected = setup.forward(sigma), setup.jacobian(sigma)
    monkeypatch.setattr("eitbench.physics.memory.MIN_MAPPED_BYTES", 0)
    monkeypatch.setattr(setup._operators.solver, "get_chunk_size", lambda *_: 2)
    torch.testing.assert_close((setup.forward(sigma), setup.jacobian(sigma)), expected)


@parametrize_setups
def test_jacobian_of_distinct_rows_and_columns_matches_full_jacobian(setup):
    sigma, entries = draw_conductivities(setup.elements), torch.zeros(setup.shape, dtype=torch.bool)
    entries[2:4, :2] = True
    expected = setup.jacobian(sigma, torch.ones_like(entries))[:, entries.flatten()]
    torch.testing.assert_close(setup.jacobian(sigma, entries), expected)


@parametrize_setups
def test_forward_is_invariant_to_dtype_batching_and_pickling(setup):
    sigma = draw_conductivities(setup.elements, 3)
    values = setup.forward(sigma)
    torch.testing.assert_close(pickle.loads(pickle.dumps(setup)).forward(sigma[1:2])[0], values[1])
    torch.testing.assert_close(setup.forward(sigma.float()), values.float(), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(setup.denormalise(setup.normalise(values)), values)


@pytest.mark.parametrize(
    ("sigma", "message"),
    [
        (torch.ones(3), "batch"),
        (-torch.ones(1, len(COARSE_MESH.triangles)), "positive"),
        (torch.ones(1, len(COARSE_MESH.triangles)).long(), "float"),
    ],
)
def test_forward_rejects_invalid_conductivity(sigma, message):
    with pytest.raises(ValueError, match=message):
        SETUPS["dtn"].forward(sigma)


def test_to_image_interpolates_centroids_with_row_zero_on_top():
    setup, sigma = DtNSetup(DISK_MESH), draw_conductivities(2774, 1)
    x, y = np.meshgrid(np.linspace(-1, 1, 128), np.linspace(1, -1, 128))
    linear, nearest = (
        griddata(DISK_MESH.centroids, sigma[0], (x, y), method) for method in ("linear", "nearest")
    )
    expected = np.where(np.isnan(linear), nearest, linear) * (x**2 + y**2 <= 1)
    np.testing.assert_allclose(setup.to_image(sigma)[0], expected, atol=1e-10)
    heights = torch.tensor(2 + DISK_MESH.centroids[:, 1])[None]
    torch.testing.assert_close(
        setup.to_elements(setup.to_image(heights)), heights, atol=0.02, rtol=0
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"centres": [0, np.nan, 2]}, "centres must be a vector"),
        ({"centres": [0, 0.05, 2]}, "electrodes 1 and 2 are 0.05 radians apart"),
        ({"widths": [0.1, 0.1]}, "widths must be one number or 3"),
        ({"impedances": 0}, "impedances must be positive"),
        ({"currents": np.ones((2, 1))}, "one row for each electrode"),
        ({"voltages": np.ones((3, 1))}, "pattern 1 sums to 3"),
        ({"measurable": np.ones((2, 3), bool)}, r"measurable must have shape \(3, 3\)"),
    ],
)
def test_electrode_setup_rejects_invalid_arguments(arguments, message):
    valid_arguments = {"centres": [0, 1, 2], "widths": 0.1, "impedances": 0.1}
    with pytest.raises(ValueError, match=message):
        ElectrodeSetup(COARSE_MESH, **valid_arguments | arguments)


@pytest.mark.parametrize("convert", [np.array, torch.tensor, np.ndarray.tolist])
@pytest.mark.parametrize("name", ["centres", "widths", "impedances", "currents", "voltages"])
def test_electrode_setup_rejects_complex_arguments(name, convert):
    arguments = {"centres": np.arange(3), "widths": np.full(3, 0.1), "impedances": np.ones(3)}
    arguments |= dict.fromkeys(["currents", "voltages"], build_adjacent_patterns(3))
    arguments[name] = convert(arguments[name] * (1 + 1j))
    with pytest.raises(ValueError, match=f"{name} is complex"):
        ElectrodeSetup(COARSE_MESH, **arguments)


@parametrize_setups
def test_setup_methods_reject_complex_arguments(setup):
    conductivity, values = draw_conductivities(setup.elements, 1), setup.background[None]
    images, linearisation = setup.to_image(conductivity), setup.linearise(conductivity)
    calls = [
        (conductivity, [setup.forward, setup.jacobian, setup.linearise, setup.to_image]),
        (conductivity, [linearisation.push]),
        (values, [setup.normalise, setup.denormalise, linearisation.pull]),
        (values[0], [setup.scale, setup.model_scale, setup.noise_profile]),
        (values[0], [lambda reference: setup.normalise(values, reference)]),
        (
            images,
            [setup.to_elements, lambda batch: eitbench.sample_images(batch, images[0, :, :2])],
        ),
    ]
    for argument, functions in calls:
        for function in functions:
            with pytest.raises(ValueError, match="is complex"):
                function(argument.numpy() * (1 + 1j))


def test_setups_share_operators_by_mesh_contents_but_count_solves_separately(monkeypatch):
    mesh = generate_sunflower_mesh(12, 20, iterations=2)
    first, second = DtNSetup(mesh), ElectrodeSetup(copy.deepcopy(mesh), [0, 2, 4], 0.1, 0.1)
    assert first._operators.gradient is second._operators.gradient
    assert first._operators.solver is DtNSetup(copy.deepcopy(mesh))._operators.solver
    assert second._operators.solver is ElectrodeSetup(mesh, [0, 2, 4], 0.1, 1)._operators.solver
    monkeypatch.delattr("eitbench.physics.operators.partition_mesh")
    ElectrodeSetup(mesh, [1, 3], 0.1, 0.1).prepare()  # other electrodes reuse the partition
    monkeypatch.undo()
    first.forward(draw_conductivities(first.elements, 3))
    first.record_solves(2)
    assert (first.solves, second.solves) == (5, 0)
    mesh.nodes[-1] *= 0.9
    assert not torch.allclose(DtNSetup(mesh).background, first.background)


@parametrize_setups
def test_linearisation_selects_patterns_for_each_sample(setup):
    conductivity, indices = draw_conductivities(setup.elements), torch.tensor([[0, 1], [1, 1]])
    jacobian = setup.linearise(conductivity).jacobian(indices, indices.flip(1))
    for sample in range(2):
        linearisation = setup.linearise(conductivity, indices, indices.flip(1))[sample]
        expected = linearisation.jacobian(torch.arange(2), torch.arange(2))
        torch.testing.assert_close(jacobian[sample], expected[0])
