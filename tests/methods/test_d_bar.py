from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.io import loadmat
from scipy.ndimage import label
from scipy.special import exp1, factorial

import eitbench
from methods.d_bar.boundary import Boundary
from methods.d_bar.dtn_estimation import DtnEstimator
from methods.d_bar.equation import DbarEquation
from methods.d_bar.scattering import ScatteringTransform, apply_cut_off
from tests.support.commands import run_serial
from tests.support.files import TEST_DATA_DIRECTORY, needs_data
from tests.support.tasks import make_small_task

ANGLES = 2 * np.pi * np.arange(128) / 128
CIRCLE = Boundary(np.exp(1j * ANGLES), modes=16)
DISK = eitbench.load_task("disks-full").setup
PIXELS = DISK.pixels.double().numpy() @ [1, 1j]


def compute_disk_eigenvalues(radius, conductivity, orders=CIRCLE.orders):
    """Return the eigenvalues of δΛ for a concentric circular inclusion."""
    reflection = (conductivity - 1) / (conductivity + 1) * radius ** (2.0 * orders)
    return 2 * orders * reflection / (1 - reflection)


def reconstruct_image(dtn_change, radius, boundary=CIRCLE, step=0.75):
    equation = DbarEquation(radius, step, image_size=128)
    return equation.solve(
        ScatteringTransform(boundary, equation.k, integral_equation=True)(dtn_change)
    )


def estimate_dtn_change(setup, values, reference, model_error=0.003):
    """Return the boundary, and δΛ as estimated from a full set of readings."""
    boundary = Boundary(setup.mesh.nodes[setup.mesh.boundary] @ [1, 1j], modes=16)
    mask = setup.measurable[None]
    normalised = (setup.normalise(values, reference) * mask).float()
    observed = eitbench.Observations(normalised, mask, reference.float(), 0, setup)
    return boundary, DtnEstimator(setup, boundary).estimate_changes(
        observed, model_error, prior_std=0.1
    )[0]


def simulate_dtn_change(setup, conductivity):
    values = setup.forward(torch.from_numpy(conductivity(setup.mesh.centroids @ [1, 1j]))[None])
    return estimate_dtn_change(setup, values, setup.background)


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_scattering_transform_exp_matches_power_series_of_concentric_disk():
    k, n = np.array([0.5, 2j, 3 - 3j]), np.arange(1, 17)
    powers = (-(np.abs(k[:, None]) ** 2)) ** n / factorial(n) ** 2
    actual = ScatteringTransform(CIRCLE, k, integral_equation=False)(
        np.diag(compute_disk_eigenvalues(0.5, 3))
    )
    np.testing.assert_allclose(
        actual, 2 * np.pi * powers @ compute_disk_eigenvalues(0.5, 3, n), rtol=1e-9
    )


def test_dbar_equation_converges_to_smooth_concentric_inclusion():
    def evaluate_conductivity(radius):
        return 1 + 3 * (1 - (radius / 0.9) ** 2).clip(min=0) ** 4

    # The layer-stripping recursion for the eigenvalues of Λσ divided by |n|, from the centre.
    edges = np.linspace(0, 1, 2001)[1:]
    admittance = evaluate_conductivity(edges[:1])
    for inner, outer in pairwise(edges):
        layer = evaluate_conductivity((inner + outer) / 2)
        reflection = (
            (admittance - layer) / (admittance + layer) * (inner / outer) ** (2 * CIRCLE.orders)
        )
        admittance = layer * (1 + reflection) / (1 - reflection)
    dtn_change = np.diag(CIRCLE.orders * (admittance - 1))

    truth = evaluate_conductivity(np.abs(PIXELS))
    errors = [
        compute_relative_error(reconstruct_image(dtn_change, radius, step=0.5) - 1, truth - 1)
        for radius in (2, 4, 6)
    ]
    assert errors[0] > 4 * errors[1] and errors[2] < 0.02


def test_single_layer_matches_faddeev_kernel_on_ellipse():
    """The difference between two k has a smooth kernel, for which the trapezoidal rule suffices."""
    ellipse = Boundary(np.cos(ANGLES) + 0.6j * np.sin(ANGLES), modes=8)
    k = np.array([1 + 1j, 3 - 4j])
    chords = ellipse.points[:, None] - ellipse.points + 1e-12 * np.eye(128)
    first, second = exp1(-1j * k[:, None, None] * chords).real / (2 * np.pi)
    expected = ellipse.projection @ (first - second) @ ellipse.projection.T
    layers = ellipse.compute_single_layer(k)
    assert compute_relative_error(layers[0] - layers[1], expected) < 1e-8


def make_ring_setup(count, **patterns):
    centres = 1 - 2 * np.pi * np.arange(count) / count
    return eitbench.ElectrodeSetup(DISK.mesh, centres, np.pi / count, 0.01, **patterns)


def make_skip_patterns(count, skip):
    return np.eye(count) - np.roll(np.eye(count), skip + 1, axis=0)


@pytest.mark.parametrize(
    "setup",
    [
        DISK,
        make_ring_setup(16),
        make_ring_setup(
            24, currents=make_skip_patterns(24, 4)[:, ::2], measurable=np.ones((24, 12), bool)
        ),
    ],
    ids=["dtn", "adjacent", "skipping-and-driven"],
)
def test_dtn_estimator_recovers_eigenvalues_of_concentric_disk(setup):
    _, dtn_change = simulate_dtn_change(setup, lambda z: np.where(np.abs(z) < 0.6, 5.0, 1.0))
    lowest = np.ix_(CIRCLE.orders <= 3, CIRCLE.orders <= 3)
    assert (
        compute_relative_error(
            dtn_change[lowest], np.diag(compute_disk_eigenvalues(0.6, 5))[lowest]
        )
        < 0.06
    )


def test_dbar_reconstructs_smooth_inclusion_in_ellipse():
    def evaluate_conductivity(z):
        return 1 + 2 * (1 - np.abs(z - 0.25 - 0.05j) ** 2 / 0.6**2).clip(min=0) ** 3

    setup = eitbench.DtNSetup(replace(DISK.mesh, nodes=DISK.mesh.nodes * [1, 0.7]))
    boundary, dtn_change = simulate_dtn_change(setup, evaluate_conductivity)
    inside = np.hypot(PIXELS.real, PIXELS.imag / 0.7) < 1
    image = reconstruct_image(dtn_change, 6, boundary)
    assert (
        compute_relative_error(image[inside] - 1, evaluate_conductivity(PIXELS[inside]) - 1) < 0.1
    )


def test_apply_cut_off_zeroes_half_plane_beyond_outlier():
    k = np.array([2, 3.5, 4, 5, 5 + 3j, -5, 5j])
    t = np.array([1, 1, 100, 1, 1, 1, 1])
    assert apply_cut_off(t, k, 10).tolist() == [1, 0.5, 0, 0, 0, 1, 1]
    assert apply_cut_off(t, k, 200).tolist() == t.tolist()


def test_dbar_beats_background_and_improves_behind_completer():
    task = make_small_task("disks-submatrix-15pct", train=300)
    settings = {"d-bar.validation": 3, "d-bar.radii": [4, 6], "d-bar.spreads": [0.1]}
    entries = "background", "d-bar", "d-bar:exp", "gaussian-completion+d-bar"
    results = run_serial(*entries, task=task, settings=settings)
    scores = {result.entry: result.metrics["re"] for result in results}
    assert max(scores["d-bar"], scores["d-bar:exp"]) < 0.85 * scores["background"]
    assert scores["gaussian-completion+d-bar"] < 0.95 * scores["d-bar"]


@needs_data
def test_dbar_matches_siltanen_worked_example():
    stored = {}
    for name in "ND", "Kvec", "tBIE", "recon":
        stored |= loadmat(TEST_DATA_DIRECTORY / "dbar" / f"{name}.mat", squeeze_me=True)
    orders = stored["Nvec"].astype(int)
    to_real = CIRCLE.projection @ np.exp(1j * np.outer(ANGLES, orders)) / np.sqrt(2 * np.pi)
    dtn_change = np.linalg.inv(stored["NtoD"]) - np.diag(np.abs(orders))
    dtn_change = (to_real @ dtn_change @ to_real.conj().T).real

    t = ScatteringTransform(CIRCLE, stored["Kvec"], integral_equation=True)(dtn_change)
    assert compute_relative_error(t, stored["tBIE"]) < 0.002

    points = np.column_stack([stored[axis].ravel("F") for axis in ("x1", "x2")])
    inside = np.linalg.norm(points, axis=1) < 1
    image = torch.from_numpy(reconstruct_image(dtn_change, 6))[None]
    actual = eitbench.sample_images(image, torch.from_numpy(points[inside]))[0].numpy()
    assert compute_relative_error(actual - 1, stored["recon"][inside].real - 1) < 0.03


def find_region_centres(pixels):
    regions, count = label(pixels)
    return [PIXELS[regions == number].mean() for number in range(1, count + 1)]


@needs_data
def test_dbar_shows_heart_and_both_lungs_of_act3_chest():
    directory = TEST_DATA_DIRECTORY / "act3"
    currents = np.loadtxt(directory / "ssout1.dat").reshape(31, 32).T
    saline, chest = (
        torch.from_numpy(currents.T @ np.loadtxt(directory / name, skiprows=1).reshape(31, 32).T)
        for name in ("ACT2006r.txt", "ACT2000r.txt")
    )
    centres, width = np.radians(11.25 * np.arange(1, 33)), 2.5 / 15
    measurable = np.ones((31, 31), bool)
    setup = eitbench.ElectrodeSetup(DISK.mesh, centres, width, 0.01, currents, currents, measurable)
    model = setup.background
    gain = saline[0, 0] / model[0, 0]
    boundary, dtn_change = estimate_dtn_change(
        setup, model + (chest - saline) / gain, model, model_error=0.1
    )
    image = np.where(DISK.inside, reconstruct_image(dtn_change, 4, boundary), 1)

    # The agar heart conducts 1.77 times as well as the saline, and the lungs 0.57 times.
    (heart,) = find_region_centres(image > 1.5)
    left, right = sorted(find_region_centres(image < 0.5), key=np.real)
    assert left.real < -0.25 and right.real > 0.25
    assert abs(heart.real) < 0.15 and abs(heart.imag - (left + right).imag / 2) > 0.4
