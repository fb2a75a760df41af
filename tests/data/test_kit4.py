"""The measured dataset KIT4: its outlines, installation and calibration.

Only `background` is scored on the test targets. All other checks use the tuning targets.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch

import eitbench
from eitbench import UsageError
from eitbench.data.measured import kit4
from eitbench.data.measured.outlines import Disk, Polygon, rasterise_outlines
from eitbench.data.measured.storage import MeasuredPart, compute_checksum, install_dataset
from eitbench.data.samples import make_samples
from eitbench.metrics.formulas import CONDUCTIVE, RESISTIVE, WATER
from eitbench.runner.request import plan_run
from eitbench.tasks.catalog import get_instrument
from eitbench.tasks.readings import get_observable_mask
from eitbench.tasks.setups import build_setup
from tests.support.commands import run_cli, run_serial
from tests.support.files import TEST_DATA_DIRECTORY, needs_data

DOWNLOAD = TEST_DATA_DIRECTORY / "kit4"
TASKS = ["kit4-full", "kit4-half"]
PIXEL_AREA = (2 / 256) ** 2


def test_rasterise_outlines_has_row_zero_at_top_and_exact_areas():
    disk = Disk(material="metal", centre=(0.5, 0.5), radius=0.25)
    triangle = Polygon(material="plastic", vertices=[(-0.75, -0.5), (-0.125, -0.5), (-0.75, 0)])
    classes = rasterise_outlines((disk, triangle))
    assert (classes[64, 192], classes[170, 40], classes[64, 64]) == (CONDUCTIVE, RESISTIVE, WATER)
    areas = PIXEL_AREA * np.bincount(classes.ravel())
    assert areas[[CONDUCTIVE, RESISTIVE]] == pytest.approx([np.pi / 16, 5 / 32], rel=0.01)


def test_kit4_outlines_are_disjoint_and_inside_tank():
    tank = rasterise_outlines((Disk(material="metal", centre=(0, 0), radius=0.95),)) != WATER
    for target, outlines in kit4.OUTLINES.items():
        masks = np.stack([rasterise_outlines((outline,)) != WATER for outline in outlines])
        assert masks.any((1, 2)).all(), target  # a clockwise polygon would be empty
        assert (masks.sum(0) <= tank).all(), target


def test_kit4_ground_truth_matches_golden_checksum():
    """The outlines are not in the fingerprint, so a change would silently invalidate results."""
    classes = np.stack([rasterise_outlines(kit4.OUTLINES[name]) for name in kit4.TEST_TARGETS])
    assert len(classes) == eitbench.load_task("kit4-full").dataset.test == len(kit4.OUTLINES) - 3
    assert compute_checksum(classes) == "707c82b87d0ffe09f6c7"


def test_kit4_half_observes_only_electrodes_9_to_16():
    full, half = map(eitbench.load_task, TASKS)
    assert get_observable_mask(full).sum() == 16 * 79
    electrodes = half.dataset.setup.electrodes
    rows, columns = np.nonzero(get_observable_mask(half))
    pairs = np.r_[np.array(electrodes.receivers)[rows], np.array(electrodes.sources)[columns]]
    assert (len(rows), set(pairs.ravel())) == (7 * 22, set(range(9, 17)))


def test_run_without_kit4_data_names_their_source():
    with pytest.raises(UsageError, match=r"data add kit4.*zenodo\.1203914.*Hauptmann"):
        run_serial("background", task="kit4-full")


@needs_data
def test_kit4_patterns_equal_those_of_archive():
    variables = scipy.io.loadmat(DOWNLOAD / "datamat_1_0.mat")
    setup = eitbench.load_task("kit4-full").setup
    assert np.array_equal(setup.currents, np.sign(variables["CurrentPattern"]))
    assert np.array_equal(setup.voltages, variables["MeasPattern"])


@needs_data
def test_kit4_outlines_of_tuning_targets_explain_their_measurements():
    """Mirrored outlines leave a residual of 100%, and a rotation by one electrode over 35%."""
    task, arrays = eitbench.load_task("kit4-full"), kit4.extract_arrays(DOWNLOAD)
    tuning_part = MeasuredPart(
        kit4.get_reference(arrays), *kit4.get_samples(arrays, kit4.TUNING_TARGETS)
    )
    samples = make_samples(task.dataset, "test", range(3), tuning_part)
    simulator = build_setup(task.dataset.setup, fine=True)
    background = simulator.background.numpy()
    assert np.linalg.norm(samples.reference - background) < 0.015 * np.linalg.norm(background)

    points = simulator.mesh.complex_centroids
    rows, columns = (128 * np.stack([1 - points.imag, 1 + points.real])).astype(int)
    class_conductivities = np.array([1, 0.06, 12]) ** get_instrument(task).contrast
    conductivity = class_conductivities[samples.truth["classes"][:, rows, columns]]
    simulated_changes = simulator.forward(torch.from_numpy(conductivity)).numpy() - background
    for values, simulated_change in zip(samples.values, simulated_changes, strict=True):
        predicted = samples.reference + simulated_change
        drift_factor = (values * predicted).sum() / (predicted**2).sum()
        residual = np.linalg.norm(values - drift_factor * predicted)
        assert residual < 0.12 * np.linalg.norm(values - samples.reference)


@needs_data
def test_data_add_installs_kit4_from_renamed_files_and_names_missing_target():
    Path("flat").mkdir()
    for index, path in enumerate(sorted(DOWNLOAD.glob("*.mat"))):
        shutil.copyfile(path, f"flat/{index}.mat")
    run_cli("data", "add", "kit4", shutil.make_archive("download", "zip", "flat"))
    scores = [result.metrics["ktc_score"] for result in run_serial("background", task=TASKS)]
    assert scores == pytest.approx([0.3928, 0.3928], abs=1e-4)
    Path("flat/1.mat").unlink()
    with pytest.raises(UsageError, match=r"lacks 1 of the 21 arrays of KIT4, such as data-1_1\."):
        install_dataset("kit4", Path("flat"), Path("other"))


@needs_data
def test_kit4_tasks_share_one_fit_of_a_network():
    install_dataset("kit4", DOWNLOAD, Path(".eitbench"))
    steps = plan_run(TASKS, ["unet", "irgn"]).steps
    fitted_names = [step.method.name for step in steps if step.kind == "fit"]
    assert (fitted_names.count("unet"), fitted_names.count("irgn")) == (1, 2)
