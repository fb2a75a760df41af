"""The command `eitbench reconstruct`, and its Python equivalent."""

import doctest
import json
import runpy
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import eitbench
from eitbench import UsageError
from tests.support.commands import invoke_cli
from tests.support.peers import build_pyeit_model, label_pyeit_readings
from tests.support.tanks import (
    INCLUSION,
    INCLUSION_PEAK,
    QUADRUPOLES,
    TARGET,
    WATER,
    add_noise,
    assert_inclusions,
    make_disk_mask,
    simulate_readings,
    write_draeger,
    write_table,
)

OPTIONS = "--electrodes", 16, "--first-electrode", 90, "--clockwise", "--out", "image.npz"


@pytest.mark.parametrize("module", ["reconstruct", "readers"])
def test_docstring_example_runs(module):
    results = doctest.testmod(import_module(f"eitbench.imaging.{module}"))
    assert results.attempted and not results.failed


def test_reconstruct_localises_inclusion_simulated_by_pyeit():
    from pyeit.eit.fem import EITForward

    mesh = eitbench.load_task("disks-full").setup.mesh
    model, protocol = build_pyeit_model(
        mesh, (64 - 8 * np.arange(16)) % 128
    )  # from 180°, clockwise
    sigma = np.where(np.linalg.norm(mesh.centroids - [0.45, 0.3], axis=1) < 0.2, 5.0, 1.0)
    solver = EITForward(model, protocol)
    data, water = solver.solve_eit(sigma), solver.solve_eit(np.ones_like(sigma))
    quadrupoles = np.array(label_pyeit_readings(protocol, data), int)[:, :4]
    write_table("data.csv", quadrupoles, data)
    write_table("water.csv", quadrupoles, water)
    arguments = "reconstruct --reference water.csv data.csv --first-electrode 180 --out image.mat"
    with pytest.raises(UsageError, match="--clockwise"):
        invoke_cli(*arguments.split())
    assert invoke_cli(*arguments.split(), "--clockwise", "--plot", "image.png") == "image.mat\n"
    image = scipy.io.loadmat("image.mat")["image"]
    assert_inclusions(image, (0.45, 0.3, 1), tolerance=0.05)
    assert Path("image.png").stat().st_size > 5000
    options = {"first_electrode": 180, "clockwise": True, "protocol": "adjacent"}
    np.testing.assert_allclose(eitbench.reconstruct(data, water, **options), image, rtol=1e-4)


def test_reconstruct_tracks_recording_against_its_mean_and_prints_json():
    amplitudes = np.sin(np.arange(60) / 4)
    np.save("frames.npy", add_noise(WATER + 0.1 * np.outer(amplitudes, TARGET - WATER), 0.001, 0))
    arguments = "frames.npy", "--reference", "mean", "--protocol", "adjacent", *OPTIONS, "--json"
    report = json.loads(invoke_cli("reconstruct", *arguments, "--drop-electrode", 9, 12))
    images = np.load("image.npz")["image"]
    assert images.shape == (60, 128, 128)
    inclusion_means = images[:, make_disk_mask(INCLUSION[:2], 0.1)].mean(1)
    assert np.corrcoef(inclusion_means, amplitudes)[0, 1] < -0.99
    assert_inclusions(images[amplitudes.argmax()], INCLUSION_PEAK, min_amplitude=0.05)
    assert (report["method"], report["dropped_electrodes"]) == ("linear", [9, 12])
    assert report["readings_dropped"] == np.isin(QUADRUPOLES, [9, 12]).any(1).sum()
    assert 0 < report["reciprocity_error"] < report["residual"] < 0.3


@pytest.mark.parametrize(
    "arguments",
    [
        "input.npz --reference b.csv --out input.npz",
        "a.csv --reference b.csv input.npz --out missing/../input.npz",
        "a.csv --reference input.npz --out link.npz",
        "a.csv --reference b.csv --out image.npz --outline input.npz --plot input.npz",
        "a.csv --reference b.csv --electrode-positions input.npz --out input.npz",
        "a.csv --reference b.csv --protocol input.npz --out input.npz",
        "a.csv --reference b.csv --method input.npz --out image.npz --plot link.npz",
        "a.csv --reference b.csv --method mine:variant+irgn --out image.npz --plot mine/a.png",
    ],
)
def test_reconstruct_never_replaces_an_input(arguments):
    Path("mine").mkdir()
    Path("mine/method.py").touch()
    Path("mine/a.png").write_text("input")
    Path("input.npz").write_text("input")
    Path("link.npz").hardlink_to("input.npz")
    with pytest.raises(UsageError, match="would replace the input"):
        invoke_cli("reconstruct", *arguments.split(), "--first-electrode", 90, "--clockwise")
    assert Path("input.npz").read_text() == Path("mine/a.png").read_text() == "input"


def test_reconstruct_writes_geometry_and_times_for_lung_indices_example():
    # The right lung, which is on the left of the image, receives three quarters of the air.
    lungs = (-0.45, 0, 0.3, 0.85), (0.45, 0, 0.3, 0.95)
    water, inflated = (simulate_readings(QUADRUPOLES, *i, outline="thorax") for i in ((), lungs))
    volumes = np.sin(np.pi * np.arange(200) / 50) ** 2  # 24 breaths a minute, at 20 Hz
    write_draeger("chest.eit", add_noise(water + np.outer(volumes, inflated - water), 1e-4, 0))
    options = "--reference-frames", "0:2", "--outline", "thorax", *OPTIONS
    invoke_cli("reconstruct", "chest.eit", *options)
    arrays = np.load("image.npz")
    np.testing.assert_array_equal(arrays["mask"], arrays["image"][0] > 0)
    np.testing.assert_allclose(arrays["times"], np.arange(200) / 20)
    assert arrays["electrodes"].shape == (16, 2)
    assert (arrays["x"][0, 0], arrays["y"][0, 0]) == (-1, 1)

    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "lung_indices.py")
    indices = example["compute_lung_indices"](arrays)
    assert indices["breaths_per_minute"] == pytest.approx(24, abs=0.5)
    assert indices["right_lung_fraction"] == pytest.approx(0.75, abs=0.07)
    assert indices["centre_of_ventilation"] == pytest.approx(0.5, abs=0.06)
    assert 0.2 < indices["global_inhomogeneity"] < 0.7
